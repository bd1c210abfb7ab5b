//! Serves one base's table over standard input and output.

mod table;

use futures_util::{StreamExt, stream::FuturesUnordered};
use lancedb::arrow::arrow_schema::ArrowError;
use std::{io, process::ExitCode};
use table::Passages;
use troupe_companion::{Receiver, Sender};
use troupe_knowledge::protocol::{Answer, Opening, PROGRAM, Reply, Request, VERSION};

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
    let mut input = Receiver::new(tokio::io::stdin());
    let mut output = Sender::new(tokio::io::stdout());
    if !is_same_version {
        return output.send(&reply(Err(TableError::OtherVersion))).await;
    }
    let Some(opening) = input.receive().await? else {
        return Ok(());
    };
    let passages = match open(opening).await {
        Ok(passages) => passages,
        Err(error) => return output.send(&reply(Err(error))).await,
    };
    output.send(&reply(Ok(Answer::Done))).await?;

    let mut replies = FuturesUnordered::new();
    loop {
        tokio::select! {
            request = input.receive::<(u64, Request)>() => match request? {
                Some((number, request)) => replies.push(numbered_reply(&passages, number, request)),
                None => return Ok(()),
            },
            Some(numbered) = replies.next() => output.send(&numbered).await?,
        }
    }
}

async fn numbered_reply(passages: &Passages, number: u64, request: Request) -> (u64, Reply) {
    (number, reply(answer(passages, request).await))
}

fn reply(answer: Result<Answer>) -> Reply {
    answer.map_err(|error| error.to_string())
}

async fn open(opening: Opening) -> Result<Passages> {
    if opening.is_new {
        Passages::create(&opening.folder, opening.dimensions).await
    } else {
        Passages::open(&opening.folder, opening.dimensions).await
    }
}

async fn answer(passages: &Passages, request: Request) -> Result<Answer> {
    Ok(match request {
        Request::Replace { paths, rows } => {
            passages.replace(&paths, &rows).await?;
            Answer::Done
        }
        Request::Optimize => Answer::Count(passages.optimize().await?),
        Request::Nearest { vector, limit } => Answer::Rows(passages.nearest(&vector, limit).await?),
        Request::Matching { words, limit } => Answer::Rows(passages.matching(&words, limit).await?),
    })
}
