//! Both sandboxes, and secrets.

mod confinement;
mod helper;
mod home;
mod landlock;
mod nested;
mod network;
mod quota;
mod secrets;
mod stand_ins;
mod tools;

use crate::support::*;

/// Runs one step with these calls at a terminal, answers each approval in turn, and gives the results.
fn answering(
    stage: &Stage,
    calls: impl IntoIterator<Item = Call>,
    keys: &[(&str, &str)],
) -> Vec<String> {
    stage.model.script([call(calls), say("done")]);
    let mut terminal = Terminal::open(stage, &["run", "go"]);
    for (earlier, (words, key)) in keys.iter().enumerate() {
        until(|| terminal.text().matches("[n] deny").count() > earlier);
        terminal.sees(words).types(key);
    }
    assert_eq!(terminal.process.code(), Some(0));
    stage.model.last().results()
}
