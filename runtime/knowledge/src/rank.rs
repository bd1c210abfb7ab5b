//! Joins the passages that were found by meaning with those found by words.
//!
//! Scores are scaled and summed. Fusing ranks would throw away how far ahead a strong match is, and then
//! does worse than words alone.

use crate::protocol::Row;
use troupe_core::{event::Hit, ports::RankedHit, text::is_cjk};

/// How many passages are taken from each side.
pub const CANDIDATES: usize = 60;
/// A term in more passages than this is not rare.
const RARE: usize = 3;
/// How many CJK characters in a row count as a term.
const CJK_PHRASE: usize = 4;

/// The parts of a query that a model is unlikely to know the meaning of: codes, identifiers and names.
pub fn distinctive_terms(query: &str, tokens: impl Fn(&str) -> usize) -> Vec<String> {
    let chars: Vec<char> = query.chars().take(500).collect();
    let runs: Vec<&[char]> = chars
        .chunk_by(|a, b| is_cjk(*a) == is_cjk(*b) && is_word_char(*a) == is_word_char(*b))
        .filter(|run| is_word_char(run[0]))
        .collect();
    let is_short_query = runs.len() <= 2;
    let mut terms = Vec::new();
    for run in runs {
        if is_cjk(run[0]) {
            if run.len() >= CJK_PHRASE {
                terms.extend(run.windows(CJK_PHRASE).map(String::from_iter));
            } else if run.len() > 1 && is_short_query {
                terms.push(String::from_iter(run));
            }
        } else if run.len() >= 3 {
            let word = String::from_iter(run).to_lowercase();
            if is_code(run) || is_short_query || tokens(&word) >= 3 {
                terms.push(word);
            }
        }
    }
    terms
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || "_-".contains(c)
}

/// Whether a word has a digit, an underscore, or a capital after its first letter.
fn is_code(word: &[char]) -> bool {
    word.iter().any(|c| c.is_numeric() || *c == '_') || word[1..].iter().any(|c| c.is_uppercase())
}

/// The cosine between the query and the passage's closest window. All are unit vectors.
fn best_cosine(row: &Row, query: &[f32]) -> f32 {
    let cosine = |window: &[f32]| window.iter().zip(query).map(|(a, b)| a * b).sum::<f32>();
    row.vectors
        .chunks(query.len().max(1))
        .map(cosine)
        .fold(-1.0, f32::max)
}

fn is_rare(term: &str, texts: &[String]) -> bool {
    texts.iter().filter(|text| text.contains(term)).count() <= RARE
}

/// Both sides' passages, best first, each with a score from 0 to 2. `query` is the query's vector,
/// and `terms` are its distinctive terms.
pub fn fuse(
    base: &str,
    query: &[f32],
    mut by_meaning: Vec<Row>,
    by_words: Vec<Row>,
    terms: &[String],
) -> Vec<RankedHit> {
    by_meaning.retain(|row| {
        !by_words
            .iter()
            .any(|other| other.chunk == row.chunk && other.path == row.path)
    });
    let found_by_words = by_words.len();
    let mut rows = by_words;
    rows.extend(by_meaning);

    let similarities: Vec<f32> = rows.iter().map(|row| best_cosine(row, query)).collect();
    // An unrelated passage scores about zero on both sides, whether or not one is among the candidates.
    let best_similarity = similarities.iter().copied().fold(1e-6, f32::max);
    let best_words = rows.iter().map(|row| row.score).fold(1e-6, f32::max);
    let lowercase: Vec<String> = rows.iter().map(|row| row.text.to_lowercase()).collect();
    let rare: Vec<&str> = terms
        .iter()
        .map(String::as_str)
        .filter(|term| is_rare(term, &lowercase[..found_by_words]))
        .collect();

    let mut hits = Vec::with_capacity(rows.len());
    for (index, row) in rows.into_iter().enumerate() {
        let similarity = similarities[index];
        let rare_term = row.score > 0.0 && rare.iter().any(|term| lowercase[index].contains(*term));
        hits.push(RankedHit {
            score: similarity / best_similarity + row.score / best_words,
            hit: Hit {
                base: base.into(),
                title: row.title,
                path: row.path,
                chunk: row.chunk,
                similarity,
                text: row.text,
                rare_term,
                stale: false,
            },
        });
    }
    hits.sort_by(|a, b| b.score.total_cmp(&a.score));
    hits
}
