//! Arithmetic on rows, in forms that the compiler can vectorise.

use crate::{Result, parallel};
use candle_core::{Device, Storage, Tensor};

/// Adding it rounds a float to a whole number, which its low bits then hold.
pub const ROUNDER: f32 = 12_582_912.0;
const LANES: usize = 8;

/// Runs `work` with the widest instructions that this processor has. That reaches only what is inlined into it.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
}

/// Lends the numbers of a tensor of `f32`.
pub fn with_numbers<R>(tensor: &Tensor, work: impl FnOnce(&[f32]) -> R) -> Result<R> {
    let (storage, layout) = tensor.storage_and_layout();
    let (Storage::Cpu(storage), Some((start, end))) = (&*storage, layout.contiguous_offsets())
    else {
        return Err(candle_core::Error::RequiresContiguous { op: "numbers" }.into());
    };
    Ok(work(&storage.as_slice()?[start..end]))
}

/// e to the power of `x`, within a few millionths of it.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let x = (x * std::f32::consts::LOG2_E).clamp(-100.0, 100.0);
    let rounded = x + ROUNDER;
    let rest = (x - (rounded - ROUNDER)) * std::f32::consts::LN_2;
    let mut series: f32 = 1.0 / 720.0;
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(rest, coefficient);
    }
    let power_of_two = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    series * power_of_two
}

/// Folds `values` in several lanes at once.
#[inline(always)]
fn reduce(values: &[f32], start: f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for group in groups {
        for (lane, value) in lanes.iter_mut().zip(group) {
            *lane = join(*lane, *value);
        }
    }
    lanes.iter().chain(rest).copied().fold(start, join)
}

#[inline(always)]
pub fn largest(values: &[f32]) -> f32 {
    reduce(values, f32::NEG_INFINITY, |a, b| if b > a { b } else { a })
}

/// Turns scores into probabilities.
#[inline(always)]
pub fn softmax(scores: &mut [f32]) {
    let top = largest(scores);
    for score in scores.iter_mut() {
        *score = exp(*score - top);
    }
    let scale = 1.0 / reduce(scores, 0.0, |a, b| a + b);
    for score in scores {
        *score *= scale;
    }
}

/// `silu(gate) * up`. candle's own takes each exponential from the C library, on one core.
pub fn swiglu(gate: &Tensor, up: &Tensor) -> Result<Tensor> {
    const PART: usize = 4096;
    let mut output = with_numbers(up, <[f32]>::to_vec)?;
    with_numbers(gate, |gates| {
        let parts = output.chunks_mut(PART).zip(gates.chunks(PART));
        parallel::for_each(parts, |(values, gates)| {
            vectorized(
                #[inline(always)]
                || {
                    for (value, gate) in values.iter_mut().zip(gates) {
                        *value *= gate / (1.0 + exp(-gate));
                    }
                },
            );
        });
    })?;
    Ok(Tensor::from_vec(output, up.shape(), &Device::Cpu)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_is_close_over_its_whole_range() {
        for step in -6000..6000 {
            let x = step as f32 / 100.0;
            assert!((exp(x) / x.exp() - 1.0).abs() < 1e-5, "{x}");
        }
    }
}
