//! A base's passages in lancedb, with a full-text index and, once it is large, a vector index.

use crate::{Result, TableError};
use futures_util::TryStreamExt;
use lancedb::{
    Connection, DistanceType, Table,
    arrow::{
        arrow_array::{
            Array, ArrayRef, FixedSizeListArray, Float32Array, ListArray, RecordBatch,
            RecordBatchIterator, StringArray, UInt32Array,
            cast::AsArray,
            types::{Float32Type, UInt32Type},
        },
        arrow_buffer::OffsetBuffer,
        arrow_schema::{DataType, Field, Schema, SchemaRef},
    },
    index::{
        Index,
        scalar::{FtsIndexBuilder, FullTextSearchQuery},
        vector::IvfSqIndexBuilder,
    },
    query::{ExecutableQuery, QueryBase, Select},
    table::{OptimizeAction, OptimizeOptions},
};
use std::{path::Path, sync::Arc, time::Duration};
use troupe_knowledge::protocol::Row;

const NAME: &str = "passages";
/// Below this, comparing with every vector is as quick as an index, and exact.
const INDEX_FROM_ROWS: usize = 5_000;
/// How many partitions of the vector index a search reads.
const PROBES: usize = 16;
const COLUMNS: [&str; 5] = ["path", "chunk", "title", "text", "vectors"];

/// The table of one base.
pub struct Passages {
    table: Table,
    schema: SchemaRef,
    dimensions: usize,
}

/// The field of one number in a vector.
fn number_field() -> Arc<Field> {
    Arc::new(Field::new("item", DataType::Float32, true))
}

/// The field of one vector in a passage's list of them.
fn vector_field(dimensions: usize) -> Arc<Field> {
    let vector = DataType::FixedSizeList(number_field(), dimensions as i32);
    Arc::new(Field::new("item", vector, true))
}

fn schema(dimensions: usize) -> SchemaRef {
    let text = |name: &str| Field::new(name, DataType::Utf8, false);
    Arc::new(Schema::new(vec![
        text("id"),
        text("path"),
        Field::new("chunk", DataType::UInt32, false),
        text("title"),
        text("text"),
        Field::new("vectors", DataType::List(vector_field(dimensions)), true),
    ]))
}

async fn connect(folder: &Path) -> Result<Connection> {
    // Without the interval a reader would never see what another process adds.
    let connection = lancedb::connect(&folder.to_string_lossy())
        .read_consistency_interval(Duration::ZERO)
        .execute()
        .await?;
    Ok(connection)
}

/// The SQL condition for the rows of these files.
fn path_filter(paths: &[String]) -> String {
    let quoted: Vec<String> = paths
        .iter()
        .map(|path| format!("'{}'", path.replace('\'', "''")))
        .collect();
    format!("path IN ({})", quoted.join(", "))
}

fn string_column(rows: &[Row], value: fn(&Row) -> String) -> ArrayRef {
    let column: StringArray = rows.iter().map(|row| Some(value(row))).collect();
    Arc::new(column)
}

fn vectors_column(rows: &[Row], dimensions: usize) -> Result<ArrayRef> {
    let numbers =
        Float32Array::from_iter_values(rows.iter().flat_map(|row| row.vectors.iter().copied()));
    let vectors =
        FixedSizeListArray::try_new(number_field(), dimensions as i32, Arc::new(numbers), None)?;
    let offsets = OffsetBuffer::from_lengths(rows.iter().map(|row| row.vectors.len() / dimensions));
    let lists = ListArray::try_new(vector_field(dimensions), offsets, Arc::new(vectors), None)?;
    Ok(Arc::new(lists))
}

/// The rows as columns, in the order of [`schema`].
fn columns(rows: &[Row], dimensions: usize) -> Result<Vec<ArrayRef>> {
    let chunks = UInt32Array::from_iter_values(rows.iter().map(|row| row.chunk));
    let chunks: ArrayRef = Arc::new(chunks);
    Ok(vec![
        string_column(rows, |row| format!("{}:{}", row.chunk, row.path)),
        string_column(rows, |row| row.path.clone()),
        chunks,
        string_column(rows, |row| row.title.clone()),
        string_column(rows, |row| row.text.clone()),
        vectors_column(rows, dimensions)?,
    ])
}

/// One row of a result. `None` if a column is missing or has another type.
fn read_row(batch: &RecordBatch, index: usize) -> Option<Row> {
    let string = |name: &str| {
        let column = batch.column_by_name(name)?.as_string_opt::<i32>()?;
        Some(column.value(index).to_owned())
    };
    let chunks = batch
        .column_by_name("chunk")?
        .as_primitive_opt::<UInt32Type>()?;
    let windows = batch
        .column_by_name("vectors")?
        .as_list_opt::<i32>()?
        .value(index);
    let numbers = windows
        .as_fixed_size_list_opt()?
        .values()
        .as_primitive_opt::<Float32Type>()?;
    let scores = batch
        .column_by_name("_score")
        .and_then(|scores| scores.as_primitive_opt::<Float32Type>())
        .filter(|scores| scores.is_valid(index));
    Some(Row {
        path: string("path")?,
        chunk: chunks.value(index),
        title: string("title")?,
        text: string("text")?,
        vectors: numbers.values().to_vec(),
        score: scores.map_or(0.0, |scores| scores.value(index)),
    })
}

