//! Attention over the pages of several sequences at once.

use crate::{
    Config, Result, Segment,
    cache::{LINE, Line, Page},
    math::{softmax, vectorized},
    parallel,
};
use candle_core::{DType, Device, Tensor};
use half::{f16, slice::HalfFloatSliceExt};
use std::sync::Arc;

/// A page is widened once for this many tokens' queries.
const TOKENS_PER_TASK: usize = 8;

type Floats = [f32; LINE];

/// The angles by which each token of a pass is rotated, as sines and cosines.
pub struct Rotations {
    angles: Vec<(f32, f32)>,
    pairs: usize,
    of_neighbours: bool,
}

impl Rotations {
    pub fn new(config: &Config, frequencies: &[f64], segments: &[Segment<'_>]) -> Self {
        let mut angles = Vec::new();
        for position in segments.iter().flat_map(Segment::positions) {
            for frequency in frequencies {
                let (sine, cosine) = (position as f64 * frequency).sin_cos();
                angles.push((sine as f32, cosine as f32));
            }
        }
        Self {
            angles,
            pairs: frequencies.len(),
            of_neighbours: config.family.rotates_neighbours(),
        }
    }

    /// Rotates each head of each token's row.
    pub fn apply(&self, rows: &Tensor) -> Result<Tensor> {
        let mut numbers: Vec<f32> = rows.flatten_all()?.to_vec1()?;
        for (row, angles) in numbers
            .chunks_mut(rows.dim(1)?)
            .zip(self.angles.chunks(self.pairs))
        {
            for head in row.chunks_mut(2 * self.pairs) {
                for (pair, (sine, cosine)) in angles.iter().enumerate() {
                    let (first, second) = if self.of_neighbours {
                        (2 * pair, 2 * pair + 1)
                    } else {
                        (pair, pair + self.pairs)
                    };
                    let (x, y) = (head[first], head[second]);
                    head[first] = x * cosine - y * sine;
                    head[second] = x * sine + y * cosine;
                }
            }
        }
        Ok(Tensor::from_vec(numbers, rows.shape(), &Device::Cpu)?)
    }
}

/// Adds the keys and values of a pass to their sequences.
pub fn store(
    config: &Config,
    layer: usize,
    segments: &mut [Segment<'_>],
    keys: &Tensor,
    values: &Tensor,
) -> Result<()> {
    let narrowed = |rows: &Tensor| rows.to_dtype(DType::F16)?.flatten_all()?.to_vec1::<f16>();
    let keys = narrowed(keys)?;
    let values = narrowed(values)?;
    let width = config.key_heads * config.head_width;
    let mut rows = keys.chunks(width).zip(values.chunks(width));
    for segment in segments {
        for (position, (keys, values)) in segment.positions().zip(rows.by_ref()) {
            segment
                .sequence
                .store(config, layer, position, keys, values);
        }
    }
    Ok(())
}

/// The queries of a few tokens that share one head of keys.
struct Task<'a> {
    pages: &'a [Arc<Page>],
    key_head: usize,
    /// Of its first token: in the pass, and in its sequence.
    row: usize,
    position: usize,
    tokens: usize,
}

/// What each query finds in its token and those before it, which have been stored.
pub fn attend(
    config: &Config,
    layer: usize,
    segments: &[Segment<'_>],
    queries: &Tensor,
) -> Result<Tensor> {
    let mut tasks = Vec::new();
    let mut row = 0;
    for segment in segments {
        let positions = segment.positions();
        for position in positions.clone().step_by(TOKENS_PER_TASK) {
            let tokens = TOKENS_PER_TASK.min(positions.end - position);
            let pages = &segment.sequence.pages[..(position + tokens).div_ceil(LINE)];
            tasks.extend((0..config.key_heads).map(|key_head| Task {
                pages,
                key_head,
                row,
                position,
                tokens,
            }));
            row += tokens;
        }
    }
    let scale = 1.0 / (config.head_width as f64).sqrt();
    let mut numbers: Vec<f32> = (queries * scale)?.flatten_all()?.to_vec1()?;
    let results = parallel::map(&tasks, |task| {
        vectorized(
            #[inline(always)]
            || task.run(config, layer, &numbers),
        )
    });
    for (task, found) in tasks.iter().zip(results) {
        let found = found
            .as_flattened()
            .chunks(config.head_width.next_multiple_of(LINE));
        for (start, found) in task.query_starts(config).zip(found) {
            numbers[start..][..config.head_width].copy_from_slice(&found[..config.head_width]);
        }
    }
    Ok(Tensor::from_vec(numbers, queries.shape(), &Device::Cpu)?)
}

/// Adds to each of two sums the `lines`, weighted by its own `weights`. Two at once keep the processor busy.
#[inline(always)]
fn add_weighted(sums: [Floats; 2], weights: [&[f32]; 2], lines: &[Floats]) -> [Floats; 2] {
    let [mut first, mut second] = sums;
    for ((line, first_weight), second_weight) in lines.iter().zip(weights[0]).zip(weights[1]) {
        for lane in 0..LINE {
            first[lane] = line[lane].mul_add(*first_weight, first[lane]);
            second[lane] = line[lane].mul_add(*second_weight, second[lane]);
        }
    }
    [first, second]
}

#[inline(always)]
fn widen<'a>(lines: &[Line], room: &'a mut [Floats]) -> &'a [Floats] {
    let room = &mut room[..lines.len()];
    lines
        .as_flattened()
        .convert_to_f32_slice(room.as_flattened_mut());
    room
}

