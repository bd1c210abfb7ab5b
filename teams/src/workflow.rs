//! A script's agents, as a team whose tasks come one by one.

use crate::{
    Options, Task, TaskStatus, TeamControl, drive::TeamRun, feedback, leader::TakeRequests,
};
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::{Mutex, Once};
use std::{collections::BTreeMap, sync::Arc};
use tokio::{sync::oneshot, task::JoinHandle};
use troupe_actors::{
    Run, Runtime,
    agents::{AgentEnding, AgentSource, AgentTask, Agents, Workflow},
};
use troupe_core::{
    event::{Event, Outcome, RunKind, SessionStart, TeamStart},
    ids::TaskId,
};
use troupe_task::OrTrace;

const TITLE: &str = "A script's agents";
const TASK_PREFIX: &str = "agent";

/// Lets the scripts of a run's root start agents.
pub fn agent_source(runtime: Runtime, run: Arc<Run>) -> Arc<dyn AgentSource> {
    Arc::new(Source { runtime, run })
}

struct Source {
    runtime: Runtime,
    run: Arc<Run>,
}

/// What a script and its team's leader share. It outlives a leader that crashes.
pub(crate) struct ScriptLink {
    pub workflow: Workflow,
    /// Charges the meter with what an earlier process spent. A leader that is rebuilt finds it charged.
    pub charged: Once,
    requests: Mutex<Requests>,
}

#[derive(Default)]
struct Requests {
    /// Those that have no answer yet, by their numbers.
    open: BTreeMap<usize, (AgentTask, oneshot::Sender<AgentEnding>)>,
    is_finished: bool,
    /// What every request gets once the team has stopped.
    stop: Option<AgentEnding>,
}

pub(crate) fn task_id(number: usize) -> TaskId {
    TaskId::new(format!("{TASK_PREFIX}{}", number + 1))
}

fn number_of(task: &TaskId) -> Option<usize> {
    let counted: usize = task.as_str().strip_prefix(TASK_PREFIX)?.parse().ok()?;
    counted.checked_sub(1)
}

impl ScriptLink {
    /// The open requests from this number on, and whether the script has ended.
    pub fn requests_from(&self, number: usize) -> (Vec<AgentTask>, bool) {
        let requests = self.requests.lock();
        let tasks = requests
            .open
            .range(number..)
            .map(|(_, (task, _))| task.clone());
        (tasks.collect(), requests.is_finished)
    }

    pub fn answer(&self, task: &TaskId, ending: AgentEnding) {
        let open = number_of(task).and_then(|number| self.requests.lock().open.remove(&number));
        if let Some((_, script)) = open {
            script.send(ending).ok();
        }
    }

    /// Answers for a task, if it has ended.
    pub fn answer_for(&self, task: &Task) {
        if let Some(end) = &task.end {
            let ending = AgentEnding::Ended {
                text: end.result.clone(),
                has_failed: task.status != TaskStatus::Succeeded,
                remark: (!end.ignored.is_empty())
                    .then(|| feedback::left_out(&end.ignored, false).trim().into()),
                usage: end.usage,
            };
            self.answer(&task.spec.id, ending);
        }
    }

    fn stop(&self, ending: AgentEnding) {
        let mut requests = self.requests.lock();
        for (_, script) in std::mem::take(&mut requests.open).into_values() {
            script.send(ending.clone()).ok();
        }
        requests.stop = Some(ending);
    }
}

fn paused(reason: String) -> AgentEnding {
    AgentEnding::Paused {
        outcome: Outcome::Stopped,
        limit: None,
        reason,
    }
}

impl Source {
    fn opening(&self, workflow: &Workflow) -> Vec<Event> {
        let settings = &self.run.environment().config.settings;
        let start = SessionStart {
            kind: RunKind::Team,
            title: TITLE.into(),
            cwd: self.run.cwd.clone(),
            parent: Some(workflow.parent.clone()),
            forked_from: None,
            preset: None,
        };
        let team = TeamStart {
            goal: TITLE.into(),
            max_parallel: settings.pool.agents.get(),
            attempts: 1,
            replans: 0,
            setup: None,
            check: None,
            budget: settings.budget,
            leader: None,
            members: BTreeMap::new(),
            planned: false,
            review: false,
            protect: None,
            reviewer: None,
            check_timeout_s: None,
            setup_is_guess: false,
            scripted: true,
            remote: false,
        };
        vec![
            Event::SessionStart(Box::new(start)),
            Event::TeamStart(Box::new(team)),
        ]
    }
}

impl AgentSource for Source {
    fn open(&self, workflow: Workflow) -> Box<dyn Agents> {
        let opening = self.opening(&workflow);
        let link = Arc::new(ScriptLink {
            workflow,
            charged: Once::new(),
            requests: Mutex::default(),
        });
        let control = Arc::new(TeamControl::default());
        let team = TeamRun::drive(
            self.runtime.clone(),
            self.run.clone(),
            control.clone(),
            opening,
            Options::default(),
            Some(link.clone()),
        );
        let script = link.clone();
        let driven = tokio::spawn(async move {
            script.stop(match team.await {
                Ok(report) if report.status == Outcome::Done => {
                    paused("its agents' team has ended".into())
                }
                Ok(report) => AgentEnding::Paused {
                    outcome: report.status,
                    limit: report.limit,
                    reason: report.reason,
                },
                Err(error) => paused(error.to_string()),
            });
        });
        Box::new(ScriptTeam {
            link,
            control,
            driven,
        })
    }
}

struct ScriptTeam {
    link: Arc<ScriptLink>,
    control: Arc<TeamControl>,
    driven: JoinHandle<()>,
}

impl ScriptTeam {
    /// A leader that has not started yet looks by itself.
    fn wake_leader(&self) {
        if let Some(leader) = self.control.leader() {
            leader.do_send(TakeRequests);
        }
    }

    async fn wait(self) {
        self.driven.await.or_trace("ending a script's team");
    }
}

impl Agents for ScriptTeam {
    fn run(&self, task: AgentTask) -> BoxFuture<'static, AgentEnding> {
        let (script, ending) = oneshot::channel();
        let mut requests = self.link.requests.lock();
        match requests.stop.clone() {
            Some(stop) => drop(script.send(stop)),
            None => drop(requests.open.insert(task.number, (task, script))),
        }
        drop(requests);
        self.wake_leader();
        let lost = |_| paused("its agents' team has crashed".into());
        ending
            .map(move |ending| ending.unwrap_or_else(lost))
            .boxed()
    }

    fn finish(self: Box<Self>) -> BoxFuture<'static, ()> {
        self.link.requests.lock().is_finished = true;
        self.wake_leader();
        self.wait().boxed()
    }

    fn pause(self: Box<Self>) -> BoxFuture<'static, ()> {
        self.control.cancel();
        self.wait().boxed()
    }
}
