//! Gathers a streamed reply, moving a leading `<think>` block from its text to its reasoning.

use troupe_core::model::{Delta, Reply};

pub type Stream<'a> = &'a (dyn for<'d> Fn(Delta<'d>) + Send + Sync);

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";
/// Models put the tag at the end of a line. An answer that speaks of it seldom does.
const UNOPENED_CLOSE: &str = "</think>\n";

pub struct Gathered<'a> {
    pub reply: Reply,
    stream: Stream<'a>,
    /// May be the start of a tag.
    held: String,
    place: Place,
}

#[derive(PartialEq)]
enum Place {
    Start,
    Thinking,
    AfterThinking,
    Text,
}

/// How many of the last bytes of `text` could be the start of `tag`.
pub fn unfinished(text: &str, tag: &str) -> usize {
    (1..tag.len())
        .rev()
        .find(|n| text.ends_with(&tag[..*n]))
        .unwrap_or(0)
}

impl<'a> Gathered<'a> {
    pub fn new(stream: Stream<'a>) -> Self {
        Self {
            reply: Reply::default(),
            stream,
            held: String::new(),
            place: Place::Start,
        }
    }

    pub fn reasoning(&mut self, piece: &str) {
        if !piece.is_empty() {
            self.reply.reasoning.push_str(piece);
            (self.stream)(Delta::Reasoning(piece));
        }
    }

    pub fn plain(&mut self, piece: &str) {
        if !piece.is_empty() {
            self.reply.text.push_str(piece);
            (self.stream)(Delta::Text(piece));
        }
    }

    pub fn text(&mut self, piece: &str) {
        let held = std::mem::take(&mut self.held) + piece;
        match self.place {
            Place::Start if OPEN.starts_with(held.trim_start()) && held.trim_start() != OPEN => {
                self.held = held
            }
            Place::Start => {
                let thought = held.trim_start().strip_prefix(OPEN);
                self.place = if thought.is_some() {
                    Place::Thinking
                } else {
                    Place::Text
                };
                self.text(thought.unwrap_or(&held));
            }
            Place::Thinking => match held.split_once(CLOSE) {
                Some((thought, rest)) => {
                    self.reasoning(thought);
                    self.place = Place::AfterThinking;
                    self.text(rest);
                }
                None => {
                    let (thought, rest) = held.split_at(held.len() - unfinished(&held, CLOSE));
                    self.reasoning(thought);
                    self.held = rest.into();
                }
            },
            Place::AfterThinking if held.trim_start().is_empty() => {}
            Place::AfterThinking => {
                self.place = Place::Text;
                self.plain(held.trim_start());
            }
            Place::Text => self.plain(&held),
        }
    }

    pub fn finish(mut self) -> Reply {
        let held = std::mem::take(&mut self.held);
        if self.place == Place::Thinking {
            self.reasoning(&held)
        } else {
            self.plain(&held)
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

    fn gathered<'a>(pieces: impl IntoIterator<Item = &'a str>) -> (String, String) {
        let mut gathered = Gathered::new(&|_| {});
        pieces.into_iter().for_each(|piece| gathered.text(piece));
        let Reply {
            reasoning, text, ..
        } = gathered.finish();
        (reasoning, text)
    }

    #[test]
    fn any_text_in_pieces_is_read_as_it_would_be_whole() {
        for (seed, raw) in (0..).zip(troupe_mangle::mangled(
            &["\n<think>想 a<b</think>\n\n答 <think>"],
            2000,
        )) {
            assert_eq!(
                gathered(troupe_mangle::pieces(&raw, seed)),
                gathered([&*raw]),
                "{raw:?}"
            );
        }
    }

    #[test]
    fn a_thought_that_is_only_closed_is_not_the_answer() {
        assert_eq!(
            gathered(["想\n</think>\n\n答"]),
            ("想\n".into(), "答".into())
        );
        let speaks_of_it = "It ends with `</think>` alone.";
        assert_eq!(gathered([speaks_of_it]).1, speaks_of_it);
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
                let mut gathered = Gathered::new(&|_| {});
                raw.chars()
                    .collect::<Vec<_>>()
                    .chunks(size)
                    .for_each(|piece| gathered.text(&String::from_iter(piece)));
                let reply = gathered.finish();
                assert_eq!((&*reply.reasoning, &*reply.text), (reasoning, text));
            }
        }
    }
}