impl Task<'_> {
    /// Where each of its queries lies among those of the pass.
    fn query_starts(&self, config: &Config) -> impl Iterator<Item = usize> {
        let group = config.heads / config.key_heads;
        let heads = self.key_head * group..(self.key_head + 1) * group;
        let start = |row, head| (row * config.heads + head) * config.head_width;
        let rows = self.row..self.row + self.tokens;
        rows.flat_map(move |row| heads.clone().map(move |head| start(row, head)))
    }

    /// For each query, the lines of what it finds.
    #[inline(always)]
    fn run(&self, config: &Config, layer: usize, all_queries: &[f32]) -> Vec<Floats> {
        let mut queries: Vec<&[f32]> = self
            .query_starts(config)
            .map(|start| &all_queries[start..][..config.head_width])
            .collect();
        // They are taken in pairs.
        if queries.len() % 2 == 1 {
            queries.push(queries[0]);
        }
        let pages = self.pages.len();
        let lines = config.head_width.div_ceil(LINE);
        let mut room = vec![[0.0; LINE]; lines * LINE];

        let mut scores = vec![[0.0; LINE]; queries.len() * pages];
        for (place, page) in self.pages.iter().enumerate() {
            let keys = widen(page.head(config, layer, self.key_head).0, &mut room);
            for (queries, scores) in queries
                .as_chunks()
                .0
                .iter()
                .zip(scores.chunks_mut(2 * pages))
            {
                [scores[place], scores[pages + place]] =
                    add_weighted([[0.0; LINE]; 2], *queries, keys);
            }
        }

        let group = config.heads / config.key_heads;
        for (query, scores) in scores
            .chunks_mut(pages)
            .enumerate()
            .take(self.tokens * group)
        {
            let (seen, later) = scores
                .as_flattened_mut()
                .split_at_mut(self.position + query / group + 1);
            softmax(seen);
            later.fill(0.0);
        }

        let mut found = vec![[0.0; LINE]; queries.len() * lines];
        for (place, page) in self.pages.iter().enumerate() {
            let values = widen(page.head(config, layer, self.key_head).1, &mut room);
            for (found, scores) in found.chunks_mut(2 * lines).zip(scores.chunks(2 * pages)) {
                let weights = [&scores[place][..], &scores[pages + place]];
                for (line, values) in values.chunks(LINE).enumerate() {
                    [found[line], found[lines + line]] =
                        add_weighted([found[line], found[lines + line]], weights, values);
                }
            }
        }
        found
    }
}
