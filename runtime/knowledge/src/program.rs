//! Starts `troupe-knowledge`, and calls it.

use crate::{
    KnowledgeError, Result,
    protocol::{Answer, Opening, PROGRAM, Reply, Row, VERSION},
};
use serde::Serialize;
use troupe_companion::Connection;
use troupe_task::blocking;

/// One process of the program. It ends when this is dropped.
pub struct Program<Request>(Connection<Request, Reply>);

impl<Request: Serialize + Send + Sync + 'static> Program<Request> {
    /// Also gives the answer to `opening`.
    pub async fn start(opening: Opening) -> Result<(Self, Answer)> {
        let started = blocking(|| troupe_companion::start(PROGRAM, VERSION)).await?;
        let mut started = started.map_err(KnowledgeError::NoProgram)?;
        // A program of another version says so without reading.
        if let Err(error) = started.input.send(&opening).await
            && error.kind() != std::io::ErrorKind::BrokenPipe
        {
            return Err(error.into());
        }
        let Ok(Some(reply)) = started.output.receive::<Reply>().await else {
            return Err(KnowledgeError::ProgramStopped);
        };
        let answer = reply.map_err(KnowledgeError::Program)?;
        Ok((Self(Connection::new(started)), answer))
    }

    pub fn is_running(&self) -> bool {
        self.0.is_open()
    }

    pub async fn call(&self, request: Request) -> Result<Answer> {
        let reply = self.0.call(request).await;
        let reply = reply.ok_or(KnowledgeError::ProgramStopped)?;
        reply.map_err(KnowledgeError::Program)
    }

    pub async fn call_for_rows(&self, request: Request) -> Result<Vec<Row>> {
        match self.call(request).await? {
            Answer::Rows(rows) => Ok(rows),
            _ => Err(KnowledgeError::ProgramStopped),
        }
    }
}
