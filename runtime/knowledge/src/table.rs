//! A base's passages in lancedb, with a full-text index and, once it is large, a vector index.

use crate::{Result, failed};
use futures_util::TryStreamExt;
use lancedb::{
    DistanceType, Table,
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

const NAME: &str = "passages";
/// Below this, comparing with every vector is as quick as an index, and exact.
const INDEX_FROM_ROWS: usize = 5_000;
const PROBES: usize = 16;
const COLUMNS: [&str; 5] = ["path", "chunk", "title", "text", "vectors"];

#[derive(Clone, Debug)]
pub struct Row {
    pub path: String,
    pub chunk: u32,
    pub title: String,
    pub text: String,
    /// One for each window, end to end.
    pub vectors: Vec<f32>,
    /// Its BM25 score, when it was found by its words.
    pub score: f32,
}

pub struct Passages {
    table: Table,
    schema: SchemaRef,
    dimensions: usize,
}

fn fields(dimensions: usize) -> (Arc<Field>, Arc<Field>) {
    let number = Arc::new(Field::new("item", DataType::Float32, true));
    (
        number.clone(),
        Arc::new(Field::new(
            "item",
            DataType::FixedSizeList(number, dimensions as i32),
            true,
        )),
    )
}

impl Passages {
    pub async fn open(folder: &Path, dimensions: usize) -> Result<Self> {
        Self::connect(folder, dimensions, false).await
    }

    pub async fn connect(folder: &Path, dimensions: usize, create: bool) -> Result<Self> {
        let text = |name| Field::new(name, DataType::Utf8, false);
        let vectors = Field::new("vectors", DataType::List(fields(dimensions).1), true);
        let schema = Arc::new(Schema::new(vec![
            text("id"),
            text("path"),
            Field::new("chunk", DataType::UInt32, false),
            text("title"),
            text("text"),
            vectors,
        ]));
        // Without this a reader would never see what another process adds.
        let connection = lancedb::connect(&folder.to_string_lossy())
            .read_consistency_interval(Duration::ZERO)
            .execute()
            .await
            .map_err(failed)?;
        let table = match create {
            true => {
                connection
                    .create_empty_table(NAME, schema.clone())
                    .execute()
                    .await
            }
            false => connection.open_table(NAME).execute().await,
        };
        let passages = Self {
            table: table.map_err(failed)?,
            schema,
            dimensions,
        };
        if create {
            passages.index_words().await?;
        }
        Ok(passages)
    }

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
            .await
            .map(drop)
            .map_err(failed)
    }

    /// Puts `rows` in place of all that `paths` had, in one commit.
    pub async fn replace(&self, paths: &[String], rows: &[Row]) -> Result<()> {
        let quoted: Vec<String> = paths
            .iter()
            .map(|path| format!("'{}'", path.replace('\'', "''")))
            .collect();
        let theirs = format!("path IN ({})", quoted.join(", "));
        if rows.is_empty() {
            return if paths.is_empty() {
                Ok(())
            } else {
                self.table.delete(&theirs).await.map(drop).map_err(failed)
            };
        }
        let strings = |pick: fn(&Row) -> String| {
            Arc::new(
                rows.iter()
                    .map(|row| Some(pick(row)))
                    .collect::<StringArray>(),
            ) as ArrayRef
        };
        let (number, vector) = fields(self.dimensions);
        let numbers = Arc::new(Float32Array::from_iter_values(
            rows.iter().flat_map(|row| row.vectors.iter().copied()),
        ));
        let vectors = FixedSizeListArray::try_new(number, self.dimensions as i32, numbers, None)
            .map_err(failed)?;
        let offsets =
            OffsetBuffer::from_lengths(rows.iter().map(|row| row.vectors.len() / self.dimensions));
        let columns = vec![
            strings(|row| format!("{}:{}", row.chunk, row.path)),
            strings(|row| row.path.clone()),
            Arc::new(UInt32Array::from_iter_values(
                rows.iter().map(|row| row.chunk),
            )),
            strings(|row| row.title.clone()),
            strings(|row| row.text.clone()),
            Arc::new(ListArray::try_new(vector, offsets, Arc::new(vectors), None).map_err(failed)?),
        ];
        let batches = RecordBatchIterator::new(
            [RecordBatch::try_new(self.schema.clone(), columns)],
            self.schema.clone(),
        );
        let mut merge = self.table.merge_insert(&["id"]);
        merge
            .when_matched_update_all(None)
            .when_not_matched_insert_all()
            .when_not_matched_by_source_delete(Some(theirs));
        merge
            .execute(Box::new(batches))
            .await
            .map(drop)
            .map_err(failed)
    }

    /// Folds new rows into the indexes and drops old versions. Says how many passages there are.
    pub async fn tidy(&self) -> Result<usize> {
        let rows = self.table.count_rows(None).await.map_err(failed)?;
        self.table
            .optimize(OptimizeAction::Compact {
                options: Default::default(),
                remap_options: None,
            })
            .await
            .map_err(failed)?;
        // Built anew while that is cheap, so that removed passages leave the word statistics too.
        if rows < INDEX_FROM_ROWS {
            self.index_words().await?;
        } else if self
            .table
            .list_indices()
            .await
            .map_err(failed)?
            .iter()
            .all(|index| index.columns != ["vectors"])
        {
            let vectors = IvfSqIndexBuilder::default()
                .distance_type(DistanceType::Cosine)
                .num_partitions(rows.isqrt() as u32);
            self.table
                .create_index(&["vectors"], Index::IvfSq(vectors))
                .execute()
                .await
                .map_err(failed)?;
        }
        self.table
            .optimize(OptimizeAction::Index(OptimizeOptions::default()))
            .await
            .map_err(failed)?;
        let older_than = Some(lancedb::table::Duration::minutes(10));
        self.table
            .optimize(OptimizeAction::Prune {
                older_than,
                delete_unverified: None,
                error_if_tagged_old_versions: None,
            })
            .await
            .map_err(failed)?;
        Ok(rows)
    }

    pub async fn nearest(&self, vector: &[f32], limit: usize) -> Result<Vec<Row>> {
        let query = self
            .table
            .query()
            .nearest_to(vector)
            .map_err(failed)?
            .column("vectors")
            .distance_type(DistanceType::Cosine);
        self.rows(
            query
                .nprobes(PROBES)
                .map_err(failed)?
                .select(Select::columns(&COLUMNS))
                .limit(limit),
        )
        .await
    }

    pub async fn matching(&self, words: &str, limit: usize) -> Result<Vec<Row>> {
        let query = self
            .table
            .query()
            .full_text_search(FullTextSearchQuery::new(
                troupe_core::text::head(words, 2000).into(),
            ));
        self.rows(query.select(Select::columns(&COLUMNS)).limit(limit))
            .await
    }

    async fn rows(&self, query: impl ExecutableQuery) -> Result<Vec<Row>> {
        let batches: Vec<RecordBatch> = query
            .execute()
            .await
            .map_err(failed)?
            .try_collect()
            .await
            .map_err(failed)?;
        let row = |batch: &RecordBatch, n: usize| {
            let string = |name: &str| {
                Some(
                    batch
                        .column_by_name(name)?
                        .as_string_opt::<i32>()?
                        .value(n)
                        .to_owned(),
                )
            };
            let windows = batch
                .column_by_name("vectors")?
                .as_list_opt::<i32>()?
                .value(n);
            let numbers = windows
                .as_fixed_size_list_opt()?
                .values()
                .as_primitive_opt::<Float32Type>()?
                .values()
                .to_vec();
            let score = batch
                .column_by_name("_score")
                .and_then(|scores| scores.as_primitive_opt::<Float32Type>())
                .filter(|scores| scores.is_valid(n));
            let chunk = batch
                .column_by_name("chunk")?
                .as_primitive_opt::<UInt32Type>()?
                .value(n);
            Some(Row {
                path: string("path")?,
                chunk,
                title: string("title")?,
                text: string("text")?,
                vectors: numbers,
                score: score.map_or(0.0, |scores| scores.value(n)),
            })
        };
        let rows = batches
            .iter()
            .flat_map(|batch| (0..batch.num_rows()).map(move |n| row(batch, n)));
        rows.collect::<Option<_>>().ok_or_else(|| {
            failed("its table has the wrong columns; remove the base and add it again")
        })
    }
}
