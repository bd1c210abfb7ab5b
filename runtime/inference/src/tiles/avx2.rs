//! Multiplies tiles by the inputs of up to four tokens, with AVX2.
//!
//! With four or six bits, the products of a group are summed in 16 bits, and widened once, by the multiplication with the group's scale. So
//! nearly every multiplying instruction does 32 of the products that are wanted.

use super::layout::{GroupedInputBlock, InputBlock, Q4Tile, Q6Tile, Q8Tile, ROWS, Tile, Words};
use bytemuck::cast;
use half::f16;
use std::arch::x86_64::*;

const CACHE_LINE: usize = 64;
const PAGE: usize = 4096;
/// Memory gives a core more from several pages at once than from one after another.
const PAGES_AT_ONCE: usize = 4;

/// A number or two for each of a tile's rows.
type Integers = [__m256i; 2];
type Floats = [__m256; 2];

pub fn is_supported() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c")
}

pub trait Kernel: Tile {
    /// Adds this tile's products to each token's totals.
    ///
    /// # Safety
    /// [`is_supported`] must hold.
    unsafe fn add_products<const TOKENS: usize>(
        &self,
        inputs: [&Self::Input; TOKENS],
        totals: &mut [Floats; TOKENS],
    );
}

/// Sixteen outputs for each token. `tiles` span those rows, and each of `inputs` is as long.
#[target_feature(enable = "avx2,fma,f16c")]
pub fn multiply<T: Kernel, const TOKENS: usize>(
    tiles: &[T],
    inputs: &[T::Input],
) -> [[f32; ROWS]; TOKENS] {
    let mut totals = [[_mm256_setzero_ps(); 2]; TOKENS];
    for (place, tile) in tiles.iter().enumerate() {
        let mut blocks = [&inputs[place]; TOKENS];
        for (token, block) in blocks.iter_mut().enumerate() {
            *block = &inputs[token * tiles.len() + place];
        }
        // SAFETY: this function has the same features.
        unsafe { tile.add_products(blocks, &mut totals) };
    }
    totals.map(cast)
}

/// Asks for one cache line of the next few pages. As `words` moves on, that goes round those pages.
#[inline]
#[target_feature(enable = "avx2")]
fn prefetch(words: &Words) {
    const SPAN: usize = PAGES_AT_ONCE * PAGE;
    let ahead = words.as_ptr().map_addr(|address| {
        let line = address % SPAN / CACHE_LINE;
        let next_span = address / SPAN * SPAN + SPAN;
        next_span + line % PAGES_AT_ONCE * PAGE + line / PAGES_AT_ONCE * CACHE_LINE
    });
    _mm_prefetch::<_MM_HINT_T1>(ahead.cast());
}

/// The `MASK`ed bits of each byte, after a shift to the right.
#[inline]
#[target_feature(enable = "avx2")]
fn bits<const SHIFT: i32, const MASK: i8>(bytes: __m256i) -> __m256i {
    _mm256_and_si256(_mm256_srli_epi16::<SHIFT>(bytes), _mm256_set1_epi8(MASK))
}

/// Keeps the compiler from regrouping a chain of sums, for which there are not enough registers.
#[inline]
#[target_feature(enable = "avx2")]
fn in_register(mut sum: __m256i) -> __m256i {
    // SAFETY: it is no instruction.
    unsafe {
        std::arch::asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags))
    };
    sum
}

/// Multiplies one word of each row by the word at `place` of each input, and adds the pairs to `partial`.
#[inline]
#[target_feature(enable = "avx2")]
fn add_word<const TOKENS: usize>(
    partial: &mut [Integers; TOKENS],
    values: Integers,
    inputs: [&InputBlock; TOKENS],
    place: usize,
) {
    for token in 0..TOKENS {
        let word = _mm256_set1_epi32(cast(inputs[token].values[place]));
        for half in 0..2 {
            let products = _mm256_maddubs_epi16(values[half], word);
            partial[token][half] = in_register(_mm256_add_epi16(partial[token][half], products));
        }
    }
}

/// Multiplies a group's sums by its scales, and adds them to `sums`.
#[inline]
#[target_feature(enable = "avx2")]
fn add_group<const TOKENS: usize>(
    sums: &mut [Integers; TOKENS],
    partial: &[Integers; TOKENS],
    scales: [i8; ROWS],
) {
    let scales: __m128i = cast(scales);
    let doubled = [
        _mm_unpacklo_epi8(scales, scales),
        _mm_unpackhi_epi8(scales, scales),
    ];
    for half in 0..2 {
        let scales = _mm256_cvtepi8_epi16(doubled[half]);
        for token in 0..TOKENS {
            let scaled = _mm256_madd_epi16(partial[token][half], scales);
            sums[token][half] = _mm256_add_epi32(sums[token][half], scaled);
        }
    }
}

/// Adds `sums` to `totals`, with the scales of the rows and that of each token.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn add_block<const TOKENS: usize>(
    totals: &mut [Floats; TOKENS],
    sums: &[Integers; TOKENS],
    scales: [f16; ROWS],
    scale_of: impl Fn(usize) -> f32,
) {
    let scales: [__m128i; 2] = cast(scales);
    for half in 0..2 {
        let scales = _mm256_cvtph_ps(scales[half]);
        for token in 0..TOKENS {
            let scales = _mm256_mul_ps(scales, _mm256_set1_ps(scale_of(token)));
            let sum = _mm256_cvtepi32_ps(sums[token][half]);
            totals[token][half] = _mm256_fmadd_ps(sum, scales, totals[token][half]);
        }
    }
}

