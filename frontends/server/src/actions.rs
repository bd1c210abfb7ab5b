//! What a POST can do. A live run is reached whichever process drives it.

use crate::{
    Server,
    http::{Request, bad_request, not_found, refusal},
};
use anyhow::Result;
use base64::{engine::general_purpose::STANDARD, read::DecoderReader};
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::PathBuf;
use troupe::{
    Delivered, Delivery, NewMessage, Resumed, Session, Team,
    approval::Answer,
    event::Choices,
    ids::{RunId, SessionId},
    knowledge::Addition,
    policy::ModeChoice,
    task::OrTrace,
    team::PlanOptions,
};
use troupe_terminal::output::note;
use troupe_views::knowledge::{describe_indexing, describe_left_out};
use warp::http::StatusCode;

/// The body that starts a session, or adds to one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Message {
    #[serde(alias = "prompt")]
    text: String,
    cwd: Option<PathBuf>,
    delivery: Option<Delivery>,
    /// Base64, or data URLs.
    #[serde(default)]
    images: Vec<String>,
    mode: Option<ModeChoice>,
    model: Option<String>,
    preset: Option<String>,
    bases: Option<Vec<String>>,
}

/// The body of the other actions, each of which reads one or two of these.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Fields {
    name: String,
    path: PathBuf,
    goal: Option<String>,
    review: bool,
    turn: Option<u32>,
}

impl Message {
    fn choices(&self) -> Choices {
        Choices {
            mode: self.mode,
            model: self.model.clone(),
            preset: self.preset.clone(),
            bases: self.bases.clone(),
            ..Choices::default()
        }
    }

    fn decode(&self) -> Result<NewMessage> {
        if self.text.trim().is_empty() {
            return Err(bad_request("the message is empty"));
        }
        let mut images = Vec::new();
        for data in &self.images {
            let encoded = data.rsplit(',').next().unwrap_or_default();
            let decoded = DecoderReader::new(encoded.as_bytes(), &STANDARD);
            images.push(troupe::load_image("an image", decoded)?);
        }
        let delivery = self.delivery.unwrap_or(Delivery::Steer);
        Ok(NewMessage::new(&self.text)
            .delivery(delivery)
            .images(images))
    }
}

impl Server {
    /// Carries out `POST /api/ACTION`, and gives the body of its answer.
    pub(crate) async fn act(&self, action: &[&str], request: &Request) -> Result<Value> {
        if self.shutdown.is_cancelled() {
            return Err(refusal(StatusCode::CONFLICT, "troupe is stopping"));
        }
        let automations = self.troupe.automations();
        let name = || request.json().map(|fields: Fields| fields.name);
        match action {
            ["sessions"] => return Ok(json!({ "id": self.start_session(request.json()?).await? })),
            ["sessions", id, "messages"] => {
                self.send(&self.session(id).await?, request.json()?).await?
            }
            ["sessions", id, "cancel"] => {
                // A run that has ended meanwhile needs no cancelling.
                let run = self.session(id).await?.run();
                self.troupe.cancel(&run).await.or_trace("cancelling a run");
            }
            ["sessions", id, "resume"] => self.resume(&self.session(id).await?.run()).await?,
            ["sessions", id, "fork"] => {
                let source = self.session(id).await?;
                let turn = request.json::<Fields>()?.turn;
                return Ok(json!({ "id": self.troupe.fork(&source, turn).await? }));
            }
            ["approvals", id] => self.answer_prompt(id, request.json()?).await?,
            ["teams"] => return Ok(json!({ "id": self.start_team(request.json()?).await? })),
            ["automations"] => {
                let project = self.project().await?;
                project.add_automation(request.json()?).await?;
            }
            ["automations", "pause"] => automations.set_paused(&name()?, true).await?,
            ["automations", "resume"] => automations.set_paused(&name()?, false).await?,
            ["automations", "remove"] => automations.remove(&name()?).await?,
            ["automations", "run"] => self.fire(name()?).await?,
            ["knowledge"] => return Ok(json!({ "message": self.index(request.json()?).await? })),
            ["knowledge", "remove"] => self.troupe.remove_knowledge_base(&name()?).await?,
            ["watch"] => self.set_watched(&name()?, true)?,
            ["watch", "remove"] => self.set_watched(&name()?, false)?,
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
        let choices = Choices {
            preset: None,
            ..message.choices()
        };
        let sent = self
            .troupe
            .send_or_open(session, message.decode()?, choices, &self.options);
        if let Delivered::Opened(session) = sent.await? {
            self.drive_session(session);
        }
        Ok(())
    }

    async fn resume(&self, id: &RunId) -> Result<()> {
        // A page offers Resume as soon as the turn ends, when its run may still be closing.
        self.troupe.wait_until_free(id).await;
        let resumed = self
            .troupe
            .resume(id, self.options.clone(), PlanOptions::default());
        match resumed.await? {
            Resumed::Session(session) => self.drive_session(session),
            Resumed::Team(team) => self.drive_team(*team),
        }
        Ok(())
    }

    async fn start_team(&self, fields: Fields) -> Result<RunId> {
        let project = self.project().await?;
        let file = project
            .read_team(&fields.path, fields.goal.as_deref())
            .await?;
        let plan = PlanOptions {
            review: fields.review,
            plan_only: false,
        };
        let team = project.start_team(file, plan).await?;
        let id = team.id().clone();
        self.drive_team(team);
        Ok(id)
    }

    /// Sees a session to its end, and then gives up its run, so that any process can take it next.
    fn drive_session(&self, session: Session) {
        let shutdown = self.shutdown.clone();
        self.drivers.spawn(async move {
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

    async fn answer_prompt(&self, id: &str, answer: Answer) -> Result<()> {
        let prompts = self.prompts().await?;
        let Some(prompt) = prompts.iter().find(|prompt| prompt.id.as_str() == id) else {
            return Err(not_found());
        };
        Ok(self.troupe.answer(prompt, answer).await?)
    }

    /// Fires an automation in the background, if its files can be read.
    async fn fire(&self, name: String) -> Result<()> {
        let automations = self.troupe.automations();
        automations.firings(&name).await?;
        let shutdown = self.shutdown.clone();
        self.drivers.spawn(async move {
            if let Err(error) = automations.fire_now(&name, &shutdown, note).await {
                note(&format!("Automation `{name}`: {error}"));
            }
        });
        Ok(())
    }

    /// Adds to a knowledge base, and says what was done.
    async fn index(&self, Fields { name, path, .. }: Fields) -> Result<String> {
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
