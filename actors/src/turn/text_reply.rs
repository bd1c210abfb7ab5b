//! Follows a reply in the text style as it streams, and works out its calls.

use super::context::TurnContext;
use parking_lot::Mutex;
use std::sync::Arc;
use troupe_core::{model::Reply, session::Blocks};
use troupe_tools::text_style;

/// A longer reply is left to end by itself, so that following it stays cheap.
const MAX_FOLLOWED_BYTES: usize = 100_000;

pub(crate) struct TextReply {
    /// What the person last said.
    prompt: Arc<str>,
    /// The model is at work on a test that fails.
    awaits_fix: bool,
    streamed: Mutex<Streamed>,
}

#[derive(Default)]
struct Streamed {
    text: String,
    /// How many bytes of it have been judged.
    judged: usize,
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
        *self.streamed.lock() = Streamed::default();
    }

    pub fn push(&self, piece: &str) {
        self.streamed.lock().text.push_str(piece);
    }

    /// The reply so far, if the model need not go on.
    pub async fn enough(&self, context: &TurnContext) -> Option<Reply> {
        let reply = |text: &str| Reply {
            text: text.trim_end().into(),
            ..Reply::default()
        };
        if let Some(text) = self.up_to_new_block() {
            let blocks = self.interpret(context, text.clone()).await;
            let is_enough = text_style::has_said_enough(&text, &blocks, self.awaits_fix);
            return is_enough.then(|| reply(&text));
        }
        let text = &self.streamed.lock().text;
        (self.awaits_fix && text_style::is_rambling(text)).then(|| reply(text))
    }

    /// What the code blocks of `text` mean for the files as they are now.
    pub async fn interpret(&self, context: &TurnContext, text: String) -> Blocks {
        let policy = context.turn.policy.clone();
        let prompt = self.prompt.clone();
        let awaits_fix = self.awaits_fix;
        let blocks = context.for_tools.with_files(move |context, files| {
            let mut blocks =
                text_style::interpret(&text, &prompt, awaits_fix, &policy, context, files);
            if let Blocks::Calls(calls) = &mut blocks {
                let masker = context.secrets().current();
                for call in calls {
                    call.arguments = masker.mask(&call.arguments).into_owned();
                }
            }
            Ok(blocks)
        });
        blocks
            .await
            .unwrap_or_else(|error| Blocks::Unusable(error.to_string()))
    }

    /// The text up to the end of its last code block, if that block has not been judged yet.
    fn up_to_new_block(&self) -> Option<String> {
        let mut streamed = self.streamed.lock();
        if streamed.text.len() > MAX_FOLLOWED_BYTES {
            return None;
        }
        let end = text_style::end_of_blocks(&streamed.text)?;
        if end <= streamed.judged {
            return None;
        }
        streamed.judged = end;
        Some(streamed.text[..end].into())
    }
}