impl Q4Tile {
    /// Sixteen products of at most 15 × 127 fit in 16 bits.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn add_group<const TOKENS: usize, const SHIFT: i32>(
        &self,
        group: usize,
        inputs: [&InputBlock; TOKENS],
        sums: &mut [Integers; TOKENS],
    ) {
        let mut partial = [[_mm256_setzero_si256(); 2]; TOKENS];
        for (step, words) in self.values[group / 2].iter().enumerate() {
            if SHIFT == 0 {
                prefetch(words);
            }
            let [first, second]: Integers = cast(*words);
            let values = [bits::<SHIFT, 15>(first), bits::<SHIFT, 15>(second)];
            add_word(&mut partial, values, inputs, group * 8 + step);
        }
        add_group(sums, &partial, self.group_scales[group]);
    }
}

impl Kernel for Q4Tile {
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn add_products<const TOKENS: usize>(
        &self,
        inputs: [&InputBlock; TOKENS],
        totals: &mut [Floats; TOKENS],
    ) {
        let mut sums = [[_mm256_setzero_si256(); 2]; TOKENS];
        for pair in 0..4 {
            self.add_group::<TOKENS, 0>(2 * pair, inputs, &mut sums);
            self.add_group::<TOKENS, 4>(2 * pair + 1, inputs, &mut sums);
        }
        add_block(totals, &sums, self.scales, |token| inputs[token].scale);

        let mut mins = [[_mm256_setzero_si256(); 2]; TOKENS];
        for (pair, group_mins) in self.group_mins.iter().enumerate() {
            let group_mins: [__m128i; 2] = cast(*group_mins);
            for half in 0..2 {
                let group_mins = _mm256_cvtepi8_epi16(group_mins[half]);
                for token in 0..TOKENS {
                    let input_sums = _mm256_set1_epi32(cast(inputs[token].sums[pair]));
                    mins[token][half] = _mm256_add_epi32(
                        mins[token][half],
                        _mm256_madd_epi16(group_mins, input_sums),
                    );
                }
            }
        }
        add_block(totals, &mins, self.min_scales, |token| -inputs[token].scale);
    }
}

impl Q6Tile {
    /// The two groups of one quarter of half a block. Their sums start at the inputs' offsets, and may wrap on the way,
    /// but end as eight products of at most 32 × 127, which fit in 16 bits.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn add_quarter<const TOKENS: usize, const LOW_SHIFT: i32, const HIGH_SHIFT: i32>(
        &self,
        part: usize,
        inputs: [&InputBlock; TOKENS],
        sums: &mut [Integers; TOKENS],
    ) {
        let quarter = HIGH_SHIFT as usize / 2;
        for within in 0..2 {
            let group = part * 8 + quarter * 2 + within;
            let mut partial = [[_mm256_setzero_si256(); 2]; TOKENS];
            for token in 0..TOKENS {
                partial[token] = [_mm256_set1_epi32(cast(inputs[token].offsets[group])); 2];
            }
            for step in 0..4 {
                let low = &self.low_bits[part][quarter % 2 * 8 + within * 4 + step];
                let high = &self.high_bits[part][within * 4 + step];
                match quarter {
                    0 | 1 => prefetch(low),
                    2 => prefetch(high),
                    _ => {}
                }
                let mut values: Integers = cast(*low);
                let high: Integers = cast(*high);
                for half in 0..2 {
                    let top = _mm256_slli_epi16::<4>(bits::<HIGH_SHIFT, 3>(high[half]));
                    values[half] = _mm256_or_si256(bits::<LOW_SHIFT, 15>(values[half]), top);
                }
                add_word(&mut partial, values, inputs, group * 4 + step);
            }
            add_group(sums, &partial, self.group_scales[group]);
        }
    }
}

impl Kernel for Q6Tile {
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn add_products<const TOKENS: usize>(
        &self,
        inputs: [&InputBlock; TOKENS],
        totals: &mut [Floats; TOKENS],
    ) {
        let mut sums = [[_mm256_setzero_si256(); 2]; TOKENS];
        for part in 0..2 {
            self.add_quarter::<TOKENS, 0, 0>(part, inputs, &mut sums);
            self.add_quarter::<TOKENS, 0, 2>(part, inputs, &mut sums);
            self.add_quarter::<TOKENS, 4, 4>(part, inputs, &mut sums);
            self.add_quarter::<TOKENS, 4, 6>(part, inputs, &mut sums);
        }
        add_block(totals, &sums, self.scales, |token| inputs[token].scale);
    }
}

impl Kernel for Q8Tile {
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn add_products<const TOKENS: usize>(
        &self,
        inputs: [&GroupedInputBlock; TOKENS],
        totals: &mut [Floats; TOKENS],
    ) {
        for (group, (values, scales)) in self.values.iter().zip(self.scales).enumerate() {
            let mut sums = [[_mm256_setzero_si256(); 2]; TOKENS];
            for (step, words) in values.iter().enumerate() {
                prefetch(words);
                for (half, weights) in cast::<_, Integers>(*words).into_iter().enumerate() {
                    // The instruction takes one side without signs, so the weights' go to the inputs.
                    let sizes = _mm256_abs_epi8(weights);
                    for token in 0..TOKENS {
                        let word = _mm256_set1_epi32(cast(inputs[token].values[group][step]));
                        let pairs = _mm256_maddubs_epi16(sizes, _mm256_sign_epi8(word, weights));
                        let widened = _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
                        sums[token][half] =
                            in_register(_mm256_add_epi32(sums[token][half], widened));
                    }
                }
            }
            add_block(totals, &sums, scales, |token| inputs[token].scales[group]);
        }
    }
}
