//! A team of agents: how its file is checked, how it is started, and how it ends.

pub use troupe_teams::{
    Board, CheckOutcome, LEADER, Report, ReviewReport, Task, TaskReport, TaskStatus, TeamError,
    TeamFile,
};

use crate::{
    driver::DrivenRun,
    error::{Error, Result},
    message::NewMessage,
    options::Options,
    project::Project,
    prompts::Prompts,
    troupe::Troupe,
};
use parking_lot::Mutex;
use std::{path::Path, pin::pin, sync::Arc};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use troupe_actors::{EventStream, ids::run_id, secrets_for};
use troupe_core::{
    event::{Changes, Choices, Event, Record},
    ids::{RunId, SessionId},
};
use troupe_task::{OrTrace, TaskError, blocking};
use troupe_teams::TeamControl;

/// What is done with a team's plan.
#[derive(Clone, Copy, Debug, Default)]
pub struct PlanOptions {
    /// Each plan waits for a person, as one of the run's [`Prompts`].
    pub review: bool,
    /// The team stops once it has a plan. Resuming it runs that.
    pub plan_only: bool,
}

/// How a team's run ended or stopped.
#[derive(Clone, Debug)]
pub struct TeamOutcome {
    pub report: Report,
    /// What has landed in the person's files, since the last follow-up if there was one.
    pub changes: Changes,
}

/// A team at work in this process. Dropping it winds the team down; it can be resumed.
pub struct Team {
    driven: DrivenRun,
    control: CancelOnDrop,
    task: JoinHandle<Result<TeamOutcome>>,
    board_at_start: Board,
    /// Subscribed before the team began, so that its first reader need not read the whole plan back.
    first_events: Mutex<Option<EventStream>>,
}

