//! Products with Q4_K, Q6_K and Q8_0 weights on x86-64, where most of a model's time goes.
//!
//! candle's own keep each matrix a second time, a third larger, and widen every product to 32 bits.

mod avx2;
mod layout;

use crate::{
    Result,
    file::StoredMatrix,
    math::{vectorized, with_numbers},
    parallel,
};
use avx2::Kernel;

use candle_core::{Device, Tensor, quantized::GgmlDType};
use layout::{BLOCK, GroupedInputBlock, Input, InputBlock, Q4Tile, Q6Tile, Q8Tile, ROWS, Tile};
use memmap2::{Advice, MmapMut};
use std::cell::OnceCell;

/// Enough for a thread that is held up not to hold up the others.
const PARTS_PER_THREAD: usize = 16;
/// As many as the registers hold the sums of.
const TOKENS_AT_ONCE: usize = 4;

/// A matrix as strips of sixteen rows. One exists only where the processor has the kernels' instructions.
pub struct TiledMatrix {
    kind: Kind,
    tiles: MmapMut,
    rows: usize,
    /// In each strip.
    blocks: usize,
}

#[derive(Clone, Copy)]
enum Kind {
    Q4,
    Q6,
    Q8,
}

impl Kind {
    /// `None` if there is no kernel for it here.
    fn of(kind: GgmlDType) -> Option<Self> {
        match kind {
            _ if !avx2::is_supported() => None,
            GgmlDType::Q4K => Some(Self::Q4),
            GgmlDType::Q6K => Some(Self::Q6),
            GgmlDType::Q8_0 => Some(Self::Q8),
            _ => None,
        }
    }
}

/// The blocks of an input's rows, once a product has needed them.
#[derive(Default)]
pub struct TiledInput {
    plain: OnceCell<Vec<InputBlock>>,
    grouped: OnceCell<Vec<GroupedInputBlock>>,
}

fn quantize<I: Input>(numbers: &[f32]) -> Vec<I> {
    const PART: usize = 64;
    let numbers = numbers.as_chunks::<BLOCK>().0;
    let mut blocks = vec![I::zeroed(); numbers.len()];
    let parts = blocks.chunks_mut(PART).zip(numbers.chunks(PART));
    parallel::for_each(parts, |(blocks, numbers)| {
        vectorized(
            #[inline(always)]
            || {
                for (block, numbers) in blocks.iter_mut().zip(numbers) {
                    block.set(numbers);
                }
            },
        );
    });
    blocks
}

fn read_tiles<T: Tile>(stored: &StoredMatrix) -> Result<MmapMut> {
    let blocks = stored.columns.div_ceil(BLOCK);
    let block_bytes = BLOCK / stored.kind.block_size() * stored.kind.type_size();
    let mut memory = MmapMut::map_anon(stored.rows / ROWS * blocks * size_of::<T>())?;
    // Every weight is read for each token, and small pages would slow that. A kernel may lack large ones.
    memory.advise(Advice::HugePage).ok();
    let strips = bytemuck::cast_slice_mut::<u8, T>(&mut memory).chunks_mut(blocks);
    for (place, strip) in strips.enumerate() {
        let bytes = stored.bytes(place * ROWS..(place + 1) * ROWS)?;
        for (row, bytes) in bytes.chunks(stored.row_bytes()).enumerate() {
            for (tile, block) in strip.iter_mut().zip(bytes.chunks(block_bytes)) {
                tile.set_row(row, block);
            }
        }
    }
    Ok(memory)
}

impl TiledMatrix {
    /// `None` if there is no kernel for it here.
    pub fn load(stored: &StoredMatrix) -> Result<Option<Self>> {
        let Some(kind) = Kind::of(stored.kind) else {
            return Ok(None);
        };
        if !stored.rows.is_multiple_of(ROWS) {
            return Ok(None);
        }
        let tiles = match kind {
            Kind::Q4 => read_tiles::<Q4Tile>(stored)?,
            Kind::Q6 => read_tiles::<Q6Tile>(stored)?,
            Kind::Q8 => read_tiles::<Q8Tile>(stored)?,
        };
        Ok(Some(Self {
            kind,
            tiles,
            rows: stored.rows,
            blocks: stored.columns.div_ceil(BLOCK),
        }))
    }

    /// A token's outputs are the same, bit for bit, whichever others come with it.
    pub fn multiply(&self, rows: &Tensor, tiled: &TiledInput) -> Result<Tensor> {
        let rows = rows.pad_with_zeros(1, 0, self.blocks * BLOCK - rows.dim(1)?)?;
        let output = with_numbers(&rows, |numbers| {
            let plain = || tiled.plain.get_or_init(|| quantize(numbers));
            match self.kind {
                Kind::Q4 => self.multiply_as::<Q4Tile>(plain()),
                Kind::Q6 => self.multiply_as::<Q6Tile>(plain()),
                Kind::Q8 => {
                    self.multiply_as::<Q8Tile>(tiled.grouped.get_or_init(|| quantize(numbers)))
                }
            }
        })?;
        Ok(Tensor::from_vec(output, ((), self.rows), &Device::Cpu)?)
    }

