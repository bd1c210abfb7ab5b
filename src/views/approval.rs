//! What a person is asked, in words.

use troupe_core::approval::{Ask, Need};

/// What saying yes would allow.
pub fn describe_need(ask: &Ask) -> &'static str {
    match ask.need {
        Need::Network => "the network, and the package managers' caches",
        Need::Git => "writing in .git, but not its config or hooks",
        Need::Full => "NO SANDBOX: all your files, your credentials and the network",
        Need::Write => "writing this one file",
        Need::Destroy => "destroying work in the workspace",
    }
}

pub fn describe_rules(ask: &Ask) -> String {
    ask.rules
        .iter()
        .map(|rule| format!("`{rule}`"))
        .collect::<Vec<_>>()
        .join(", ")
}

/// A number picks an option.
pub fn chosen(typed: &str, options: &[String]) -> String {
    typed
        .parse::<usize>()
        .ok()
        .and_then(|n| options.get(n.checked_sub(1)?))
        .map_or(typed, String::as_str)
        .into()
}
