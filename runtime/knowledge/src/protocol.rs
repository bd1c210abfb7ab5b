//! What troupe and the program that keeps a base's table, or runs an embedding model, say to each other.
//!
//! The program's argument is [`VERSION`]. It reads an [`Opening`], which gets a [`Reply`]. Then it reads numbered
//! requests of that kind, and each gets a reply under its number, in any order. It ends as soon as its input does.

use serde::{Deserialize, Serialize};
use std::path::PathBuf;

pub const PROGRAM: &str = "troupe-knowledge";
/// Goes up with any change to the types here. The error of a [`Reply`] must stay readable across versions.
pub const VERSION: &str = "3";

/// One passage, as the table holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub path: String,
    /// Its place among the passages of its file.
    pub chunk: u32,
    pub title: String,
    pub text: String,
    /// One for each window, end to end.
    pub vectors: Vec<f32>,
    /// Its BM25 score, when it was found by its words.
    pub score: f32,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Opening {
    Table {
        folder: PathBuf,
        dimensions: usize,
        /// The table is to be made, empty.
        is_new: bool,
    },
    /// Its answer is the length of the model's vectors.
    Model { folder: PathBuf },
}

/// A document's text, with its secrets masked.
#[derive(Debug, Serialize, Deserialize)]
pub struct Text {
    pub path: String,
    pub text: String,
}

/// What a search needs of the model.
#[derive(Debug, Serialize, Deserialize)]
pub struct Query {
    pub vector: Vec<f32>,
    /// The words that are rare enough for a passage with them to rank higher.
    pub terms: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ModelRequest {
    /// Cuts each into passages, and embeds those.
    Documents(Vec<Text>),
    Query(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum TableRequest {
    Replace { paths: Vec<String>, rows: Vec<Row> },
    Optimize,
    Nearest { vector: Vec<f32>, limit: usize },
    Matching { words: String, limit: usize },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Count(usize),
    Rows(Vec<Row>),
    Query(Query),
}

pub type Reply = Result<Answer, String>;
