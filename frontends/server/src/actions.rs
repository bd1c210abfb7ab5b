//! What a POST can do. A live run is reached whichever process drives it.

use crate::{
    Server,
    bodies::{AtTurn, FollowUp, Indexing, Message, Named, NewTeam, OfTask, Resumption, Withdrawal},
    http::{Request, bad_request, not_found, refusal},
    watch::WatchChange,
};
use anyhow::Result;
use serde_json::{Value, json};
use troupe::{
    Delivered, NewMessage, Resumed, Session, TaskAction, Team,
    event::Choices,
    ids::{RunId, SessionId},
    knowledge::Addition,
    task::OrTrace,
    team::PlanOptions,
};
use troupe_terminal::output::note;
use troupe_views::{
    changes::fork_note,
    knowledge::{describe_indexing, describe_left_out},
};
use warp::http::StatusCode;

impl Server {
    /// Carries out `POST /api/ACTION`, and gives the body of its answer.
    pub(crate) async fn act(&self, action: &[&str], request: &Request) -> Result<Value> {
        if self.shutdown.is_cancelled() {
            return Err(refusal(StatusCode::CONFLICT, "troupe is stopping"));
        }
        let automations = self.troupe.automations();
        let name = || request.json().map(|body: Named| body.name);
        match action {
            ["sessions"] => return Ok(json!({ "id": self.start_session(request.json()?).await? })),
            ["sessions", id, action] => {
                return self
                    .act_on_session(&self.session(id).await?, action, request)
                    .await;
            }
            ["approvals", id] => self.answer_prompt(id, request.json()?).await?,
            ["teams"] => return Ok(json!({ "id": self.start_team(request.json()?).await? })),
            ["automations"] => {
                let project = self.project().await?;
                project.add_automation(request.json()?).await?;
            }
            ["automations", "edit"] => self.edit_automation(request.json()?).await?,
            ["automations", "pause"] => automations.set_paused(&name()?, true).await?,
            ["automations", "resume"] => automations.set_paused(&name()?, false).await?,
            ["automations", "remove"] => automations.remove(&name()?).await?,
            ["automations", "run"] => self.fire(name()?).await?,
            ["knowledge"] => return Ok(json!({ "message": self.index(request.json()?).await? })),
            ["knowledge", "remove"] => self.troupe.remove_knowledge_base(&name()?).await?,
            ["watch"] => self.change_watch_list(&name()?, WatchChange::Add).await?,
            ["watch", "remove"] => {
                self.change_watch_list(&name()?, WatchChange::Remove)
                    .await?
            }
            ["watch", "on"] => {
                self.change_watch_list(&name()?, WatchChange::TurnOn)
                    .await?
            }
            ["watch", "off"] => {
                self.change_watch_list(&name()?, WatchChange::TurnOff)
                    .await?
            }
            ["watch", "refresh"] => self.watch_list.forget(),
            ["settings"] => {
                return Ok(json!({ "message": self.save_settings(request.json()?).await? }));
            }
            ["presets"] => {
                return Ok(json!({ "message": self.save_preset(request.json()?).await? }));
            }
            ["presets", "remove"] => self.remove_preset(name()?).await?,
            ["rules", "remove"] => self.remove_rule(name()?).await?,
            _ => return Err(not_found()),
        }
        Ok(json!({}))
    }

    async fn act_on_session(
        &self,
        session: &SessionId,
        action: &str,
        request: &Request,
    ) -> Result<Value> {
        let said = |message: String| Ok(json!({ "message": message }));
        let run = &session.run();
        // These are done to a whole run, which a child's id must not stand for.
        let whole_run = || self.troupe.resolve_run(session.as_str());
        match action {
            "messages" => self.send(session, request.json()?).await?,
            "withdraw" => {
                let Withdrawal { id } = request.json::<Withdrawal>()?;
                self.troupe.withdraw(session, &id).await?;
            }
            // A run that has ended meanwhile needs no cancelling.
            "cancel" => drop(self.troupe.cancel(run).await.or_trace("cancelling a run")),
            "resume" => self.resume(run, request.json()?).await?,
            "fork" => {
                let AtTurn { turn } = request.json::<AtTurn>()?;
                let forked = self.troupe.fork(session, turn).await?;
                return Ok(match fork_note(&forked) {
                    Some(message) => json!({ "id": forked.id, "message": message }),
                    None => json!({ "id": forked.id }),
                });
            }
            "rewind" => {
                let AtTurn { turn } = request.json::<AtTurn>()?;
                let (id, message) = self.rewind(&whole_run().await?, turn).await?;
                return Ok(json!({ "id": id, "message": message }));
            }
            "undo" => return said(self.undo(&whole_run().await?, request.json()?).await?),
            "apply" => {
                let OfTask { task } = request.json::<OfTask>()?;
                let run = whole_run().await?;
                return said(self.move_task(&run, &task, TaskAction::Apply).await?);
            }
            "branch" => {
                let Named { name } = request.json::<Named>()?;
                return said(self.branch(&whole_run().await?, name.trim()).await?);
            }
            "comments" => return said(self.comment(session, request.json()?).await?.into()),
            "follow-up" => {
                let FollowUp { text, review } = request.json::<FollowUp>()?;
                self.follow_up(&whole_run().await?, &text, review).await?;
            }
            _ => return Err(not_found()),
        }
        Ok(json!({}))
    }

