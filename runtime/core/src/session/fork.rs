//! A new session from the first turns of another.

use super::State;
use crate::{
    event::{Dropped, Event, Record},
    ids::SessionId,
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
