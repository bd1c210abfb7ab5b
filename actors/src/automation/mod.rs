//! Automations: rules that start a fresh run when they are due, once, however many processes watch them.

mod book;
mod schedule;

pub use book::{Book, Firing, FiringStatus, Job, Missed, Rule};
pub use schedule::{Schedule, parse_duration};

use crate::{RunError, Runtime, blocking};
use actix::prelude::*;
use async_trait::async_trait;
use book::Claim;
use jiff::Timestamp;
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use troupe_core::{event::Outcome, ids::RunId};

/// Timers do not run while a laptop sleeps, so the wall clock is read this often.
const TICK: Duration = Duration::from_millis(500);

pub struct Fired {
    pub outcome: Outcome,
    /// The answer or the report, or else why there is none.
    pub text: String,
}

/// Runs a rule's job. Teams lie above this crate, so whoever wires the runtime provides it.
#[async_trait]
pub trait Launcher: Send + Sync {
    /// Whether a run has a log to carry on from.
    fn exists(&self, run: &RunId) -> bool;

    async fn launch(
        &self,
        rule: &Rule,
        run: &RunId,
        cancel: &CancellationToken,
    ) -> Result<Fired, RunError>;

    async fn notify(&self, rule: &Rule, firing: &Firing, text: &str);

    /// Tells whoever runs the scheduler of a fault that has no firing to be recorded in.
    fn warn(&self, fault: &str);
}

#[derive(Clone)]
pub struct Scheduler {
    pub book: Book,
    pub launcher: Arc<dyn Launcher>,
    /// Winds firings down and leaves them to be resumed.
    pub shutdown: CancellationToken,
    pub firings: TaskTracker,
}

impl Scheduler {
    /// Keeps an actor going for each rule, until the shutdown.
    pub async fn serve(self, runtime: Runtime) {
        let mut actors: HashMap<String, Addr<Automation>> = HashMap::new();
        let mut told = Vec::new();
        while !self.shutdown.is_cancelled() {
            let book = self.book.clone();
            let (rules, faults) = blocking(move || Ok(book.survey()))
                .await
                .unwrap_or_default();
            faults
                .iter()
                .filter(|fault| !told.contains(*fault))
                .for_each(|fault| self.launcher.warn(fault));
            told = faults;
            for Rule { name, .. } in rules {
                if !actors.get(&name).is_some_and(Addr::connected) {
                    let actor = Automation {
                        _listed: runtime.enlist("automation", &name),
                        name: name.clone(),
                        scheduler: self.clone(),
                    };
                    actors.insert(
                        name,
                        Automation::start_in_arbiter(&runtime.arbiter, |_| actor),
                    );
                }
            }
            tokio::time::sleep(TICK).await;
        }
    }

    /// Fires a rule now, whatever its schedule. `None` when its last firing is still running.
    pub async fn fire_now(&self, name: &str) -> Result<Option<(Firing, String)>, RunError> {
        let (this, name) = (self.clone(), name.to_owned());
        match blocking(move || {
            Ok(this.book.claim(&name, Timestamp::now(), true, &|run| {
                this.launcher.exists(run)
            })?)
        })
        .await?
        {
            Some(claim) => self.fire(claim).await.map(Some),
            None => Ok(None),
        }
    }

    async fn fire(&self, claim: Claim) -> Result<(Firing, String), RunError> {
        let (cancel, Claim { rule, run, .. }) = (self.shutdown.child_token(), &claim);
        let mut launched = self.launcher.launch(rule, run, &cancel);
        let (fired, timed_out) = match tokio::time::timeout(rule.timeout, &mut launched).await {
            Ok(fired) => (fired, false),
            Err(_) => {
                cancel.cancel();
                (launched.as_mut().await, true)
            }
        };
        drop(launched);
        let Fired { outcome, text } = fired.unwrap_or_else(|error| Fired {
            outcome: Outcome::Failed,
            text: error.to_string(),
        });
        let (status, text) = match outcome {
            Outcome::Interrupted if timed_out => (
                FiringStatus::Failed,
                format!("It timed out after {} s.", rule.timeout.as_secs()),
            ),
            Outcome::Interrupted if self.shutdown.is_cancelled() => {
                return Ok((claim.firing.clone(), text));
            }
            outcome => (outcome.into(), text),
        };
        let (book, rule) = (self.book.clone(), rule.clone());
        let note = (status != FiringStatus::Done).then(|| troupe_core::text::one_line(&text, 300));
        let firing = blocking(move || Ok(book.close(claim, status, note)?)).await?;
        self.launcher.notify(&rule, &firing, &text).await;
        Ok((firing, text))
    }
}

struct Automation {
    name: String,
    scheduler: Scheduler,
    _listed: tokio_util::sync::DropGuard,
}

impl Actor for Automation {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.tick(ctx);
    }
}

impl Automation {
    fn tick(&mut self, ctx: &mut Context<Self>) {
        let (scheduler, name) = (self.scheduler.clone(), self.name.clone());
        let claimed = blocking(move || {
            Ok(scheduler
                .book
                .claim(&name, Timestamp::now(), false, &|run| {
                    scheduler.launcher.exists(run)
                })?)
        });
        ctx.spawn(
            claimed
                .into_actor(self)
                .map(|claimed, this, ctx| match claimed {
                    // Its rule is gone or unreadable. If it comes back, so does an actor.
                    Err(_) => ctx.stop(),
                    Ok(_) if this.scheduler.shutdown.is_cancelled() => ctx.stop(),
                    Ok(claim) => {
                        let scheduler = this.scheduler.clone();
                        claim.into_iter().for_each(|claim| {
                            let scheduler = scheduler.clone();
                            this.scheduler.firings.spawn(async move {
                                scheduler
                                    .fire(claim)
                                    .await
                                    .inspect_err(|error| {
                                        scheduler.launcher.warn(&error.to_string())
                                    })
                                    .is_ok()
                            });
                        });
                        ctx.run_later(TICK, Self::tick);
                    }
                }),
        );
    }
}