    async fn start_session(&self, message: Message) -> Result<SessionId> {
        let first = message.decode()?;
        let cwd = self.cwd.join(message.cwd.clone().unwrap_or_default());
        let mut options = self.options.clone();
        options.choices = message.choices().over(&options.choices);
        let project = self.troupe.project(cwd, options).await?;
        let session = project.start_session(&message.text).await?;
        session.send(first).await?;
        let id = session.id().clone();
        self.drive_session(session);
        Ok(id)
    }

    async fn send(&self, session: &SessionId, message: Message) -> Result<()> {
        if message.cwd.is_some() || message.preset.is_some() {
            return Err(bad_request("`cwd` and `preset` are only for a new session"));
        }
        self.check_model(session, &message.model).await?;
        self.deliver(session, message.decode()?, message.choices())
            .await
    }

    /// Refuses a model that is not set up now, and not when its message comes to be read.
    async fn check_model(&self, session: &SessionId, model: &Option<String>) -> Result<()> {
        if model.is_some() {
            let records = self.troupe.records(session).await?;
            let project = self.project_of_session(&records).await?;
            project.config().model(model.as_deref())?;
        }
        Ok(())
    }

    pub(super) async fn deliver(
        &self,
        session: &SessionId,
        message: NewMessage,
        choices: Choices,
    ) -> Result<()> {
        let sent = self
            .troupe
            .send_or_open(session, message, choices, &self.options);
        if let Delivered::Opened(session) = sent.await? {
            self.drive_session(session);
        }
        Ok(())
    }

    async fn resume(&self, id: &RunId, fields: Resumption) -> Result<()> {
        self.check_model(&id.root(), &fields.model).await?;
        let chosen = Choices {
            mode: fields.mode,
            model: fields.model,
            bases: fields.bases,
            ..Choices::default()
        };
        let mut options = self.options.clone();
        options.choices = chosen.over(&options.choices);
        // A page offers Resume as soon as the turn ends, when its run may still be closing.
        self.troupe.wait_until_free(id).await;
        let resumed = self.troupe.resume(id, options, PlanOptions::default());
        match resumed.await? {
            Resumed::Session(session) => self.drive_session(session),
            Resumed::Team(team) => self.drive_team(*team),
        }
        Ok(())
    }

    async fn start_team(&self, fields: NewTeam) -> Result<RunId> {
        let project = self.project().await?;
        let goal = fields.goal.as_deref();
        let file = if fields.path.as_os_str().is_empty() {
            project
                .built_in_team(goal.unwrap_or_default(), fields.check)
                .await?
        } else if fields.check.is_some() {
            return Err(bad_request(
                "a team file has its own check; give the one or the other",
            ));
        } else {
            project.read_team(&fields.path, goal).await?
        };
        let plan = PlanOptions {
            review: fields.review,
            plan_only: false,
        };
        let team = project.start_team(file, plan).await?;
        let id = team.id().clone();
        self.drive_team(team);
        Ok(id)
    }

    pub(super) async fn follow_up(&self, run: &RunId, text: &str, review: bool) -> Result<()> {
        let plan = PlanOptions {
            review,
            plan_only: false,
        };
        self.troupe.wait_until_free(run).await;
        let team = self.troupe.follow_up(run, text, self.options.clone(), plan);
        self.drive_team(team.await?);
        Ok(())
    }

    /// Sees a session to its end, and then gives up its run, so that any process can take it next.
    fn drive_session(&self, session: Session) {
        let shutdown = self.shutdown.clone();
        self.drivers.spawn(async move {
            if let Some(logged) = shutdown.run_until_cancelled(session.log_fault()).await {
                logged.or_trace("logging why a turn did not begin");
            }
            if let Err(error) = session.close_or_cancel(&shutdown).await {
                note(&format!("Session {}: {error}", session.id()));
            }
        });
    }

    fn drive_team(&self, team: Team) {
        let shutdown = self.shutdown.clone();
        self.drivers.spawn(async move {
            let id = team.id().clone();
            if let Err(error) = team.wait_or_cancel(&shutdown).await {
                note(&format!("Team {id}: {error}"));
            }
        });
    }

    /// Adds to a knowledge base, and says what was done.
    async fn index(&self, Indexing { name, path }: Indexing) -> Result<String> {
        let mut paths = Vec::new();
        if !path.as_os_str().is_empty() {
            let typed = path.to_string_lossy();
            paths.push(self.troupe.dirs().expand(&typed, &self.cwd));
        }
        let addition = Addition {
            base: &name,
            paths,
            model: None,
            progress: &|_, _| {},
        };
        let project = self.project().await?;
        let report = project.add_to_knowledge_base(addition).await?;
        let mut lines = vec![describe_indexing(&name, &report)];
        lines.extend(describe_left_out(&report));
        Ok(lines.join("\n"))
    }
}
