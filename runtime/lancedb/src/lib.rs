//! Serves one base's table, or one embedding model, over standard input and output.

mod table;

use futures_util::{StreamExt, stream::FuturesUnordered};
use lancedb::arrow::arrow_schema::ArrowError;
use serde::de::DeserializeOwned;
use std::{io, process::ExitCode, sync::Arc};
use table::Passages;
use troupe_companion::{Receiver, Sender};
use troupe_knowledge::{
    Embedder,
    protocol::{Answer, ModelRequest, Opening, PROGRAM, Reply, TableRequest, VERSION},
};
use troupe_task::blocking;

type Result<T> = std::result::Result<T, TableError>;

#[derive(Debug, thiserror::Error)]
enum TableError {
    #[error("`{PROGRAM}` is from another version of troupe; install the two together")]
    OtherVersion,
    #[error("its table has the wrong columns; remove the base and add it again")]
    WrongColumns,
    #[error("{0}")]
    Database(Box<lancedb::Error>),
    #[error("{0}")]
    Arrow(#[from] ArrowError),
}

impl From<lancedb::Error> for TableError {
    fn from(error: lancedb::Error) -> Self {
        Self::Database(Box::new(error))
    }
}

/// The whole program.
pub fn main() -> ExitCode {
    troupe_companion::main(PROGRAM, VERSION, "troupe kb --help", serve)
}

async fn serve(is_same_version: bool) -> io::Result<()> {
    let mut streams = Streams {
        input: Receiver::new(tokio::io::stdin()),
        output: Sender::new(tokio::io::stdout()),
    };
    if !is_same_version {
        return streams.refuse(TableError::OtherVersion).await;
    }
    match streams.input.receive().await? {
        Some(Opening::Table {
            folder,
            dimensions,
            is_new,
        }) => {
            let opened = if is_new {
                Passages::create(&folder, dimensions).await
            } else {
                Passages::open(&folder, dimensions).await
            };
            match opened {
                Ok(passages) => {
                    let answer = |request| ask_table(&passages, request);
                    streams.answer_all(Answer::Done, answer).await
                }
                Err(error) => streams.refuse(error).await,
            }
        }
        Some(Opening::Model { folder }) => match Embedder::load(&folder) {
            Ok(embedder) => {
                let dimensions = Answer::Count(embedder.dimensions());
                let embedder = Arc::new(embedder);
                let answer = |request| ask_model(embedder.clone(), request);
                streams.answer_all(dimensions, answer).await
            }
            Err(error) => streams.refuse(error).await,
        },
        None => Ok(()),
    }
}

struct Streams {
    input: Receiver<tokio::io::Stdin>,
    output: Sender<tokio::io::Stdout>,
}

impl Streams {
    async fn refuse(mut self, error: impl ToString) -> io::Result<()> {
        self.output.send(&Reply::Err(error.to_string())).await
    }

    /// Answers the opening with `first`, and then each request, until the input ends.
    async fn answer_all<Request: DeserializeOwned, Error: ToString>(
        mut self,
        first: Answer,
        answer: impl AsyncFn(Request) -> std::result::Result<Answer, Error>,
    ) -> io::Result<()> {
        self.output.send(&Reply::Ok(first)).await?;
        let numbered_reply = async |(number, request): (u64, Request)| -> (u64, Reply) {
            let answered = answer(request).await;
            (number, answered.map_err(|error| error.to_string()))
        };
        let mut replies = FuturesUnordered::new();
        loop {
            tokio::select! {
                request = self.input.receive() => match request? {
                    Some(request) => replies.push(numbered_reply(request)),
                    None => return Ok(()),
                },
                Some(numbered) = replies.next() => self.output.send(&numbered).await?,
            }
        }
    }
}

async fn ask_model(
    embedder: Arc<Embedder>,
    request: ModelRequest,
) -> troupe_knowledge::Result<Answer> {
    blocking(move || embedder.answer(&request)).await?
}

async fn ask_table(passages: &Passages, request: TableRequest) -> Result<Answer> {
    Ok(match request {
        TableRequest::Replace { paths, rows } => {
            passages.replace(&paths, &rows).await?;
            Answer::Done
        }
        TableRequest::Optimize => Answer::Count(passages.optimize().await?),
        TableRequest::Nearest { vector, limit } => {
            Answer::Rows(passages.nearest(&vector, limit).await?)
        }
        TableRequest::Matching { words, limit } => {
            Answer::Rows(passages.matching(&words, limit).await?)
        }
    })
}
