//! The coordinator's side: it sends a job's files, hands the job out, and takes in what comes back.

mod files;
mod mirror;
mod questions;
mod supervision;

use super::{
    RemoteError,
    connection::{self, Owner},
    entry::{Job, Order, Outcome, Terms},
    journal::{Journal, JournalLocks},
    store::{Patience, ProjectStore},
    transfer::Transfer,
};
use crate::{
    TeamError,
    assignment::{Assignment, Attempt, Ending, Pause},
    leader::LeaderLink,
    queue::CheckResult,
    worker::Coordinator,
};
use parking_lot::Mutex;
use std::{
    collections::HashSet,
    os::unix::ffi::OsStrExt,
    sync::{Arc, atomic::AtomicUsize},
};
use supervision::Supervision;
use tokio_util::sync::CancellationToken;
use troupe_actors::{Run, preset_for};
use troupe_cluster::Cluster;
use troupe_core::{
    event::{Digest, Event, Role, TeamStart, Tree},
    ids::SessionId,
    policy::{Mode, Policy},
};
use troupe_task::blocking;
use troupe_workspace::Work;

pub(crate) struct Dispatcher {
    cluster: Cluster,
    /// Its lock keeps `prune` from the files that this team has sent.
    _owner: Owner,
    project: String,
    transfer: Transfer,
    store_patience: Patience,
    queue_patience: Patience,
    journals: JournalLocks,
    /// How many of the team's jobs a worker holds.
    claimed: AtomicUsize,
    told: Mutex<HashSet<String>>,
}

impl Dispatcher {
    /// Fails if Temporal or the store cannot be used now. A later outage is waited out.
    pub async fn connect(run: &Run) -> Result<Self, TeamError> {
        let environment = run.environment();
        let (cluster, _) = connection::connect(&environment.config).await?;
        let dirs = environment.config.dirs.clone();
        let load = move || {
            let owner = Owner::load(&dirs)?;
            let locked = owner.file.lock_shared();
            locked.map_err(RemoteError::folder(Owner::path(&dirs)))?;
            Ok::<_, RemoteError>(owner)
        };
        let owner = blocking(load).await??;
        let folder = Digest::of(run.cwd.as_os_str().as_bytes());
        Ok(Self {
            cluster,
            project: format!("{}/{folder:.16}", owner.id),
            _owner: owner,
            transfer: Transfer::new(environment.workspace.clone()),
            store_patience: Patience::default(),
            queue_patience: Patience::default(),
            journals: JournalLocks::default(),
            claimed: AtomicUsize::default(),
            told: Mutex::default(),
        })
    }

    fn store(&self, link: &LeaderLink) -> ProjectStore {
        let link = link.clone();
        ProjectStore {
            cluster: self.cluster.clone(),
            project: self.project.clone(),
            patience: self.store_patience.clone(),
            tell: Arc::new(move |news| {
                let masked = link.context.run.secrets.known().mask(&news).into_owned();
                link.log(Event::notice(masked));
            }),
        }
    }

    fn journal(&self, link: &LeaderLink, job: &str) -> Journal {
        let name = format!("{}/{job}", link.context.run.id);
        Journal::new(self.store(link), name)
    }

    fn tell_once(&self, link: &LeaderLink, news: String) {
        if self.told.lock().insert(news.clone()) {
            link.log(Event::notice(news));
        }
    }

