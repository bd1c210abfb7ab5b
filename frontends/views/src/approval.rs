//! What a person is asked, in words.

use troupe::approval::{Ask, Need};

/// What saying yes would allow.
pub fn describe_need(ask: &Ask) -> &'static str {
    match ask.need {
        Need::Network if ask.rules.iter().any(|rule| !rule.hosts.is_empty()) => {
            "the network, for this host"
        }
        Need::Network => "the network, but not this machine or your private network",
        Need::Read => "reading these files of yours",
        Need::Secrets => "the real values in your .env files",
        Need::Git => "writing in .git, but not its config or hooks",
        Need::Full => "NO SANDBOX: all your files, your credentials and the network",
        Need::Save => "saving exactly this",
        Need::Write => "writing this one file",
        Need::Destroy => "destroying work in the workspace",
    }
}

/// The rules that a remembered grant would add, as a list.
pub fn describe_rules(ask: &Ask) -> String {
    let rules: Vec<String> = ask.rules.iter().map(|rule| format!("`{rule}`")).collect();
    rules.join(", ")
}

/// A question, with its options numbered below it.
pub fn describe_question(question: &str, options: &[String]) -> String {
    let mut shown = question.to_owned();
    for (n, option) in (1..).zip(options) {
        shown += &format!("\n  {n}. {option}");
    }
    shown
}

/// The answer to a question: the option whose number was typed, counted from 1, or else the text itself.
pub fn chosen(typed: &str, options: &[String]) -> String {
    if let Ok(number) = typed.parse::<usize>()
        && (1..=options.len()).contains(&number)
    {
        return options[number - 1].clone();
    }
    typed.to_owned()
}
