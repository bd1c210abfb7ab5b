//! Gathers a streamed reply, moving a leading `<think>` block from its text to its reasoning.

use troupe_core::model::{Delta, Reply};

/// Takes each piece of a reply as it arrives.
pub type DeltaSink<'a> = &'a (dyn for<'d> Fn(Delta<'d>) + Send + Sync);

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";
/// Models put the tag at the end of a line. An answer that speaks of it seldom does.
const UNOPENED_CLOSE: &str = "</think>\n";

/// A reply that is put together from its pieces, which it also passes on.
pub struct ReplyBuilder<'a> {
    pub reply: Reply,
    stream: DeltaSink<'a>,
    /// May be the start of a tag.
    held: String,
    state: ThinkState,
}

/// Where the text has got to, in relation to a leading `<think>` block.
#[derive(PartialEq)]
enum ThinkState {
    Start,
    Thinking,
    AfterThinking,
    Text,
}

/// How many of the last bytes of `text` could be the start of `tag`.
pub fn partial_tag_len(text: &str, tag: &str) -> usize {
    (1..tag.len())
        .rev()
        .find(|n| text.ends_with(&tag[..*n]))
        .unwrap_or(0)
}

impl<'a> ReplyBuilder<'a> {
    pub fn new(stream: DeltaSink<'a>) -> Self {
        Self {
            reply: Reply::default(),
            stream,
            held: String::new(),
            state: ThinkState::Start,
        }
    }

    /// Adds a piece that the server has marked as reasoning.
    pub fn reasoning(&mut self, piece: &str) {
        if !piece.is_empty() {
            self.reply.reasoning.push_str(piece);
            (self.stream)(Delta::Reasoning(piece));
        }
    }

    /// Adds a piece of the answer, without looking for tags.
    pub fn plain(&mut self, piece: &str) {
        if !piece.is_empty() {
            self.reply.text.push_str(piece);
            (self.stream)(Delta::Text(piece));
        }
    }

    /// Adds a piece that may belong to a `<think>` block.
    pub fn text(&mut self, piece: &str) {
        let held = std::mem::take(&mut self.held) + piece;
        match self.state {
            ThinkState::Start
                if OPEN.starts_with(held.trim_start()) && held.trim_start() != OPEN =>
            {
                self.held = held
            }
            ThinkState::Start => {
                let thought = held.trim_start().strip_prefix(OPEN);
                self.state = if thought.is_some() {
                    ThinkState::Thinking
                } else {
                    ThinkState::Text
                };
                self.text(thought.unwrap_or(&held));
            }
            ThinkState::Thinking => match held.split_once(CLOSE) {
                Some((thought, rest)) => {
                    self.reasoning(thought);
                    self.state = ThinkState::AfterThinking;
                    self.text(rest);
                }
                None => {
                    let (thought, rest) = held.split_at(held.len() - partial_tag_len(&held, CLOSE));
                    self.reasoning(thought);
                    self.held = rest.into();
                }
            },
            ThinkState::AfterThinking if held.trim_start().is_empty() => {}
            ThinkState::AfterThinking => {
                self.state = ThinkState::Text;
                self.plain(held.trim_start());
            }
            ThinkState::Text => self.plain(&held),
        }
    }

    pub fn finish(mut self) -> Reply {
        let held = std::mem::take(&mut self.held);
        if self.state == ThinkState::Thinking {
            self.reasoning(&held);
        } else {
            self.plain(&held);
        }
        // Some templates open the thought themselves, so the model writes only its end.
        if self.reply.reasoning.is_empty()
            && let Some((thought, answer)) = self.reply.text.split_once(UNOPENED_CLOSE)
            && !thought.contains(OPEN)
            && thought.matches("```").count() % 2 == 0
        {
            self.reply.reasoning = thought.into();
            self.reply.text = answer.trim_start().into();
        }
        self.reply
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_pieces<'a>(pieces: impl IntoIterator<Item = &'a str>) -> (String, String) {
        let mut builder = ReplyBuilder::new(&|_| {});
        for piece in pieces {
            builder.text(piece);
        }
        let Reply {
            reasoning, text, ..
        } = builder.finish();
        (reasoning, text)
    }

    #[test]
    fn any_text_in_pieces_is_read_as_it_would_be_whole() {
        for (seed, raw) in (0..).zip(troupe_mangle::mangled(
            &["\n<think>想 a<b</think>\n\n答 <think>"],
            2000,
        )) {
            assert_eq!(
                read_pieces(troupe_mangle::pieces(&raw, seed)),
                read_pieces([&*raw]),
                "{raw:?}"
            );
        }
    }

    #[test]
    fn a_thought_that_is_only_closed_is_not_the_answer() {
        assert_eq!(
            read_pieces(["想\n</think>\n\n答"]),
            ("想\n".into(), "答".into())
        );
    }

    #[test]
    fn an_answer_that_speaks_of_the_closing_tag_stays_whole() {
        let speaks_of_it = "It ends with `</think>` alone.";
        assert_eq!(read_pieces([speaks_of_it]).1, speaks_of_it);
    }

    #[test]
    fn a_leading_thought_is_split_off_wherever_the_stream_breaks() {
        for (raw, reasoning, text) in [
            (
                "\n<think>想 a<b</think>\n\n答 <think>",
                "想 a<b",
                "答 <think>",
            ),
            ("<th is", "", "<th is"),
        ] {
            for size in 1..12 {
                let mut builder = ReplyBuilder::new(&|_| {});
                let chars: Vec<char> = raw.chars().collect();
                for piece in chars.chunks(size) {
                    builder.text(&String::from_iter(piece));
                }
                let reply = builder.finish();
                assert_eq!((&*reply.reasoning, &*reply.text), (reasoning, text));
            }
        }
    }
}
