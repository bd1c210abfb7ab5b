//! Which files a turn can have changed, and when, as far as its log shows.

use crate::{heartbeat, scan::FileTime};
use std::collections::{BTreeSet, HashMap};
use troupe_core::{
    event::{CallStatus, Event, Record, RelPath, ScriptReplay, ScriptStart, ToolResult, Version},
    ids::CallId,
    model::ToolCall,
    tool::Access,
};

/// File times come from a coarser clock than events do.
const SLACK_MS: i64 = 30;
/// The same for a file system that keeps only whole seconds.
const WHOLE_SECONDS_SLACK_MS: i64 = 2000;
/// The end of a span that is not known to have ended.
const NO_END: i64 = i64::MAX;

/// Which files a turn can have changed, folded from its events.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    /// A command ran, which could have changed any file.
    ran_command: bool,
    /// The files that the writing calls reported.
    files: BTreeSet<String>,
    /// What agents' work replaced, where nothing of the turn's can have changed the file before. The person may have.
    pub(crate) landed_on: HashMap<RelPath, Option<Version>>,
    open_calls: HashMap<CallId, OpenCall>,
    /// When each writing call ran. One that may have left something running has no end.
    spans: Vec<Span>,
    /// The place in `spans` of the landing that is under way.
    landing: Option<usize>,
    /// When the turn began, in milliseconds.
    began: i64,
    /// The time of the last event that shows the turn at work.
    last_active: i64,
    /// When the next turn began, if that was before this one was measured.
    next_began: Option<i64>,
    /// For a turn that crashed, the last moment at which it can have changed a file.
    crashed_at: Option<i64>,
}

/// A stretch of time, in milliseconds.
#[derive(Clone, Copy, Debug)]
struct Span {
    start: i64,
    end: i64,
}

/// A call with no result yet.
#[derive(Clone, Debug, Default)]
struct OpenCall {
    is_file_tool: bool,
    may_leave_process: bool,
    /// Its place in `spans`, once it has started as a writing call.
    span: Option<usize>,
}

/// A file's time in milliseconds, and how far off it may be.
fn in_milliseconds((seconds, nanoseconds): FileTime) -> (i64, i64) {
    let time = seconds.saturating_mul(1000) + i64::from(nanoseconds / 1_000_000);
    let slack = if nanoseconds == 0 {
        WHOLE_SECONDS_SLACK_MS
    } else {
        SLACK_MS
    };
    (time, slack)
}

/// Whether a call asks for the background, or has an `&` that a shell would take that way.
fn mentions_background(arguments: &str) -> bool {
    let asks = arguments.contains("\"background\"")
        && !arguments.replace(' ', "").contains("\"background\":false");
    let text = arguments.replace("&&", "").replace(">&", "");
    // As in `&mut`, a URL's query and `&>`.
    let joins = |after: &str| after.starts_with(|c: char| c.is_alphanumeric() || c == '>');
    asks || !text.split('&').skip(1).all(joins)
}

/// Whether only a turn at work logs this event. The process that takes up a crashed turn logs
/// others, such as its open calls' results, at any later time.
fn shows_activity(event: &Event) -> bool {
    match event {
        Event::Result(_) | Event::ScriptResult(_) => event.result().is_some_and(|result| {
            !matches!(result.status, CallStatus::Unknown | CallStatus::NotStarted)
        }),
        Event::Assistant(message) => message.cut.is_none(),
        Event::TurnStart(_)
        | Event::TurnResume(_)
        | Event::Snapshot(_)
        | Event::Request(_)
        | Event::Retry(_)
        | Event::Chunk(_)
        | Event::Call(_)
        | Event::ScriptCall(_)
        | Event::ScriptLanding(_)
        | Event::ScriptLanded(_)
        | Event::Approval(_)
        | Event::CallStart(_)
        | Event::Check(_)
        | Event::TurnEnd(_) => true,
        _ => false,
    }
}

