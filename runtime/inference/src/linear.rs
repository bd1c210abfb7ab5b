//! A layer's weights, with the fastest product that this processor has for their kind.

#[cfg(target_arch = "x86_64")]
use crate::tiles::{TiledInput, TiledMatrix};
use crate::{ModelFile, Result, file::StoredMatrix};
use candle_core::{Module, Tensor, quantized::QMatMul};

pub struct Linear {
    weights: Weights,
    bias: Option<Tensor>,
}

enum Weights {
    #[cfg(target_arch = "x86_64")]
    Tiled(TiledMatrix),
    Candle(QMatMul),
}

/// A row for each token. Layers that take the same one quantise it once.
pub struct Input {
    rows: Tensor,
    #[cfg(target_arch = "x86_64")]
    tiled: TiledInput,
}

impl From<Tensor> for Input {
    fn from(rows: Tensor) -> Self {
        Self {
            rows,
            #[cfg(target_arch = "x86_64")]
            tiled: TiledInput::default(),
        }
    }
}

impl Weights {
    fn load(stored: &StoredMatrix) -> Result<Self> {
        #[cfg(target_arch = "x86_64")]
        if let Some(tiled) = TiledMatrix::load(stored)? {
            return Ok(Self::Tiled(tiled));
        }
        let weights = stored.quantized(0..stored.rows)?;
        Ok(Self::Candle(QMatMul::from_qtensor(weights)?))
    }
}

impl Linear {
    pub fn load(file: &ModelFile, name: &str, outputs: usize, inputs: usize) -> Result<Self> {
        let stored = file.matrix(&format!("{name}.weight"), outputs, inputs)?;
        Ok(Self {
            weights: Weights::load(&stored)?,
            bias: file.optional_vector(&format!("{name}.bias"), outputs)?,
        })
    }

    pub fn apply(&self, input: &Input) -> Result<Tensor> {
        let output = match &self.weights {
            #[cfg(target_arch = "x86_64")]
            Weights::Tiled(weights) => weights.multiply(&input.rows, &input.tiled)?,
            Weights::Candle(weights) => weights.forward(&input.rows)?,
        };
        match &self.bias {
            Some(bias) => Ok(output.broadcast_add(bias)?),
            None => Ok(output),
        }
    }
}