impl Passages {
    pub async fn open(folder: &Path, dimensions: usize) -> Result<Self> {
        let connection = connect(folder).await?;
        let table = connection.open_table(NAME).execute().await?;
        Ok(Self {
            table,
            schema: schema(dimensions),
            dimensions,
        })
    }

    /// Makes an empty table, with its full-text index.
    pub async fn create(folder: &Path, dimensions: usize) -> Result<Self> {
        let schema = schema(dimensions);
        let connection = connect(folder).await?;
        let table = connection
            .create_empty_table(NAME, schema.clone())
            .execute()
            .await?;
        let passages = Self {
            table,
            schema,
            dimensions,
        };
        passages.index_words().await?;
        Ok(passages)
    }

    /// Builds the full-text index, in place of any that there is.
    async fn index_words(&self) -> Result<()> {
        // The default tokenizer does not split Chinese.
        let words = FtsIndexBuilder::default()
            .base_tokenizer("icu".into())
            .max_token_length(Some(200))
            .stem(true)
            .remove_stop_words(true);
        self.table
            .create_index(&["text"], Index::FTS(words))
            .replace(true)
            .execute()
            .await?;
        Ok(())
    }

    /// Builds the vector index for a table of this many rows, unless there is one.
    async fn index_vectors(&self, rows: usize) -> Result<()> {
        let indexes = self.table.list_indices().await?;
        if indexes.iter().any(|index| index.columns == ["vectors"]) {
            return Ok(());
        }
        let vectors = IvfSqIndexBuilder::default()
            .distance_type(DistanceType::Cosine)
            .num_partitions(rows.isqrt() as u32);
        self.table
            .create_index(&["vectors"], Index::IvfSq(vectors))
            .execute()
            .await?;
        Ok(())
    }

    /// Puts `rows` in place of all that `paths` had, in one commit.
    pub async fn replace(&self, paths: &[String], rows: &[Row]) -> Result<()> {
        let filter = path_filter(paths);
        if rows.is_empty() {
            if !paths.is_empty() {
                self.table.delete(&filter).await?;
            }
            return Ok(());
        }
        let batch = RecordBatch::try_new(self.schema.clone(), columns(rows, self.dimensions)?);
        let batches = RecordBatchIterator::new([batch], self.schema.clone());
        let mut merge = self.table.merge_insert(&["id"]);
        merge
            .when_matched_update_all(None)
            .when_not_matched_insert_all()
            .when_not_matched_by_source_delete(Some(filter));
        merge.execute(Box::new(batches)).await?;
        Ok(())
    }

    /// Folds new rows into the indexes and drops old versions. Says how many passages there are.
    pub async fn optimize(&self) -> Result<usize> {
        let rows = self.table.count_rows(None).await?;
        self.table
            .optimize(OptimizeAction::Compact {
                options: Default::default(),
                remap_options: None,
            })
            .await?;
        if rows < INDEX_FROM_ROWS {
            // Built anew while that is cheap, so that removed passages leave the word statistics too.
            self.index_words().await?;
        } else {
            self.index_vectors(rows).await?;
        }
        self.table
            .optimize(OptimizeAction::Index(OptimizeOptions::default()))
            .await?;
        self.table
            .optimize(OptimizeAction::Prune {
                older_than: Some(lancedb::table::Duration::minutes(10)),
                delete_unverified: None,
                error_if_tagged_old_versions: None,
            })
            .await?;
        Ok(rows)
    }

    /// The passages with a window that is nearest to `vector`.
    pub async fn nearest(&self, vector: &[f32], limit: usize) -> Result<Vec<Row>> {
        let query = self
            .table
            .query()
            .nearest_to(vector)?
            .column("vectors")
            .distance_type(DistanceType::Cosine)
            .nprobes(PROBES)?
            .select(Select::columns(&COLUMNS))
            .limit(limit);
        fetch_rows(query).await
    }

    /// The passages that match `words` best, by BM25.
    pub async fn matching(&self, words: &str, limit: usize) -> Result<Vec<Row>> {
        let query = self
            .table
            .query()
            .full_text_search(FullTextSearchQuery::new(words.into()))
            .select(Select::columns(&COLUMNS))
            .limit(limit);
        fetch_rows(query).await
    }
}

async fn fetch_rows(query: impl ExecutableQuery) -> Result<Vec<Row>> {
    let stream = query.execute().await?;
    let batches: Vec<RecordBatch> = stream.try_collect().await?;
    let mut rows = Vec::new();
    for batch in &batches {
        for index in 0..batch.num_rows() {
            let Some(row) = read_row(batch, index) else {
                return Err(TableError::WrongColumns);
            };
            rows.push(row);
        }
    }
    Ok(rows)
}
