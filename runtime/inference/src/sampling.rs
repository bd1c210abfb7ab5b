//! Chooses the next token from its scores.

use crate::math::{largest, softmax};

/// How many of a reply's last tokens are penalised.
const PENALTY_WINDOW: usize = 128;
/// In units of the temperature. A token that is further below the best has under a ten-millionth of its chance.
const NEGLIGIBLE: f32 = 17.0;

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// At zero, the best token is taken.
    pub temperature: f32,
    /// Only the likeliest tokens are drawn from, up to this chance together.
    pub top_p: f32,
    pub repeat_penalty: f32,
    pub seed: u64,
}

#[cfg(test)]
impl Sampling {
    pub const GREEDY: Self = Self {
        temperature: 0.0,
        top_p: 1.0,
        repeat_penalty: 1.0,
        seed: 0,
    };
}

pub struct Sampler {
    settings: Sampling,
    random: fastrand::Rng,
}

impl Sampler {
    pub fn new(settings: Sampling) -> Self {
        Self {
            settings,
            random: fastrand::Rng::with_seed(settings.seed),
        }
    }

    /// `reply` is what has been written so far.
    pub fn sample(&mut self, mut scores: Vec<f32>, reply: &[u32]) -> u32 {
        self.penalize(&mut scores, reply);
        let temperature = self.settings.temperature.max(0.0);
        let least = largest(&scores) - NEGLIGIBLE * temperature;
        let mut candidates: Vec<(u32, f32)> = (0..)
            .zip(scores)
            .filter(|(_, score)| *score >= least)
            .collect();
        candidates.sort_by(|(_, one), (_, other)| other.total_cmp(one));
        let mut place = 0;
        if temperature > 0.0 {
            place = self.draw(
                candidates
                    .iter()
                    .map(|(_, score)| score / temperature)
                    .collect(),
            );
        }
        candidates.get(place).map_or(0, |(token, _)| *token)
    }

    fn penalize(&self, scores: &mut [f32], reply: &[u32]) {
        let mut recent = reply[reply.len().saturating_sub(PENALTY_WINDOW)..].to_vec();
        recent.sort_unstable();
        recent.dedup();
        for token in recent {
            let score = &mut scores[token as usize];
            if *score >= 0.0 {
                *score /= self.settings.repeat_penalty;
            } else {
                *score *= self.settings.repeat_penalty;
            }
        }
    }

    /// The place of one of `scores`, which are in falling order.
    fn draw(&mut self, mut scores: Vec<f32>) -> usize {
        softmax(&mut scores);
        let mut totals = Vec::new();
        let mut total = 0.0;
        for chance in scores {
            total += chance;
            totals.push(total);
            if total >= self.settings.top_p {
                break;
            }
        }
        let drawn = self.random.f32() * total;
        totals.partition_point(|total| *total < drawn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each token comes in a thousand draws, when their chances are 10%, 60% and 30%.
    fn counts(temperature: f32, top_p: f32) -> [i32; 3] {
        let mut sampler = Sampler::new(Sampling {
            temperature,
            top_p,
            ..Sampling::GREEDY
        });
        let mut counts = [0; 3];
        for _ in 0..1000 {
            counts[sampler.sample([0.1, 0.6, 0.3].map(f32::ln).into(), &[]) as usize] += 1;
        }
        counts
    }

    #[test]
    fn with_no_temperature_the_best_is_taken() {
        assert_eq!(counts(0.0, 1.0), [0, 1000, 0]);
    }

    #[test]
    fn tokens_are_drawn_by_their_chances() {
        for (count, expected) in counts(1.0, 1.0).into_iter().zip([100, 600, 300]) {
            assert!((count - expected).abs() < 50, "{count}");
        }
    }

    #[test]
    fn top_p_leaves_out_the_unlikely() {
        assert_eq!(counts(1.0, 0.8)[0], 0);
    }

    #[test]
    fn a_penalty_turns_from_what_was_written() {
        let mut sampler = Sampler::new(Sampling {
            repeat_penalty: 1.15,
            ..Sampling::GREEDY
        });
        assert_eq!(sampler.sample(vec![1.0, 1.1], &[1]), 0);
    }
}
