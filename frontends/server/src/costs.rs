//! What each member of a team has used, from the logs of all its sessions, so that the parts add up.

use crate::Server;
use anyhow::Result;
use minijinja::{Value, context};
use std::collections::{BTreeMap, HashMap};
use troupe::{
    event::{Event, Record},
    ids::SessionId,
    model::{Purpose, Usage},
    without_inherited,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Spender<'a> {
    Leader,
    Member(&'a str),
    Reviewers,
}

/// Who the sessions of tasks and of reviews work for.
fn spenders(records: &[Record]) -> HashMap<&str, Spender<'_>> {
    let mut spenders = HashMap::new();
    for record in records {
        match &record.event {
            Event::TaskCreated(created) => {
                spenders.insert(
                    created.session.as_str(),
                    Spender::Member(&created.spec.member),
                );
            }
            Event::TurnStart(start) if start.purpose == Purpose::Review => {
                spenders.insert(record.session.as_str(), Spender::Reviewers);
            }
            _ => {}
        }
    }
    spenders
}

impl Server {
    pub(super) async fn costs_view(&self, team: &SessionId) -> Result<Value> {
        let mut records = self.troupe.export(&team.run().root()).await?.records;
        let below = format!("{team}-");
        records.retain(|record| {
            record.session == *team || record.session.as_str().starts_with(&below)
        });
        let spenders = spenders(&records);
        let mut spent: BTreeMap<Spender<'_>, Usage> = BTreeMap::new();
        let mut total = Usage::default();
        for record in without_inherited(&records) {
            let usage = record.event.usage();
            if usage.tokens() == 0 || record.session == *team {
                continue;
            }
            let mut lineage = std::iter::successors(Some(record.session.as_str()), |session| {
                Some(session.rsplit_once('-')?.0)
            });
            let spender = lineage.find_map(|session| spenders.get(session).copied());
            *spent.entry(spender.unwrap_or(Spender::Leader)).or_default() += usage;
            total += usage;
        }
        let rows = spent.into_iter().map(|(spender, usage)| match spender {
            Spender::Leader => context! { role => "Leader", usage },
            Spender::Member(member) => context! { member, usage },
            Spender::Reviewers => context! { role => "Reviews", usage },
        });
        Ok(context! { rows => rows.collect::<Vec<_>>(), total })
    }
}
