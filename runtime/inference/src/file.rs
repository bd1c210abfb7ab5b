//! A GGUF file. Its tensors are read and not mapped, so they are in memory once, and a file that changes cannot crash troupe.

use crate::{InferenceError, Result};
use candle_core::{
    Device, Tensor,
    quantized::{
        GgmlDType, QTensor,
        ggml_file::qtensor_from_ggml,
        gguf_file::{Content, Value},
    },
};
use std::{fs::File, io::Cursor, ops::Range, os::unix::fs::FileExt, path::Path, sync::Arc};

pub struct ModelFile {
    file: Arc<File>,
    bytes: u64,
    pub(crate) content: Content,
}

/// A matrix in the file.
pub struct StoredMatrix {
    file: Arc<File>,
    start: u64,
    pub kind: GgmlDType,
    pub rows: usize,
    pub columns: usize,
}

impl ModelFile {
    /// Reads its header.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        // SAFETY: it is mapped for a moment. candle asks for its position at each of the vocabulary's strings.
        let mapped = unsafe { memmap2::Mmap::map(&file) }?;
        let content = Content::read(&mut Cursor::new(&mapped)).map_err(|error| {
            InferenceError::NotGguf(error.to_string().lines().take(1).collect())
        })?;
        let opened = Self {
            bytes: file.metadata()?.len(),
            file: Arc::new(file),
            content,
        };
        if opened
            .number("split.count")
            .is_some_and(|parts| parts > 1.0)
        {
            return Err(InferenceError::Split);
        }
        Ok(opened)
    }

    pub fn parameters(&self) -> u64 {
        let shapes = self
            .content
            .tensor_infos
            .values()
            .map(|info| info.shape.dims());
        let count = |shape: &[usize]| shape.iter().map(|size| *size as f64).product::<f64>();
        shapes.map(count).sum::<f64>() as u64
    }

    /// About how much memory its weights take once they are loaded. candle widens 16-bit floats, and off x86 keeps a second copy.
    pub fn loaded_bytes(&self) -> u64 {
        let mut kinds = self
            .content
            .tensor_infos
            .iter()
            .filter(|(name, _)| name.starts_with("blk."));
        let is_half =
            kinds.any(|(_, info)| matches!(info.ggml_dtype, GgmlDType::F16 | GgmlDType::BF16));
        if is_half || !cfg!(target_arch = "x86_64") {
            2 * self.bytes
        } else {
            self.bytes
        }
    }

    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        Some(self.content.metadata.get(key)?.to_string().ok()?)
    }

    pub(crate) fn number(&self, key: &str) -> Option<f64> {
        match self.content.metadata.get(key)? {
            Value::F32(number) => Some((*number).into()),
            Value::F64(number) => Some(*number),
            Value::I32(number) => Some((*number).into()),
            Value::I64(number) => Some(*number as f64),
            other => Some(other.to_u64().ok()? as f64),
        }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.content.tensor_infos.contains_key(name)
    }

    /// The length of a tensor's first dimension.
    pub(crate) fn rows_of(&self, name: &str) -> Option<usize> {
        self.content
            .tensor_infos
            .get(name)?
            .shape
            .dims()
            .first()
            .copied()
    }

    /// A tensor that must have this shape. A vector has one row.
    pub(crate) fn matrix(&self, name: &str, rows: usize, columns: usize) -> Result<StoredMatrix> {
        let malformed = || InferenceError::Malformed(name.into());
        let info = self.content.tensor_infos.get(name).ok_or_else(malformed)?;
        let shape = info.shape.dims();
        let fits = shape == [rows, columns] || (rows == 1 && shape == [columns]);
        if !fits || rows == 0 || !columns.is_multiple_of(info.ggml_dtype.block_size()) {
            return Err(malformed());
        }
        let matrix = StoredMatrix {
            file: self.file.clone(),
            start: self.content.tensor_data_offset.saturating_add(info.offset),
            kind: info.ggml_dtype,
            rows,
            columns,
        };
        let bytes = (rows as u64).saturating_mul(matrix.row_bytes() as u64);
        if matrix.start.saturating_add(bytes) > self.bytes {
            return Err(InferenceError::NotGguf(format!("it ends before `{name}`")));
        }
        Ok(matrix)
    }

    pub(crate) fn vector(&self, name: &str, length: usize) -> Result<Tensor> {
        let stored = self.matrix(name, 1, length)?;
        Ok(stored.floats(0..1)?.flatten_all()?)
    }

    pub(crate) fn optional_vector(&self, name: &str, length: usize) -> Result<Option<Tensor>> {
        self.has(name)
            .then(|| self.vector(name, length))
            .transpose()
    }
}

impl StoredMatrix {
    pub fn row_bytes(&self) -> usize {
        self.columns / self.kind.block_size() * self.kind.type_size()
    }

    pub fn bytes(&self, rows: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; rows.len() * self.row_bytes()];
        let start = self.start + (rows.start * self.row_bytes()) as u64;
        self.file.read_exact_at(&mut bytes, start)?;
        Ok(bytes)
    }

    pub fn quantized(&self, rows: Range<usize>) -> Result<QTensor> {
        let shape = vec![rows.len(), self.columns];
        Ok(qtensor_from_ggml(
            self.kind,
            &self.bytes(rows)?,
            shape,
            &Device::Cpu,
        )?)
    }

    pub fn floats(&self, rows: Range<usize>) -> Result<Tensor> {
        Ok(self.quantized(rows)?.dequantize(&Device::Cpu)?)
    }
}
