//! A new session from the first turns of another.

use super::State;
use crate::{
    event::{Dropped, Event, Record},
    ids::{MessageId, Seq, SessionId},
};
use jiff::Timestamp;

/// The first `turns` finished turns of `source` (all of them, for `None`) as the log of `id`.
/// Fails with the number of finished turns when there are fewer.
pub fn fork(
    source: &[Record],
    turns: Option<u32>,
    id: &SessionId,
    now: Timestamp,
) -> Result<Vec<Record>, u32> {
    let finished = source.iter().rev().find_map(ended_turn).unwrap_or(0);
    let last = turns.unwrap_or(finished);
    if last > finished {
        return Err(finished);
    }
    let end = source
        .iter()
        .position(|record| ended_turn(record) == Some(last))
        .map_or(1, |n| n + 1)
        .min(source.len());
    let mut records = source[..end].to_vec();
    let requests = records.iter().rev().find_map(request_number).unwrap_or(0);
    // A turn's ledger and checkpoints are logged after its end.
    let trails = |record: &&Record| match &record.event {
        Event::Ledger(entry) => entry.request <= requests,
        Event::Checkpoint(checkpoint) => checkpoint.turn <= last,
        Event::Changes(changes) => changes.turn <= last,
        _ => false,
    };
    records.extend(source[end..].iter().filter(trails).cloned());
    // What was still queued is the source's future, not the fork's.
    let waiting = State::fold(&records).inbox;
    for envelope in waiting {
        let event = Event::Dropped(Dropped {
            id: envelope.id,
            reason: "forked".into(),
        });
        records.push(Record {
            seq: 0,
            time: now,
            session: id.clone(),
            event,
        });
    }
    carry_undos(&source[end..], last, &mut records);
    for (seq, record) in (0..).zip(&mut records) {
        if let Event::SessionStart(start) = &mut record.event {
            start.forked_from = Some(record.session.clone());
            start.parent = None;
            record.time = now;
        }
        record.seq = seq;
        record.session = id.clone();
    }
    Ok(records)
}

/// Adds the later undos of the turns up to `last`, with what the model was told of them. The fork works in the same files.
fn carry_undos(later: &[Record], last: u32, records: &mut Vec<Record>) {
    // Of the undo that is being carried: its place in the source, and in the fork.
    let mut places: Option<(Seq, Seq)> = None;
    for record in later {
        let mut event = record.event.clone();
        match (&mut event, places) {
            (Event::Undo(undo), _) => {
                undo.earlier = undo.turns().filter(|turn| *turn <= last).collect();
                let Some(turn) = undo.earlier.pop() else {
                    continue;
                };
                undo.turn = turn;
                places = Some((record.seq, records.len() as Seq));
            }
            (Event::Queued(note), Some((old, new))) if note.id == undo_note(old) => {
                note.id = undo_note(new);
            }
            (Event::Undone(undone), Some((old, new))) if undone.undo == old => undone.undo = new,
            _ => continue,
        }
        records.push(Record {
            event,
            ..record.clone()
        });
    }
}

/// The id of the note that tells the model of the undo which was logged at `seq`.
pub fn undo_note(seq: Seq) -> MessageId {
    MessageId::new(format!("undo-{seq}"))
}

fn ended_turn(record: &Record) -> Option<u32> {
    match &record.event {
        Event::TurnEnd(end) => Some(end.turn),
        _ => None,
    }
}

fn request_number(record: &Record) -> Option<u32> {
    match &record.event {
        Event::Request(mark) => Some(mark.request),
        _ => None,
    }
}