    /// Has a worker do one round of a task.
    pub async fn attempt(
        &self,
        link: &LeaderLink,
        mut assignment: Assignment,
        cancel: &CancellationToken,
    ) -> Result<Attempt, TeamError> {
        let sent = cancel.run_until_cancelled(self.send_assignment(link, &mut assignment));
        let listing = match sent.await {
            None => return Ok(Attempt::interrupted()),
            Some(Err(error @ TeamError::Attachment(_))) => {
                return Ok(Ending::Failed(error.to_string()).into());
            }
            Some(sent) => sent?,
        };
        let role = assignment.role.clone();
        let journal = self.journal(link, assignment.session.as_str());
        // The command line's limits hold there too, but its model is this machine's.
        let chosen = link.context.choices_of(&role, None);
        assignment.role.max_steps = chosen.max_steps;
        assignment.role.knowledge = chosen.bases.unwrap_or_default();
        let policy = link.context.policy(&role, None)?;
        let job = job(link, &role, policy, Order::Attempt(Box::new(assignment)))?;
        let ended = Supervision::run(self, link, journal, job, cancel).await?;
        let mut attempt = match ended.outcome {
            Some(Outcome::Attempted(attempt)) => *attempt,
            Some(Outcome::Fault(cause)) => Ending::Paused(Pause::Fault(cause)).into(),
            Some(Outcome::Checked(_)) => {
                return Err(RemoteError::BadReport("a check's result for a task").into());
            }
            None => Attempt::interrupted(),
        };
        attempt.usage = ended.usage;
        let received = self.receive(link, &mut attempt.work, listing);
        match cancel.run_until_cancelled(received).await {
            Some(received) => received?,
            None => attempt.ending = Ending::Paused(Pause::Interrupted),
        }
        Ok(attempt)
    }

    /// Has a worker run a check. One that is cancelled gives nothing.
    pub async fn check(
        &self,
        link: &LeaderLink,
        mut tree: Tree,
        commands: Vec<String>,
        cancel: &CancellationToken,
    ) -> Result<CheckResult, TeamError> {
        let Some(sent) = cancel
            .run_until_cancelled(self.send_tree(link, &mut tree))
            .await
        else {
            return Ok(CheckResult::default());
        };
        sent?;
        // The same after a kill, so that `resume` finds the check that is running.
        let name = Digest::of(format!("{tree:?} {commands:?}").as_bytes());
        let journal = self.journal(link, &format!("check-{name:.24}"));
        // A check may write, whatever mode the person usually works in.
        let role = Role {
            mode: Some(Mode::Coding),
            ..Role::default()
        };
        let policy = Policy {
            sandbox: link.context.command_level(),
            ..link.context.policy(&role, None)?
        };
        let job = job(link, &role, policy, Order::Check { tree, commands })?;
        let ended = Supervision::run(self, link, journal, job, cancel).await?;
        match ended.outcome {
            Some(Outcome::Checked(result)) => Ok(CheckResult {
                worker: ended.worker,
                ..result
            }),
            Some(Outcome::Fault(cause)) => Err(RemoteError::Refused(cause).into()),
            Some(Outcome::Attempted(_)) => {
                Err(RemoteError::BadReport("a task's result for a check").into())
            }
            None => Ok(CheckResult::default()),
        }
    }

    /// What a task that has been stopped had done.
    pub async fn collect(&self, link: &LeaderLink, session: &SessionId) -> Result<Work, TeamError> {
        let collect = async {
            let mut journal = self.journal(link, session.as_str());
            journal.read().await?;
            let mut work = Work {
                changes: journal
                    .state
                    .files
                    .map(|files| files.changes)
                    .unwrap_or_default(),
                ..Work::default()
            };
            self.receive(link, &mut work, None).await?;
            Ok(work)
        };
        let collected = link.context.cancel.run_until_cancelled(collect).await;
        collected.ok_or(TeamError::Interrupted)?
    }
}

fn job(link: &LeaderLink, role: &Role, policy: Policy, order: Order) -> Result<Job, TeamError> {
    let context = &link.context;
    let config = &context.run.environment().config;
    let settings = &config.settings;
    let encodings = settings.encodings.iter();
    let timeout = u32::try_from(context.check_timeout().as_secs()).unwrap_or(u32::MAX);
    let folder = context.run.cwd.file_name().unwrap_or_default();
    Ok(Job {
        run: context.run.id.clone(),
        folder: folder.to_string_lossy().into_owned(),
        team: Arc::new(TeamStart {
            goal: String::new(),
            leader: None,
            members: Default::default(),
            check_timeout_s: timeout.try_into().ok(),
            ..(*context.team).clone()
        }),
        terms: Terms {
            policy,
            preset: preset_for(config, &context.choices_of(role, None))?,
            network: settings.sandbox.network,
            secrets: settings.sandbox.secrets,
            fetch: settings.web.fetch,
            hosts: settings.sandbox.hosts.clone(),
            encodings: encodings
                .map(|(glob, encoding)| (glob.clone(), encoding.0.name().into()))
                .collect(),
        },
        order,
    })
}
