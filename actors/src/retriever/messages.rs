//! What the retriever is asked.

use actix::Message;
use std::sync::Arc;
use troupe_core::{
    event::Hit,
    ports::{RetrievalError, Retriever},
};

/// Asks for the best `top` passages of these bases together.
#[derive(Message)]
#[rtype("Result<Vec<Hit>, RetrievalError>")]
pub(crate) struct Search {
    /// The one that is registered now.
    pub source: Arc<dyn Retriever>,
    pub bases: Vec<String>,
    pub query: String,
    pub top: usize,
}

/// Closes a base, which has been removed.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct Close(pub String);
