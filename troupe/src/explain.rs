//! What lies behind a session's requests: the tokens of each part, and how near each tool is to the conversation.

use crate::{error::Result, troupe::Troupe};
use serde::Serialize;
use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};
use troupe_core::{
    context::{CountedPart, Counter},
    event::{Event, Origin, Record},
    model::Request,
};
use troupe_model::Tiktoken;
use troupe_task::blocking;
use troupe_tools::similarity::ToolVocabulary;

/// The conversation is this many of the person's and the model's latest messages.
const RECENT_MESSAGES: usize = 6;

/// A local estimate from shared words. It says nothing of why a model chose a tool.
#[derive(Clone, Debug, Serialize)]
pub struct ToolSimilarity {
    pub name: String,
    pub percent: u8,
    pub terms: Vec<String>,
    /// The reply to the request called it.
    pub called: bool,
}

/// Of the events of whole sessions, one session after another, those that no fork has copied from its source.
/// Their usage counts each request once.
pub fn without_inherited(records: &[Record]) -> impl Iterator<Item = &Record> {
    let sessions = records.chunk_by(|a, b| a.session == b.session);
    sessions.flat_map(|session| {
        // A copied event keeps its time, and so is older than the fork's start.
        let began = session[0].time;
        session.iter().filter(move |record| record.time >= began)
    })
}

impl Troupe {
    /// A request's parts, whose tokens add up to those in its ledger.
    pub async fn request_parts(&self, request: Request) -> Result<Vec<CountedPart>> {
        let count = move || Counter::new(Arc::new(Tiktoken::default())).parts(&request);
        Ok(blocking(count).await?)
    }

    /// For each request of a session, by its number, the tools that it offered, in their order.
    pub fn tool_similarities(&self, records: &[Record]) -> BTreeMap<u32, Vec<ToolSimilarity>> {
        let tools = self.registry().tools.all();
        let keywords = |name: &str| {
            let tool = tools.iter().find(|(own, _)| own == name);
            tool.map_or("", |(_, tool)| tool.traits().keywords)
        };
        let mut vocabulary = ToolVocabulary::default();
        let mut recent = VecDeque::new();
        let mut by_request: BTreeMap<u32, Vec<ToolSimilarity>> = BTreeMap::new();
        for Record { event, .. } in records {
            match event {
                Event::Setup(setup) => vocabulary = ToolVocabulary::new(&setup.tools, keywords),
                Event::User(message) if message.origin == Origin::User => {
                    recent.push_back(ToolVocabulary::terms_of(&message.text));
                }
                Event::Assistant(message) if !message.text.is_empty() => {
                    recent.push_back(ToolVocabulary::terms_of(&message.text));
                }
                Event::Request(mark) => {
                    recent.drain(..recent.len().saturating_sub(RECENT_MESSAGES));
                    let scores =
                        vocabulary.score(|term| recent.iter().any(|said| said.contains(term)));
                    let scores = scores.map(|(name, similarity, terms)| ToolSimilarity {
                        name: name.into(),
                        percent: (100.0 * similarity).round() as u8,
                        terms,
                        called: false,
                    });
                    by_request.insert(mark.request, scores.collect());
                }
                Event::Call(call) => {
                    let mut offered = by_request.values_mut().next_back().into_iter().flatten();
                    if let Some(tool) = offered.find(|tool| tool.name == call.name) {
                        tool.called = true;
                    }
                }
                _ => {}
            }
        }
        by_request
    }
}
