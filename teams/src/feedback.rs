//! What a member, the leader or the person is told when work cannot land.

use crate::queue::{Failure, FailureKind, Rejection};
use std::fmt::Display;
use troupe_core::{event::RelPath, text};
use troupe_workspace::Conflict;

const MOST_CONFLICTS: usize = 100;
const MOST_PATHS: usize = 20;
const REVIEW_BYTES: usize = 16_000;
/// Of a check's output, in a note that every member gets.
const NOTE_BYTES: usize = 2000;

/// The first few, with a count of the rest.
pub fn list(items: &[impl Display]) -> String {
    let names: Vec<String> = items.iter().map(ToString::to_string).collect();
    text::some_of(&names, MOST_PATHS)
}

fn lines(conflicts: &[Conflict]) -> String {
    let shown = conflicts.iter().take(MOST_CONFLICTS);
    shown.map(|conflict| format!("\n- {conflict}")).collect()
}

/// For work that cannot be merged as it stands.
pub fn faults(faults: &[Conflict]) -> String {
    format!("The work cannot land:{}", lines(faults))
}

/// A member on another machine can also write to a path that is hidden here, and that is left out too.
fn or_hidden(is_remote: bool) -> &'static str {
    if is_remote { "it is hidden or " } else { "" }
}

/// `ignored` are the member's ignored files, which the check did not have.
pub fn rejection(why: &Rejection, ignored: &[RelPath], is_remote: bool) -> String {
    let mut text = match why {
        Rejection::Conflicts(conflicts) => {
            return format!(
                "The work conflicts with what has landed meanwhile. The files now hold the merge:{}",
                lines(conflicts)
            );
        }
        Rejection::Failed(failure) => describe(failure),
        Rejection::StillFails(failure) => format!(
            "No other task is left, and nothing lands until the team's check passes. {}",
            describe(failure)
        ),
    };
    if !ignored.is_empty() {
        text += &format!(
            "\n\nThe check did not have what you wrote in {}, since {}git ignores that and it never lands.",
            list(ignored),
            or_hidden(is_remote)
        );
    }
    text
}

pub fn describe(
    Failure {
        command,
        kind,
        output,
        put_back,
    }: &Failure,
) -> String {
    if *kind == FailureKind::Setup {
        return output.clone();
    }
    if put_back.is_empty() {
        return format!(
            "The check `{command}` failed on the work merged with all that has landed:\n{output}"
        );
    }
    format!(
        "The work changes files that the check trusts, and `{command}` failed with those put back ({}):\n{output}\n\n\
         Make it pass as they were. If they are really wrong, call `give_up` and say why.",
        list(put_back)
    )
}

/// `number` is that by which the reviewer knew the member's work, if it saw several.
pub fn review(reason: &str, number: Option<u32>) -> String {
    let reason = text::head_and_tail(reason.trim(), REVIEW_BYTES);
    match number {
        Some(number) => {
            format!("A reviewer accepted no candidate. Yours was number {number}:\n{reason}")
        }
        None => format!("A reviewer did not accept the work:\n{reason}"),
    }
}

/// For a task that has succeeded without these.
pub fn left_out(ignored: &[RelPath], is_remote: bool) -> String {
    format!(
        "\n[Left out, since {}git ignores it: {}]",
        or_hidden(is_remote),
        list(ignored)
    )
}

/// For everyone, when the team's check fails on the untouched project.
pub fn baseline(
    Failure {
        command, output, ..
    }: &Failure,
) -> String {
    format!(
        "The team's check `{command}` already fails on the untouched project. Work is held until it passes with \
         everyone's changes, so mend only what is part of your own task. It printed:\n{}",
        text::head_and_tail(output.trim(), NOTE_BYTES)
    )
}

/// For the person, when a check cannot start whatever the work.
pub fn cannot_check(
    Failure {
        command,
        kind,
        output,
        ..
    }: &Failure,
) -> String {
    let output = text::one_line(text::tail(output.trim(), 600), 600);
    if *kind == FailureKind::Setup {
        return format!(
            "the team's `setup` fails on your own files too, so nothing can be checked ({output}). Make it work \
             here; if it needs the network, allow that when asked or set `sandbox.network`"
        );
    }
    format!(
        "the check `{command}` cannot start, on your own files either ({output}). Install what it needs, or start \
         the team again with a `setup` that does"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_members_file_may_be_left_out_for_being_hidden() {
        let paths = [RelPath("private/notes".into())];
        assert_eq!(
            left_out(&paths, true),
            "\n[Left out, since it is hidden or git ignores it: private/notes]"
        );
    }
}