struct CancelOnDrop(Arc<TeamControl>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Project {
    /// Reads a team file, and refuses it for any fault of its own that would stop the team from starting:
    /// in its graph, its commands, or a preset, model or knowledge base that it names. `goal` replaces the file's.
    pub async fn read_team(&self, file: impl AsRef<Path>, goal: Option<&str>) -> Result<TeamFile> {
        let team = self.parse_team(file.as_ref(), goal).await?;
        self.check_team_file(&team).await?;
        Ok(team)
    }

    /// The same, for a team whose tasks and checks go to workers on other machines. The models and knowledge
    /// bases that its members name are those of the workers.
    pub async fn read_remote_team(
        &self,
        file: impl AsRef<Path>,
        goal: Option<&str>,
    ) -> Result<TeamFile> {
        let mut team = self.parse_team(file.as_ref(), goal).await?;
        team.team.remote = true;
        self.check_team_file(&team).await?;
        Ok(team)
    }

    /// The team that needs no file, with this check or else the project's own.
    pub async fn built_in_team(&self, goal: &str, check: Option<String>) -> Result<TeamFile> {
        let mut commands = self.troupe.suggested_commands(&self.cwd).await?;
        commands.check = check.or(commands.check);
        Ok(TeamFile::built_in(goal, commands, &self.config)?)
    }

    /// Fails unless the settings here serve the team too, which needs a model for each role that names none.
    pub fn check_settings_for(&self, team: &TeamFile) -> Result<()> {
        self.check_sandbox()?;
        for own in own_choices(team) {
            self.check_model(&own.over(&self.options.choices))?;
        }
        // A worker has its own models, but takes a member's preset from here.
        for role in team.team.members.values() {
            if let Some(name) = &role.preset {
                self.config.preset(name)?;
            }
        }
        Ok(())
    }

    /// Starts a team here. Returns once its first events are stored.
    pub async fn start_team(&self, team: TeamFile, plan: PlanOptions) -> Result<Team> {
        self.start_team_as(run_id(), team, plan).await
    }

    pub(crate) async fn start_team_as(
        &self,
        id: RunId,
        team: TeamFile,
        plan: PlanOptions,
    ) -> Result<Team> {
        self.check_team_file(&team).await?;
        self.check_settings_for(&team)?;
        let driven = DrivenRun::create(self, id).await?;
        let options = team_options(self.options.choices.clone(), plan);
        let opening = troupe_teams::opening_events(&driven.run, team, &options);
        let mut events = driven.run.events();
        let team = Team::drive(driven, Board::default(), opening, options);
        if events.next().await.is_some() {
            return Ok(team);
        }
        // The run was closed with nothing in it, and its task has the reason.
        team.wait().await?;
        Err(TeamError::NoTeam.into())
    }

    /// Reads a team file, and checks only its form and its graph.
    pub(crate) async fn parse_team(&self, file: &Path, goal: Option<&str>) -> Result<TeamFile> {
        // A relative path stays as it was typed in errors, where that names the same file.
        let is_here = std::env::current_dir().is_ok_and(|here| here == self.cwd);
        let file = if is_here {
            file.into()
        } else {
            self.cwd.join(file)
        };
        let goal = goal.map(str::to_owned);
        let config = self.config.clone();
        Ok(blocking(move || TeamFile::read(&file, goal.as_deref(), &config)).await??)
    }

    async fn check_team_file(&self, team: &TeamFile) -> Result<()> {
        for own in own_choices(team) {
            if self.model_name(&own)?.is_some() {
                self.check_model(&own.clone().over(&self.options.choices))?;
            }
            self.troupe.check_bases(&own).await?;
        }
        self.troupe.check_bases(&self.options.choices).await?;
        let secrets = secrets_for(&self.config, &self.cwd);
        let masker = blocking(move || secrets.nearby()).await?;
        Ok(team.check_commands(&masker)?)
    }
}

/// What each member that works on this machine, and the leader, chooses for itself.
fn own_choices(file: &TeamFile) -> Vec<Choices> {
    let team = &file.team;
    let reviews = |name: &str| {
        team.reviewer.as_deref() == Some(name)
            || file
                .tasks
                .iter()
                .any(|task| team.reviewer_of(task) == Some(name))
    };
    let members = team
        .members
        .iter()
        .filter(|(name, _)| !team.remote || reviews(name));
    let roles = members.map(|(_, role)| role).chain(&team.leader);
    let mut choices = Vec::new();
    for role in roles {
        let others = role.other_models.iter().cloned().map(Some);
        for model in others.chain([role.model.clone()]) {
            choices.push(Choices {
                model,
                preset: role.preset.clone(),
                bases: Some(role.knowledge.clone()),
                ..Choices::default()
            });
        }
    }
    choices
}

impl Troupe {
    /// Asks a finished team's leader for more, or for a change to the plan that a team has stopped with.
    pub async fn follow_up(
        &self,
        id: &RunId,
        request: &str,
        options: impl Into<Options>,
        plan: PlanOptions,
    ) -> Result<Team> {
        let options = options.into();
        self.check_bases(&options.choices).await?;
        let (driven, records) = DrivenRun::open(self, id, &options).await?;
        let board = Board::of(&records);
        let opening = async {
            let masker = self.masker(&driven.run.cwd).await?;
            Ok(troupe_teams::request_events(
                &board,
                masker.mask(request).into(),
            )?)
        };
        match opening.await {
            Ok(opening) => Ok(Team::drive(
                driven,
                board,
                opening,
                team_options(options.choices, plan),
            )),
            Err(error) => {
                driven.close().await.or_trace("giving up a run");
                Err(error)
            }
        }
    }
}

fn team_options(choices: Choices, plan: PlanOptions) -> troupe_teams::Options {
    troupe_teams::Options {
        choices,
        review_plan: plan.review,
        plan_only: plan.plan_only,
    }
}

impl Team {
    /// Carries a stored team on from its root's events. A finished one only gives its report.
    pub(crate) fn resume(
        driven: DrivenRun,
        records: &[Record],
        choices: Choices,
        plan: PlanOptions,
    ) -> Self {
        let options = team_options(choices, plan);
        Self::drive(driven, Board::of(records), Vec::new(), options)
    }

    fn drive(
        driven: DrivenRun,
        board_at_start: Board,
        opening: Vec<Event>,
        options: troupe_teams::Options,
    ) -> Self {
        let control = Arc::new(TeamControl::default());
        driven.listen(Some(control.clone()));
        let first_events = Mutex::new(Some(driven.run.events()));
        let to_end = run_to_end(driven.clone(), control.clone(), opening, options);
        Self {
            task: driven.troupe.0.tokio.spawn(to_end),
            driven,
            control: CancelOnDrop(control),
            board_at_start,
            first_events,
        }
    }

    pub fn id(&self) -> &RunId {
        &self.driven.run.id
    }

    /// The folder that it works in.
    pub fn cwd(&self) -> &Path {
        &self.driven.run.cwd
    }

    /// The events of the team and of all its sessions, from when it was started or resumed, whenever
    /// this is called.
    pub fn events(&self) -> EventStream {
        let first = self.first_events.lock().take();
        first.unwrap_or_else(|| self.driven.run.events())
    }

    /// Its tasks as they stood before the first of [`Self::events`], which [`Board::apply`] takes.
    pub fn board_at_start(&self) -> &Board {
        &self.board_at_start
    }

    /// What its members, or its plan, wait to hear from a person.
    pub fn prompts(&self) -> Prompts {
        Prompts::of(&self.driven.troupe, self.id())
    }

    /// Sends a message to a task's session, or with the team's own id to its leader.
    pub async fn send(&self, to: &SessionId, message: impl Into<NewMessage>) -> Result<()> {
        let delivered = self.control.0.deliver(to.clone(), message.into().0).await;
        delivered.map_err(Error::Refused)
    }

    /// Winds the team down. It can be resumed.
    pub fn cancel(&self) {
        self.control.0.cancel();
    }

    /// Waits until the team has ended or stopped, and has given up its run.
    pub async fn wait(self) -> Result<TeamOutcome> {
        self.wait_or_cancel(&CancellationToken::new()).await
    }

    /// The same, and winds the team down if `cancel` fires first.
    pub async fn wait_or_cancel(self, cancel: &CancellationToken) -> Result<TeamOutcome> {
        let mut task = pin!(self.task);
        let ended = match cancel.run_until_cancelled(&mut task).await {
            Some(ended) => ended,
            None => {
                self.control.0.cancel();
                task.await
            }
        };
        ended.map_err(TaskError::from)?
    }
}

async fn run_to_end(
    driven: DrivenRun,
    control: Arc<TeamControl>,
    opening: Vec<Event>,
    options: troupe_teams::Options,
) -> Result<TeamOutcome> {
    let run = &driven.run;
    let worked = async {
        let runtime = driven.troupe.runtime().clone();
        let report = troupe_teams::drive(runtime, run.clone(), control, opening, options).await?;
        let records = run.log.read(&run.id.root(), 0).await?;
        let mut history = run.history(&records);
        let changes = history
            .turns
            .remove(&history.team_turn())
            .unwrap_or_default();
        Ok::<_, Error>(TeamOutcome { report, changes })
    };
    let worked = worked.await;
    let closed = driven.close().await;
    let outcome = worked?;
    closed?;
    Ok(outcome)
}