impl Footprint {
    /// Folds in one event. `editors` names the tools that change only the files which they report.
    pub fn apply(&mut self, record: &Record, editors: &[String]) {
        let now = record.time.as_millisecond();
        match &record.event {
            Event::TurnStart(_) | Event::TurnResume(_) => {
                *self = Self {
                    began: now,
                    ..Self::default()
                };
            }
            Event::Call(call) => self.open_call(call, editors),
            Event::ScriptCall(inner) => self.open_call(&inner.call, editors),
            // A script changes files only through its calls and its agents.
            Event::ScriptStart(ScriptStart { script, .. })
            | Event::ScriptReplay(ScriptReplay { script, .. }) => self.end_span(script, now),
            Event::ScriptLanding(landing) => {
                for change in &landing.files {
                    if self.files.insert(change.path.to_string()) && !self.ran_command {
                        self.landed_on.insert(change.path.clone(), change.before);
                    }
                }
                self.landing = Some(self.begin_span(now));
            }
            Event::ScriptLanded(_) => {
                if let Some(span) = self.landing.take() {
                    self.spans[span].end = now;
                }
            }
            Event::Check(check) => {
                self.ran_command = true;
                self.spans.push(Span {
                    start: now.saturating_sub_unsigned(check.duration_ms),
                    end: now,
                });
            }
            Event::CallStart(start) if start.access != Access::Read => {
                let span = self.begin_span(now);
                let call = self.open_calls.entry(start.call_id.clone()).or_default();
                call.span = Some(span);
            }
            Event::Result(result) => self.close_call(result, now),
            Event::ScriptResult(inner) => self.close_call(&inner.result, now),
            _ => {}
        }
        if shows_activity(&record.event) {
            self.last_active = now;
        }
    }

    /// Gives its place in `spans`.
    fn begin_span(&mut self, now: i64) -> usize {
        self.spans.push(Span {
            start: now,
            end: NO_END,
        });
        self.spans.len() - 1
    }

    fn end_span(&mut self, call: &CallId, now: i64) {
        if let Some(span) = self.open_calls.remove(call).and_then(|call| call.span) {
            self.spans[span].end = now;
        }
    }

    fn open_call(&mut self, call: &ToolCall, editors: &[String]) {
        let is_file_tool = editors.contains(&call.name);
        let open = OpenCall {
            is_file_tool,
            may_leave_process: !is_file_tool && mentions_background(&call.arguments),
            span: None,
        };
        self.open_calls.insert(call.id.clone(), open);
    }

    fn close_call(&mut self, result: &ToolResult, now: i64) {
        let Some(call) = self.open_calls.remove(&result.call_id) else {
            return;
        };
        let Some(span) = call.span else {
            return;
        };
        self.files
            .extend(result.all_seen().map(|seen| seen.path.clone()));
        let is_known = result.status != CallStatus::Unknown;
        if !call.is_file_tool || !is_known {
            self.ran_command = true;
        }
        if is_known && !call.may_leave_process {
            self.spans[span].end = now;
        }
    }

    /// Allows for any file to have changed at any time in the turn. Hooks need this, since they run
    /// at moments that the log does not show.
    pub fn widen(&mut self) {
        self.ran_command = true;
        self.spans.push(Span {
            start: self.began,
            end: NO_END,
        });
    }

    /// Notes the record with which the next turn began.
    pub(crate) fn precede(&mut self, next: &Record) {
        self.next_began = Some(next.time.as_millisecond());
    }

    /// Ends the open spans at the crash, since commands die with troupe. That was within one
    /// interval of the heartbeat's `last_beat`. With none, the turn's last event stands for it.
    pub(crate) fn end_at_crash(&mut self, last_beat: Option<i64>) {
        let mut crashed_at = self.last_active;
        // A beat since the next turn began may be that turn's.
        if let Some(beat) = last_beat
            && self.next_began.is_none_or(|next| beat < next)
        {
            crashed_at = crashed_at.max(beat.saturating_add(heartbeat::INTERVAL_MS.into()));
        }
        for span in &mut self.spans {
            span.end = span.end.min(crashed_at);
        }
        self.crashed_at = Some(crashed_at);
    }

