//! What troupe and the program that keeps a base's table say to each other.
//!
//! The program's argument is [`VERSION`]. It reads an [`Opening`], which gets a [`Reply`]. Then it reads numbered
//! [`Request`]s, and each gets a reply under its number, in any order. It ends as soon as its input does.

use serde::{Deserialize, Serialize};
use std::path::PathBuf;

pub const PROGRAM: &str = "troupe-knowledge";
/// Goes up with any change to the types here. The error of a [`Reply`] must stay readable across versions.
pub const VERSION: &str = "2";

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
pub struct Opening {
    pub folder: PathBuf,
    pub dimensions: usize,
    /// The table is to be made, empty.
    pub is_new: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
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
}

pub type Reply = Result<Answer, String>;
