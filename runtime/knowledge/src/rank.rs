//! Joins the passages that were found by meaning with those found by words.
//!
//! Scores are scaled and summed. Fusing ranks would throw away how far ahead a strong match is, and then
//! does worse than words alone.

use crate::table::Row;
use troupe_core::{event::Hit, text::is_cjk};

/// From each side.
pub const CANDIDATES: usize = 60;
/// A term in more passages than this is not rare.
const RARE: usize = 3;
const CJK_PHRASE: usize = 4;

/// The parts of a query that a model is unlikely to know the meaning of: codes, identifiers and names.
pub fn distinctive_terms(query: &str, tokens: impl Fn(&str) -> usize) -> Vec<String> {
    let chars: Vec<char> = query.chars().take(500).collect();
    let class = |c: &char| (is_cjk(*c), c.is_alphanumeric() || "_-".contains(*c));
    let runs: Vec<&[char]> = chars
        .chunk_by(|a, b| class(a) == class(b))
        .filter(|run| class(&run[0]).1)
        .collect();
    let mut terms = Vec::new();
    for run in &runs {
        let word = String::from_iter(*run);
        let is_code = run.iter().any(|c| c.is_numeric() || *c == '_')
            || run[1..].iter().any(|c| c.is_uppercase());
        match is_cjk(run[0]) {
            true if run.len() >= CJK_PHRASE => {
                terms.extend(run.windows(CJK_PHRASE).map(String::from_iter))
            }
            true => terms.extend((run.len() > 1 && runs.len() <= 2).then_some(word)),
            false
                if run.len() >= 3
                    && (is_code || runs.len() <= 2 || tokens(&word.to_lowercase()) >= 3) =>
            {
                terms.push(word.to_lowercase())
            }
            false => {}
        }
    }
    terms
}

/// Best first, each with a score from 0 to 2.
pub fn fuse(
    base: &str,
    query: &[f32],
    near: Vec<Row>,
    mut rows: Vec<Row>,
    terms: &[String],
) -> Vec<(f32, Hit)> {
    let worded = rows.len();
    let only_near: Vec<Row> = near
        .into_iter()
        .filter(|row| {
            !rows
                .iter()
                .any(|other| other.chunk == row.chunk && other.path == row.path)
        })
        .collect();
    rows.extend(only_near);
    let cosine = |window: &[f32]| window.iter().zip(query).map(|(a, b)| a * b).sum::<f32>();
    let similarities: Vec<f32> = rows
        .iter()
        .map(|row| {
            row.vectors
                .chunks(query.len().max(1))
                .map(cosine)
                .fold(-1.0, f32::max)
        })
        .collect();
    // An unrelated passage scores about zero on both sides, whether or not one is among the candidates.
    let (closest, best_words) = (
        similarities.iter().copied().fold(1e-6, f32::max),
        rows.iter().map(|row| row.score).fold(1e-6, f32::max),
    );
    let lower: Vec<String> = rows.iter().map(|row| row.text.to_lowercase()).collect();
    let rare: Vec<&String> = terms
        .iter()
        .filter(|term| {
            lower[..worded]
                .iter()
                .filter(|text| text.contains(*term))
                .count()
                <= RARE
        })
        .collect();
    let hit = |((row, similarity), lower): ((Row, f32), &String)| {
        let rare_term = row.score > 0.0 && rare.iter().any(|term| lower.contains(*term));
        let Row {
            path,
            chunk,
            title,
            text,
            score,
            ..
        } = row;
        (
            similarity / closest + score / best_words,
            Hit {
                base: base.into(),
                title,
                path,
                chunk,
                similarity,
                text,
                rare_term,
            },
        )
    };
    let mut hits: Vec<(f32, Hit)> = rows
        .into_iter()
        .zip(similarities)
        .zip(&lower)
        .map(hit)
        .collect();
    hits.sort_by(|a, b| b.0.total_cmp(&a.0));
    hits
}
