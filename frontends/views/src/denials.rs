//! What a run was not let do, and what would let it.

use serde::Serialize;
use troupe::{
    approval::{Ask, DecidedBy, Decision, Need, Rule},
    event::Event,
    policy::Mode,
    text::one_line,
};

const MAX_DENIALS: usize = 50;

/// One thing that was denied.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Denial {
    /// The need of an approval, `host`, or `tool`.
    pub need: String,
    /// The command, the host or the tool.
    pub subject: String,
    /// The flag or the rule that would allow it.
    pub cure: String,
}

/// The denials of a run, each once. A person's own refusals are among them.
#[derive(Default)]
pub struct Denials {
    found: Vec<Denial>,
    /// The names that the execution gate refused. Some are of no tool at all.
    tools: Vec<String>,
    /// A turn that plans is meant to be denied.
    is_planning: bool,
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

fn list_setting(key: &str, items: impl Iterator<Item = String>) -> String {
    format!(
        "-c {}",
        quoted(&format!("{key}={}", serde_json::Value::from_iter(items)))
    )
}

fn command_for(rule: &Rule) -> String {
    let words: Vec<String> = rule.words.iter().map(|word| quoted(word)).collect();
    let exact = if rule.exact { " --exact" } else { "" };
    format!(
        "`troupe rules --allow {}{exact} -- {}`",
        rule.need,
        words.join(" ")
    )
}

fn cure_for(ask: &Ask, by: DecidedBy) -> String {
    match ask.need {
        Need::Full => return "--sandbox danger-full-access".into(),
        Need::Secrets => return "-c sandbox.secrets=true".into(),
        Need::Read => {
            return list_setting(
                "sandbox.readable",
                ask.paths().map(|path| path.display().to_string()),
            );
        }
        Need::Network if !ask.can_be_remembered() || by == DecidedBy::Policy => {
            return "-c sandbox.network=true".into();
        }
        _ if !ask.can_be_remembered() => {
            return "your approval, in a terminal or the workbench".into();
        }
        _ => {}
    }
    let mut cure = ask
        .rules
        .iter()
        .map(command_for)
        .collect::<Vec<_>>()
        .join(" and ");
    if by == DecidedBy::Policy {
        cure += ", with --approval ask";
    } else if ask.need == Need::Network {
        cure += " with --host for each host, or -c sandbox.network=true";
    }
    cure
}

impl Denials {
    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::TurnStart(start) | Event::TurnResume(start) => {
                self.is_planning = start.policy.as_ref().is_some_and(|policy| policy.plans);
            }
            _ if self.is_planning => {}
            Event::Approval(approval)
                if approval.decision == Decision::Deny && approval.by != DecidedBy::Cancel =>
            {
                let ask = &approval.ask;
                // A host has an event of its own.
                if ask.rules.iter().all(|rule| rule.hosts.is_empty()) {
                    let subject = if matches!(ask.need, Need::Write | Need::Save) {
                        &ask.reason
                    } else {
                        &ask.subject
                    };
                    self.add(ask.need.as_str(), subject, cure_for(ask, approval.by));
                }
            }
            Event::Network(reached) if !reached.allowed => {
                let host = format!("{}:{}", reached.host, reached.port);
                self.add(
                    "host",
                    &host,
                    list_setting("sandbox.hosts", [host.clone()].into_iter()),
                );
            }
            Event::Denied(denied)
                if !self.tools.contains(&denied.name) && self.tools.len() < MAX_DENIALS =>
            {
                self.tools.push(denied.name.clone());
            }
            _ => {}
        }
    }

    fn add(&mut self, need: &str, subject: &str, cure: String) {
        let denial = Denial {
            need: need.into(),
            subject: one_line(subject, 200),
            cure,
        };
        if !self.found.contains(&denial) && self.found.len() < MAX_DENIALS {
            self.found.push(denial);
        }
    }

    /// `mode_with` gives the narrowest mode that has a tool.
    pub fn finish(mut self, mode_with: impl Fn(&str) -> Option<Mode>) -> Vec<Denial> {
        for tool in std::mem::take(&mut self.tools) {
            if let Some(mode) = mode_with(&tool) {
                self.add(
                    "tool",
                    &tool,
                    format!("--mode {mode}, with no preset that leaves it out"),
                );
            }
        }
        self.found
    }
}

/// Lines for a person. There are none if nothing was denied.
pub fn describe_denials(denials: &[Denial]) -> Vec<String> {
    let describe = |denial: &Denial| {
        format!(
            "  {} ({}). To allow it: {}",
            denial.subject, denial.need, denial.cure
        )
    };
    let heading =
        (!denials.is_empty()).then(|| "This was denied, so the work may be incomplete:".to_owned());
    heading
        .into_iter()
        .chain(denials.iter().map(describe))
        .collect()
}
