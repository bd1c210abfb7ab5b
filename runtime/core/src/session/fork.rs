//! A new session from the first turns of another.

use crate::{
    event::{Event, Record},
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
    let ended = |record: &Record| {
        if let Event::TurnEnd(end) = &record.event {
            Some(end.turn)
        } else {
            None
        }
    };
    let finished = source.iter().rev().find_map(ended).unwrap_or(0);
    let last = turns.unwrap_or(finished);
    if last > finished {
        return Err(finished);
    }
    let end = source
        .iter()
        .position(|record| ended(record) == Some(last))
        .map_or(1, |n| n + 1)
        .min(source.len());
    let mut records = source[..end].to_vec();
    let request = |record: &Record| {
        if let Event::Request(mark) = &record.event {
            Some(mark.request)
        } else {
            None
        }
    };
    let requests = records.iter().rev().find_map(request).unwrap_or(0);
    // A turn's ledger and checkpoints are logged after its end.
    let trails = |record: &&Record| match &record.event {
        Event::Ledger(entry) => entry.request <= requests,
        Event::Checkpoint(checkpoint) => checkpoint.turn <= last,
        Event::Changes(changes) => changes.turn <= last,
        _ => false,
    };
    records.extend(source[end..].iter().filter(trails).cloned());
    // What was still queued is the source's future, not the fork's.
    let waiting = super::State::fold(&records).inbox;
    records.extend(waiting.into_iter().map(|envelope| {
        let event = Event::Dropped(crate::event::Dropped {
            id: envelope.id,
            reason: "forked".into(),
        });
        Record {
            seq: 0,
            time: now,
            session: id.clone(),
            event,
        }
    }));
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
