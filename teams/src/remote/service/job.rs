//! One job on a worker: its settings, its files, and the work itself.

use super::{
    Service,
    link::{CoordinatorLink, Outgoing},
    projects::Project,
    writer::Writer,
};
use crate::{
    TeamError,
    assignment::Attempt,
    remote::{
        RemoteError,
        entry::{Claim, Entry, Files, Job, Order, Outcome, Terms},
        journal::Journal,
        store::ProjectStore,
        transfer::Sides,
    },
    worker::{self, WorkerContext},
};
use std::sync::Arc;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use troupe_actors::{BorrowedRun, BudgetMeter, RunOptions, policy_for};
use troupe_config::{Config, PresetSettings};
use troupe_core::{
    event::{Choices, Tree},
    policy::SandboxLevel,
};
use troupe_sandbox::private_dir;
use troupe_task::{OrTrace, blocking};
use troupe_workspace::Start;

/// This machine's settings, with nothing allowed that the coordinator's do not allow too.
fn narrowed(mut config: Config, terms: &Terms) -> Config {
    let settings = &mut config.settings;
    settings.sandbox.network &= terms.network;
    settings.sandbox.secrets &= terms.secrets;
    settings
        .sandbox
        .hosts
        .retain(|host| terms.hosts.contains(host));
    settings.web.fetch &= terms.fetch;
    let encodings = terms.encodings.clone().into_iter();
    let known = encodings.filter_map(|(glob, name)| Some((glob, name.try_into().ok()?)));
    settings.encodings = known.collect();
    let preset = terms.preset.clone();
    let written = PresetSettings {
        extend: None,
        instructions: Some(preset.instructions),
        tools: preset.tools,
        model: preset.model,
        mode: preset.mode,
        sandbox: preset.sandbox,
        scripts: preset.scripts,
    };
    settings.presets.insert(preset.name, written);
    config
}

/// Refuses a job whose names could not be those of folders.
fn check_names(job: &Job) -> Result<(), RemoteError> {
    let session = job.assignment().map(|task| &task.session);
    if job.run.is_well_formed() && session.is_none_or(|id| id.run() == job.run && job.owns(id)) {
        return Ok(());
    }
    Err(RemoteError::Refused("the job names no run".into()))
}

/// The job's order, with a task's copy as the last worker left it, if that was in this round.
fn resumed(job: &Job, files: Option<&Files>) -> Order {
    let mut order = job.order.clone();
    if let (Order::Attempt(task), Some(files)) = (&mut order, files)
        && let Some(start) = &mut task.start
        && files.round >= start.round
    {
        *start = Start {
            round: files.round,
            base: files.base.clone(),
            work: files.changes.clone(),
        };
    }
    order
}