    fn multiply_as<T: Kernel>(&self, inputs: &[T::Input]) -> Vec<f32> {
        let tokens = inputs.len() / self.blocks;
        let strips = self.rows / ROWS;
        let strips_per_part = strips.div_ceil(PARTS_PER_THREAD * parallel::threads());
        let mut output = vec![[0.0; ROWS]; tokens * strips];

        // A part of the matrix writes a piece of every token's output.
        let mut pieces_of_tokens: Vec<_> = output
            .chunks_mut(strips)
            .map(|row| row.chunks_mut(strips_per_part))
            .collect();
        let mut pieces = Vec::new();
        for _ in 0..strips.div_ceil(strips_per_part) {
            pieces.extend(pieces_of_tokens.iter_mut().filter_map(Iterator::next));
        }
        let parts =
            bytemuck::cast_slice::<u8, T>(&self.tiles).chunks(strips_per_part * self.blocks);
        parallel::for_each(parts.zip(pieces.chunks_mut(tokens)), |(part, pieces)| {
            for (place, strip) in part.chunks(self.blocks).enumerate() {
                let groups = inputs.chunks(TOKENS_AT_ONCE * self.blocks);
                for (inputs, pieces) in groups.zip(pieces.chunks_mut(TOKENS_AT_ONCE)) {
                    match pieces.len() {
                        1 => write_strip::<T, 1>(strip, inputs, pieces, place),
                        2 => write_strip::<T, 2>(strip, inputs, pieces, place),
                        3 => write_strip::<T, 3>(strip, inputs, pieces, place),
                        _ => write_strip::<T, TOKENS_AT_ONCE>(strip, inputs, pieces, place),
                    }
                }
            }
        });
        output.into_flattened()
    }
}

fn write_strip<T: Kernel, const TOKENS: usize>(
    strip: &[T],
    inputs: &[T::Input],
    pieces: &mut [&mut [[f32; ROWS]]],
    place: usize,
) {
    // SAFETY: tiles are loaded only where the processor has these instructions.
    let outputs = unsafe { avx2::multiply::<T, TOKENS>(strip, inputs) };
    for (piece, output) in pieces.iter_mut().zip(outputs) {
        piece[place] = output;
    }
}

#[cfg(test)]
mod tests {
    use crate::{ModelFile, linear::Linear, tests::noise};
    use candle_core::{
        Device, Tensor,
        quantized::{GgmlDType, QTensor, gguf_file},
    };

    /// The product by troupe, and by floats with the same weights.
    fn products(weights: &Tensor, kind: GgmlDType, inputs: &Tensor) -> [Vec<Vec<f32>>; 2] {
        let (rows, columns) = weights.dims2().unwrap();
        let weights = QTensor::quantize(weights, kind).unwrap();
        let mut file = tempfile::NamedTempFile::new().unwrap();
        gguf_file::write(&mut file, &[], &[("w.weight", &weights)]).unwrap();
        let linear =
            Linear::load(&ModelFile::open(file.path()).unwrap(), "w", rows, columns).unwrap();
        let floats = weights.dequantize(&Device::Cpu).unwrap().t().unwrap();
        let own = linear.apply(&inputs.clone().into()).unwrap();
        [own, inputs.matmul(&floats).unwrap()].map(|product| product.to_vec2().unwrap())
    }

    #[track_caller]
    fn assert_close([own, exact]: [Vec<Vec<f32>>; 2], tolerance: f32) {
        assert_eq!(own.concat().len(), exact.concat().len());
        for (own, exact) in own.concat().into_iter().zip(exact.concat()) {
            assert!((own - exact).abs() < tolerance, "{own} and {exact}");
        }
    }

    #[test]
    fn a_product_is_that_of_the_same_weights_as_floats() {
        for (kind, columns) in [
            (GgmlDType::Q4K, 512),
            (GgmlDType::Q6K, 512),
            (GgmlDType::Q8_0, 352),
        ] {
            for tokens in 1..=9 {
                assert_close(
                    products(&noise(1, 560, columns), kind, &noise(2, tokens, columns)),
                    0.04,
                );
            }
        }
    }

    #[test]
    fn the_largest_weights_and_inputs_do_not_overflow() {
        for kind in [GgmlDType::Q4K, GgmlDType::Q6K, GgmlDType::Q8_0] {
            let mut row = [1.0_f32; 256];
            row[0] = -0.99;
            let weights = Tensor::new(&[row, row.map(|weight| -weight)], &Device::Cpu)
                .unwrap()
                .repeat((8, 1))
                .unwrap();
            let inputs =
                Tensor::new(&[[1.0_f32; 256], [-1.0; 256], [0.0; 256]], &Device::Cpu).unwrap();
            assert_close(products(&weights, kind, &inputs), 0.05);
        }
    }

    #[test]
    fn a_token_gets_the_same_bits_alone_and_with_others() {
        let weights = noise(1, 32, 256);
        let inputs = noise(2, 7, 256);
        let [together, _] = products(&weights, GgmlDType::Q4K, &inputs);
        let [alone, _] = products(&weights, GgmlDType::Q4K, &inputs.narrow(0, 5, 1).unwrap());
        assert_eq!(alone[0], together[5]);
    }
}