    pub(crate) fn has_crashed(&self) -> bool {
        self.crashed_at.is_some()
    }

    /// Whether the turn crashed, and a file's time is from after that.
    pub(crate) fn crashed_before(&self, time: FileTime) -> bool {
        let (time, slack) = in_milliseconds(time);
        self.crashed_at
            .is_some_and(|crashed_at| crashed_at.saturating_add(slack) < time)
    }

    /// Whether the turn cannot have changed any file.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && !self.may_touch_any_file()
    }

    /// Whether a command ran, or a writing call has yet to say what it wrote.
    pub(crate) fn may_touch_any_file(&self) -> bool {
        self.ran_command || self.open_calls.values().any(|call| call.span.is_some())
    }

    pub(crate) fn reported_files(&self) -> &BTreeSet<String> {
        &self.files
    }

    /// Whether a file's time is surely from before the turn.
    pub(crate) fn began_after(&self, time: FileTime) -> bool {
        let (time, slack) = in_milliseconds(time);
        time + slack < self.began
    }

    /// Whether a writing call can account for a file with this change time. An earlier time than
    /// the turn's counts too, since a file in a folder that was moved keeps its time.
    pub(crate) fn accounts_for(&self, time: FileTime) -> bool {
        let (milliseconds, _) = in_milliseconds(time);
        milliseconds < self.began || self.was_writing_at(time)
    }

    /// Whether a file's time lies in the span of a writing call.
    pub(crate) fn was_writing_at(&self, time: FileTime) -> bool {
        let (time, slack) = in_milliseconds(time);
        let covers =
            |span: &Span| (span.start - slack..=span.end.saturating_add(slack)).contains(&time);
        self.spans.iter().any(covers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{call, command, edit, ended, footprint_of, ran, started, turn, writing};
    use troupe_core::event::Check;

    /// `expected` is `nothing`, `anything`, or the files that the turn can have changed.
    #[track_caller]
    fn check_files(events: &[Event], expected: &str) {
        let footprint = footprint_of(events);
        let found = if footprint.is_empty() {
            "nothing".to_owned()
        } else if footprint.may_touch_any_file() {
            "anything".to_owned()
        } else {
            let files: Vec<&str> = footprint.files.iter().map(String::as_str).collect();
            files.join(" ")
        };
        assert_eq!(found, expected);
    }

    /// Whether the turn accounts for a file that changed at `time`. Event `n` is at `10 * n` seconds.
    #[track_caller]
    fn check_time(events: &[Event], time: FileTime, expected: bool) {
        assert_eq!(footprint_of(events).accounts_for(time), expected);
    }

    /// A turn that begins at 10 seconds, with a command that runs from 30 to 40.
    fn turn_with(line: &str) -> [Event; 4] {
        [turn(1), command(line), writing(), ran(&[])]
    }

    fn until_check(duration_ms: u64) -> Event {
        Event::Check(Check {
            command: "make test".into(),
            passed: true,
            timed_out: false,
            output: String::new(),
            duration_ms,
        })
    }

    #[test]
    fn a_turn_that_only_reads_changes_nothing() {
        check_files(
            &[
                turn(1),
                call("read", "{}"),
                started(Access::Read),
                ran(&["a"]),
            ],
            "nothing",
        );
    }

    #[test]
    fn a_call_that_never_started_changes_nothing() {
        check_files(
            &[turn(1), command("rm a"), ended(CallStatus::Denied, &[])],
            "nothing",
        );
    }

    #[test]
    fn an_editor_changes_only_the_files_that_it_reports() {
        check_files(&[turn(1), edit(), writing(), ran(&["b", "a"])], "a b");
    }

    #[test]
    fn a_command_can_change_anything() {
        check_files(&turn_with("make"), "anything");
        check_files(&[turn(1), until_check(5)], "anything");
    }

    #[test]
    fn an_editor_with_no_known_outcome_can_change_anything() {
        check_files(&[turn(1), edit(), writing()], "anything");
        check_files(
            &[turn(1), edit(), writing(), ended(CallStatus::Unknown, &[])],
            "anything",
        );
    }

    #[test]
    fn a_new_turn_starts_empty() {
        check_files(
            &[turn(1), command("make"), writing(), ran(&[]), turn(2)],
            "nothing",
        );
    }

    #[test]
    fn a_command_accounts_only_for_the_time_that_it_ran() {
        check_time(&turn_with("make"), (25, 1), false);
        check_time(&turn_with("make"), (35, 1), true);
        check_time(&turn_with("make"), (41, 1), false);
    }

    #[test]
    fn a_time_in_whole_seconds_may_be_two_seconds_off() {
        check_time(&turn_with("make"), (42, 0), true);
        check_time(&turn_with("make"), (43, 0), false);
    }

    #[test]
    fn a_time_from_before_the_turn_is_taken_for_a_move() {
        check_time(&turn_with("mv a b"), (5, 1), true);
    }

    #[test]
    fn a_command_in_the_background_never_ends() {
        check_time(&turn_with("make &"), (1000, 1), true);
        check_time(&turn_with(r#"{"background":true}"#), (1000, 1), true);
    }

    #[test]
    fn an_and_list_or_a_redirection_is_not_the_background() {
        check_time(&turn_with("make 2>&1 && make test"), (1000, 1), false);
    }

    #[test]
    fn a_check_accounts_for_the_time_before_its_event() {
        check_time(&[turn(1), until_check(5000)], (14, 1), false);
        check_time(&[turn(1), until_check(5000)], (16, 1), true);
    }

    #[test]
    fn a_widened_footprint_accounts_for_the_whole_turn() {
        let mut footprint = footprint_of(&[turn(1)]);
        footprint.widen();
        assert!(footprint.may_touch_any_file());
        assert!(footprint.accounts_for((1000, 1)));
    }

    /// `expected` is the last second that a crashed turn accounts for. `last_beat` is in milliseconds.
    #[track_caller]
    fn check_crash(mut footprint: Footprint, last_beat: Option<i64>, expected: i64) {
        footprint.end_at_crash(last_beat);
        let last = (0..1000).rfind(|second| footprint.accounts_for((*second, 1)));
        assert_eq!(last, Some(expected));
    }

    /// A turn whose command started at 30 seconds, and has no result.
    fn in_a_command() -> Footprint {
        footprint_of(&[turn(1), command("make"), writing()])
    }

    #[test]
    fn a_killed_command_ends_one_interval_after_the_last_beat() {
        check_crash(in_a_command(), Some(99_700), 99);
        check_crash(in_a_command(), Some(99_750), 100);
    }

    #[test]
    fn a_background_job_ends_with_the_crash() {
        check_crash(footprint_of(&turn_with("make &")), Some(100_000), 100);
    }

    #[test]
    fn hooks_end_with_the_crash() {
        let mut footprint = footprint_of(&[turn(1)]);
        footprint.widen();
        check_crash(footprint, Some(100_000), 100);
    }

    #[test]
    fn a_command_that_ended_before_the_crash_keeps_its_end() {
        check_crash(footprint_of(&turn_with("make")), Some(100_000), 40);
    }

    #[test]
    fn with_no_heartbeat_a_crash_is_at_the_last_event() {
        check_crash(footprint_of(&turn_with("make &")), None, 40);
    }

    #[test]
    fn what_recovery_logs_is_no_sign_of_life() {
        let unknown = ended(CallStatus::Unknown, &[]);
        let resumed = Event::notice("resumed");
        let events = [turn(1), command("make"), writing(), resumed, unknown];
        check_crash(footprint_of(&events), None, 30);
    }

    #[test]
    fn an_earlier_turn_s_beat_does_not_shorten_a_span() {
        check_crash(footprint_of(&turn_with("make &")), Some(5000), 40);
    }

    #[test]
    fn a_later_turn_s_beat_does_not_lengthen_a_span() {
        let mut footprint = in_a_command();
        footprint.next_began = Some(90_000);
        check_crash(footprint, Some(100_000), 30);
    }
}
