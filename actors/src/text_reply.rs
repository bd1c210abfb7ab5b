//! Follows a reply in the text style as it streams, and works out its calls.

use crate::crew::Turn;
use parking_lot::Mutex;
use std::sync::Arc;
use troupe_core::{model::Reply, session::Blocks};
use troupe_tools::text_style;

/// A longer reply is left to end by itself, so that following it stays cheap.
const MAX_FOLLOWED_BYTES: usize = 100_000;

pub(crate) struct TextReply {
    /// What the person last said.
    prompt: Arc<str>,
    awaits_fix: bool,
    /// The text so far, and how much of it has been judged.
    streamed: Mutex<(String, usize)>,
}

impl TextReply {
    pub fn new(prompt: Arc<str>, awaits_fix: bool) -> Self {
        Self {
            prompt,
            awaits_fix,
            streamed: Mutex::default(),
        }
    }

    pub fn start_again(&self) {
        *self.streamed.lock() = Default::default();
    }

    pub fn push(&self, piece: &str) {
        self.streamed.lock().0.push_str(piece);
    }

    fn with_new_block(&self) -> Option<String> {
        let (text, judged) = &mut *self.streamed.lock();
        if text.len() > MAX_FOLLOWED_BYTES {
            return None;
        }
        let end = text_style::end_of_blocks(text).filter(|end| end > judged)?;
        *judged = end;
        Some(text[..end].into())
    }

    /// The reply so far, if the model need not go on.
    pub async fn enough(&self, turn: &Turn) -> Option<Reply> {
        let reply = |text: &str| Reply {
            text: text.trim_end().into(),
            ..Reply::default()
        };
        if let Some(text) = self.with_new_block() {
            let blocks = self.interpret(turn, text.clone()).await;
            return text_style::has_said_enough(&text, &blocks, self.awaits_fix)
                .then(|| reply(&text));
        }
        let (text, _) = &*self.streamed.lock();
        (self.awaits_fix && text_style::is_rambling(text)).then(|| reply(text))
    }

    pub async fn interpret(&self, turn: &Turn, text: String) -> Blocks {
        let policy = turn.policy.clone();
        let prompt = self.prompt.clone();
        let awaits_fix = self.awaits_fix;
        let blocks = turn.site.with_files(move |site, files| {
            let mut blocks =
                text_style::interpret(&text, &prompt, awaits_fix, &policy, site, files);
            if let Blocks::Calls(calls) = &mut blocks {
                crate::request::mask_calls(calls, &site.secrets.current());
            }
            Ok(blocks)
        });
        blocks
            .await
            .unwrap_or_else(|error| Blocks::Unusable(error.0))
    }
}
