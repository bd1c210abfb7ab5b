//! A reviewer's `verdict`.

use async_trait::async_trait;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use troupe_core::tool::{Access, ToolSpec};
use troupe_tools::{Call, Output, Tool, ToolContext, ToolError};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub accept: bool,
    /// If not accepted, what must change
    #[serde(default)]
    pub reason: String,
    /// The number of the best, if there are several
    #[serde(default)]
    pub candidate: Option<usize>,
}

impl Verdict {
    /// Reads the tool's result, or the words of a model that calls no tools. `works` is how many were shown.
    fn parse(answer: &str, works: usize) -> Option<Self> {
        let parsed = serde_json::from_str(answer).ok();
        let mut verdict: Self = parsed.or_else(|| Self::from_words(answer))?;
        if works == 1 {
            verdict.candidate = None;
        }
        verdict.fault(works).is_none().then_some(verdict)
    }

    fn from_words(answer: &str) -> Option<Self> {
        let answer = answer.trim_start_matches(|c: char| !c.is_alphanumeric());
        let (word, rest) = answer.split_at(
            answer
                .find(|c: char| !c.is_ascii_uppercase())
                .unwrap_or(answer.len()),
        );
        let rest = rest.trim_start_matches(|c: char| !c.is_alphanumeric() && c != '`');
        let digits = rest.split(|c: char| !c.is_ascii_digit()).next();
        Some(Self {
            accept: match word {
                "ACCEPT" if !rest.contains("REJECT") => true,
                "REJECT" => false,
                _ => return None,
            },
            reason: rest.into(),
            candidate: digits.and_then(|digits| digits.parse().ok()),
        })
    }

    fn fault(&self, works: usize) -> Option<String> {
        if !self.accept && self.reason.trim().is_empty() {
            return Some("Give the reason.".into());
        }
        let names_one = self
            .candidate
            .is_some_and(|number| (1..=works).contains(&number));
        if self.accept && works > 1 && !names_one {
            return Some(format!(
                "Name the `candidate` that is to land, from 1 to {works}."
            ));
        }
        None
    }

    /// The place, among the works that were shown, of the one that is accepted.
    pub fn place(&self) -> usize {
        self.candidate.unwrap_or(1).saturating_sub(1)
    }
}

pub struct VerdictTool {
    spec: ToolSpec,
    works: usize,
    /// Since the last answer.
    given: Mutex<Vec<Verdict>>,
}

impl VerdictTool {
    /// `works` is how many diffs the reviewer is shown.
    pub fn new(works: usize) -> Self {
        Self {
            spec: ToolSpec::new::<Verdict>("verdict", "End the review. Only accepted work lands."),
            works,
            given: Mutex::default(),
        }
    }

    /// The verdict of the turn that has ended with `answer`. A reviewer may call the tool once for each candidate.
    pub fn verdict_of(&self, answer: &str) -> Option<Verdict> {
        let given = std::mem::take(&mut *self.given.lock());
        if given.len() < 2 {
            return Verdict::parse(answer, self.works);
        }
        let (mut accepted, rejected): (Vec<_>, Vec<_>) =
            given.into_iter().partition(|verdict| verdict.accept);
        if accepted.is_empty() {
            let reasons = rejected.iter().map(|verdict| match verdict.candidate {
                Some(number) => format!("Candidate {number}: {}", verdict.reason),
                None => verdict.reason.clone(),
            });
            return Some(Verdict {
                accept: false,
                reason: reasons.collect::<Vec<_>>().join("\n"),
                candidate: None,
            });
        }
        let chosen = accepted.pop()?;
        let is_of_another =
            |other: &Verdict| other.candidate.is_some() && other.candidate != chosen.candidate;
        let is_clear = accepted.is_empty() && self.works > 1 && rejected.iter().all(is_of_another);
        is_clear.then_some(chosen)
    }
}

#[async_trait]
impl Tool for VerdictTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, _: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let verdict: Verdict = call.arguments()?;
        if let Some(fault) = verdict.fault(self.works) {
            return Err(ToolError::Refused(fault));
        }
        let text = serde_json::to_string(&verdict)?;
        self.given.lock().push(verdict);
        Ok(Output {
            ends_turn: true,
            paged: true,
            ..text.into()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_is_read_from_words() {
        let read =
            |answer, works| Verdict::parse(answer, works).map(|read| (read.accept, read.place()));
        assert_eq!(read("ACCEPT", 1), Some((true, 0)));
        assert_eq!(read("**ACCEPT** 2: 更简单", 3), Some((true, 1)));
        assert_eq!(read("REJECT: 3 tests are missing", 1), Some((false, 0)));
        for unclear in [
            "ACCEPTABLE",
            "I cannot ACCEPT this",
            "REJECT",
            "ACCEPT 4",
            "ACCEPT 1 or REJECT? I must REJECT.",
            "ACCEPT",
            "",
        ] {
            assert_eq!(read(unclear, 3), None, "{unclear}");
        }
    }

    #[test]
    fn any_verdict_that_is_read_names_a_work_that_was_shown() {
        let seeds = [
            "ACCEPT 2: 好",
            r#"{"accept":true,"reason":"r","candidate":2}"#,
        ];
        for text in troupe_mangle::mangled(&seeds, 2000) {
            let verdict = Verdict::parse(&text, 2);
            assert!(
                verdict.is_none_or(|verdict| !verdict.accept || verdict.place() < 2),
                "{text}"
            );
        }
    }
}