/// Does the job that `claim` holds, and stores its outcome. `earlier` is the journal up to the claim.
pub(super) async fn run(
    service: &Arc<Service>,
    store: ProjectStore,
    journal: Journal,
    claim: Claim,
    earlier: Vec<Entry>,
    abandon: &CancellationToken,
) -> Result<(), TeamError> {
    let open = journal.state.open().ok_or(RemoteError::Superseded)?;
    let job = open.job.clone();
    check_names(&job)?;
    let order = resumed(&job, journal.state.files.as_ref());
    let (outgoing, to_write) = mpsc::unbounded_channel();
    let (mail, received) = mpsc::unbounded_channel();
    for envelope in &open.mail {
        mail.send(envelope.clone()).ok();
    }
    let link = Arc::new(CoordinatorLink::new(
        earlier,
        outgoing,
        received,
        service.choices.sandbox == Some(SandboxLevel::FullAccess),
    ));
    let scratch = service.projects.scratch();
    let prepare = {
        let service = service.clone();
        let job = job.clone();
        let key = store.project.clone();
        let folder = scratch.path.join(job.run.as_str());
        move || {
            let project = service.projects.find(&key, &job, &service.config)?;
            private_dir(&folder).map_err(RemoteError::folder(&folder))?;
            let mut config = narrowed(service.config.clone(), &job.terms);
            config.project = troupe_config::ProjectStore::find(&config.dirs, &project.root);
            Ok::<_, RemoteError>((project, config))
        }
    };
    let (project, config) = blocking(prepare).await??;
    let borrowed = BorrowedRun {
        id: job.run.clone(),
        scratch: scratch.path.clone(),
        log: link.clone(),
        approver: link.clone(),
    };
    let options = RunOptions {
        cwd: project.root.clone(),
        config,
        attended: true,
    };
    let own = Choices {
        mode: Some(job.terms.policy.mode.into()),
        ..service.choices.clone()
    };
    // The job's preset takes the place of this machine's, which must still hold.
    let ceiling = job
        .terms
        .policy
        .clone()
        .within(&policy_for(&service.config, &own)?);
    let is_refused = job.terms.policy.sandbox > SandboxLevel::ReadOnly
        && ceiling.sandbox == SandboxLevel::ReadOnly;
    let context = WorkerContext {
        runtime: service.runtime.clone(),
        run: service.runtime.borrow_run(borrowed, options).await?,
        session: job.run.root(),
        team: job.team.clone(),
        choices: Choices {
            preset: Some(job.terms.preset.name.clone()),
            ..own
        },
        ceiling: Some(Arc::new(ceiling)),
        meter: Arc::new(BudgetMeter::leased(link.clone())),
        copies: project.copies.clone(),
        is_remote: true,
    };
    let cancel = abandon.child_token();
    let writer = Writer {
        journal,
        claim,
        store: &store,
        project: &project,
        secrets: context.run.secrets.clone(),
        link: &link,
        mail,
        cancel: &cancel,
        start: start_of(&order),
    };
    let write = async {
        let written = abandon.run_until_cancelled(writer.run(to_write)).await;
        cancel.cancel();
        written.unwrap_or(Err(TeamError::Interrupted))
    };
    let work = async {
        let done = if is_refused {
            let why = "its settings let nothing write, and the job needs to";
            Err(RemoteError::Refused(why.into()).into())
        } else {
            carry_out(service, &context, &link, &store, &project, order, &cancel).await
        };
        let outcome = done.unwrap_or_else(|error| {
            let cause = format!("worker `{}`: {error}", service.name);
            Outcome::Fault(context.run.secrets.known().mask(&cause).into_owned())
        });
        link.send(Outgoing::End(outcome));
    };
    // The writer is first, so that it knows of an abandonment before the work has wound down.
    let (written, ()) = tokio::join!(biased; write, work);
    context.run.close().await.or_trace("closing a job's run");
    written
}

fn start_of(order: &Order) -> Option<Files> {
    let Order::Attempt(task) = order else {
        return None;
    };
    task.start.as_ref().map(|start| Files {
        round: start.round,
        base: start.base.clone(),
        changes: Vec::new(),
    })
}

async fn carry_out(
    service: &Service,
    context: &WorkerContext,
    link: &Arc<CoordinatorLink>,
    store: &ProjectStore,
    project: &Project,
    order: Order,
    cancel: &CancellationToken,
) -> Result<Outcome, TeamError> {
    let transfer = &project.transfer;
    let fetch = async |tree: &Tree| {
        transfer
            .fetch_listing(store, &context.run.id, tree.snapshot)
            .await?;
        transfer
            .fetch_changes(store, &tree.changes, Sides::After)
            .await
    };
    match order {
        Order::Attempt(task) => {
            let start = task.start.as_ref();
            let start = start.ok_or(RemoteError::Refused("the job has no files".into()))?;
            let fetched = cancel.run_until_cancelled(async {
                fetch(&start.base).await?;
                transfer
                    .fetch_changes(store, &start.work, Sides::Both)
                    .await
            });
            let attempt = match fetched.await.transpose()? {
                Some(()) => worker::attempt(context, link.clone(), *task, cancel.clone()).await?,
                None => Attempt::interrupted(),
            };
            Ok(Outcome::Attempted(Box::new(attempt)))
        }

        Order::Check { tree, commands } => {
            let ready = cancel.run_until_cancelled(async {
                fetch(&tree).await?;
                if context.checks_at_once() > 1 {
                    return Ok::<_, TeamError>(None);
                }
                Ok(service.open_checks.acquire().await.ok())
            });
            let Some(_turn) = ready.await.transpose()? else {
                return Ok(Outcome::Checked(Default::default()));
            };
            let checked = worker::check(context, link.clone(), tree, commands, cancel.clone());
            Ok(Outcome::Checked(checked.await?))
        }
    }
}
