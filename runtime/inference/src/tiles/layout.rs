//! Q4_K, Q6_K and Q8_0 blocks, regrouped so that one instruction works on eight rows.
//!
//! A block is 256 weights of one row, in groups that each have a scale. A tile is the blocks of sixteen rows, with
//! their four-byte words side by side. It has the same weights as the file, in about the same room.

use crate::math::ROUNDER;
use bytemuck::{Pod, Zeroable};
use half::f16;

pub const BLOCK: usize = 256;
pub const ROWS: usize = 16;

/// One word of each row.
pub type Words = [u32; ROWS];

pub trait Tile: Pod + Send + Sync {
    type Input: Input;

    /// Takes a block as the file has it. The last of a row of Q8_0 may be short.
    fn set_row(&mut self, row: usize, block: &[u8]);
}

/// A weight is `scale * group_scale * value - min_scale * group_min`, in groups of 32.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(32))]
pub struct Q4Tile {
    /// Eight words hold one group in their low four bits, and the next in their high four.
    pub values: [[Words; 8]; 4],
    pub group_scales: [[i8; ROWS]; 8],
    /// Of two groups at a time.
    pub group_mins: [[[i8; 2]; ROWS]; 4],
    pub scales: [f16; ROWS],
    pub min_scales: [f16; ROWS],
}

/// A weight is `scale * group_scale * (value - 32)`, in groups of 16.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(32))]
pub struct Q6Tile {
    /// For each half of a block. The low four bits are of its first 64 values, and the high four of the rest.
    pub low_bits: [[Words; 16]; 2],
    /// For each half of a block. A byte has the top two bits of four values that are 32 apart.
    pub high_bits: [[Words; 8]; 2],
    pub group_scales: [[i8; ROWS]; 16],
    pub scales: [f16; ROWS],
}

/// A weight is `scale * value`, in groups of 32.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(32))]
pub struct Q8Tile {
    pub values: [[Words; 8]; 8],
    pub scales: [[f16; ROWS]; 8],
}

fn set_words(words: &mut [Words], row: usize, bytes: &[u8]) {
    for (words, word) in words.iter_mut().zip(bytes.as_chunks().0) {
        words[row] = u32::from_le_bytes(*word);
    }
}

impl Tile for Q4Tile {
    type Input = InputBlock;
    fn set_row(&mut self, row: usize, block: &[u8]) {
        self.scales[row] = f16::from_le_bytes([block[0], block[1]]);
        self.min_scales[row] = f16::from_le_bytes([block[2], block[3]]);
        // Twelve bytes hold sixteen numbers of six bits.
        let packed = &block[4..16];
        for group in 0..4 {
            let [scale, min, later] = [packed[group], packed[group + 4], packed[group + 8]];
            self.group_scales[group][row] = (scale & 63) as i8;
            self.group_scales[group + 4][row] = (later & 15 | scale >> 6 << 4) as i8;
            self.group_mins[group / 2][row][group % 2] = (min & 63) as i8;
            self.group_mins[group / 2 + 2][row][group % 2] = (later >> 4 | min >> 6 << 4) as i8;
        }
        set_words(self.values.as_flattened_mut(), row, &block[16..]);
    }
}

impl Tile for Q6Tile {
    type Input = InputBlock;
    fn set_row(&mut self, row: usize, block: &[u8]) {
        set_words(self.low_bits.as_flattened_mut(), row, &block[..128]);
        set_words(self.high_bits.as_flattened_mut(), row, &block[128..192]);
        for (scales, scale) in self.group_scales.iter_mut().zip(&block[192..208]) {
            scales[row] = *scale as i8;
        }
        self.scales[row] = f16::from_le_bytes([block[208], block[209]]);
    }
}

impl Tile for Q8Tile {
    type Input = GroupedInputBlock;

    fn set_row(&mut self, row: usize, block: &[u8]) {
        for (group, bytes) in block.as_chunks::<34>().0.iter().enumerate() {
            self.scales[group][row] = f16::from_le_bytes([bytes[0], bytes[1]]);
            set_words(&mut self.values[group], row, &bytes[2..]);
        }
    }
}

/// 256 numbers of one token's input, rounded to bytes.
pub trait Input: Pod + Send + Sync {
    fn set(&mut self, numbers: &[f32; BLOCK]);
}

/// Rounds `numbers` to `values`, and gives the scale of those.
#[inline(always)]
fn round(numbers: &[f32], values: &mut [[i8; 4]]) -> f32 {
    // The bits of floats without their signs are in the same order as the floats.
    let sizes = numbers.iter().map(|number| number.abs().to_bits());
    let largest = f32::from_bits(sizes.fold(0, u32::max)).max(1e-30);
    let inverse = 127.0 / largest;
    for (value, number) in values.as_flattened_mut().iter_mut().zip(numbers) {
        *value = (number * inverse + ROUNDER).to_bits() as i8;
    }
    largest / 127.0
}

/// With a scale for each 32 numbers, to be as exact as weights of eight bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct GroupedInputBlock {
    pub values: [[[i8; 4]; 8]; 8],
    pub scales: [f32; 8],
}

impl Input for GroupedInputBlock {
    #[inline(always)]
    fn set(&mut self, numbers: &[f32; BLOCK]) {
        for (group, numbers) in numbers.as_chunks::<32>().0.iter().enumerate() {
            self.scales[group] = round(numbers, &mut self.values[group]);
        }
    }
}

/// With one scale.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct InputBlock {
    pub values: [[i8; 4]; BLOCK / 4],
    /// Of each 32 values, two at a time.
    pub sums: [[i16; 2]; 4],
    /// For each 16 values, -32 times the sum of those in the first half of a word, and of those in the second.
    pub offsets: [[i16; 2]; 16],
    pub scale: f32,
}

impl Input for InputBlock {
    #[inline(always)]
    fn set(&mut self, numbers: &[f32; BLOCK]) {
        self.scale = round(numbers, &mut self.values);
        self.sums = [[0; 2]; 4];
        for (group, words) in self.values.as_chunks::<4>().0.iter().enumerate() {
            let mut halves = [0; 2];
            for word in words {
                halves[0] += i16::from(word[0]) + i16::from(word[1]);
                halves[1] += i16::from(word[2]) + i16::from(word[3]);
            }
            self.offsets[group] = [-32 * halves[0], -32 * halves[1]];
            self.sums[group / 4][group / 2 % 2] += halves[0] + halves[1];
        }
    }
}
