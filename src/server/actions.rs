//! What a POST can do. A live run is reached through its socket, whichever process drives it.

use super::{Refusal, Request, Server, json, not_found};
use crate::{app, cli::output::note, firing::Typed, knowledge::Addition, usage};
use anyhow::Result;
use base64::{engine::general_purpose::STANDARD, read::DecoderReader};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{path::PathBuf, sync::Arc, time::Duration};
use tokio::task::JoinHandle;
use troupe_actors::{Audience, Run, RunError, SessionHandle, blocking, message_id};
use troupe_core::{
    approval::Answer,
    event::{Choices, RunKind},
    ids::{RunId, SessionId},
    ports::{Command, Response},
    session::{Delivery, Envelope, Input},
};
use troupe_teams::{Options, Report, TeamFile};
use warp::http::StatusCode;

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
    mode: Option<troupe_core::policy::ModeChoice>,
    model: Option<String>,
    preset: Option<String>,
    bases: Option<Vec<String>>,
}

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

    fn envelope(&self) -> Result<Envelope> {
        anyhow::ensure!(!self.text.trim().is_empty(), usage("the message is empty"));
        let image = |data: &String| {
            troupe_tools::load_image(
                "an image",
                DecoderReader::new(
                    data.rsplit(',').next().unwrap_or_default().as_bytes(),
                    &STANDARD,
                ),
            )
        };
        let images = self
            .images
            .iter()
            .map(image)
            .collect::<Result<_, _>>()
            .map_err(|error| usage(error.0))?;
        Ok(Envelope {
            images,
            ..Envelope::new(
                message_id(),
                self.text.as_str(),
                self.delivery.unwrap_or(Delivery::Steer),
            )
        })
    }
}

fn attended() -> Audience {
    Audience {
        observer: None,
        attended: true,
    }
}

fn conflict(reason: impl Into<String>) -> anyhow::Error {
    Refusal(StatusCode::CONFLICT, reason.into()).into()
}

impl Server {
    pub(super) async fn act(
        self: &Arc<Self>,
        action: &[&str],
        request: &Request,
    ) -> Result<warp::reply::Response> {
        let (app, book, done) = (&self.app, self.app.automations(), || json!({}));
        anyhow::ensure!(
            !self.shutdown.is_cancelled(),
            conflict("troupe is stopping")
        );
        let answer: Value = match action {
            ["sessions"] => json!({ "id": self.begin(request.json()?).await? }),
            ["sessions", id, "messages"] => self
                .message(self.session(id).await?, request.json()?)
                .await
                .map(|()| done())?,
            ["sessions", id, "cancel"] => app
                .store
                .command(&self.session(id).await?.run(), Command::Cancel)
                .await
                .map_or_else(done, |_| done()),
            ["sessions", id, "resume"] => self
                .resume(self.session(id).await?.run())
                .await
                .map(|()| done())?,
            ["sessions", id, "fork"] => {
                json!({ "id": app.fork(&self.session(id).await?, request.json::<Fields>()?.turn).await? })
            }
            ["approvals", id] => self.answer(id, request.json()?).await.map(|()| done())?,
            ["teams"] => json!({ "id": self.begin_team(request.json()?).await? }),
            ["automations"] => app
                .add_automation(
                    request.json::<Typed>()?,
                    self.cwd.clone(),
                    self.choices.clone(),
                )
                .await
                .map(|_| done())?,
            ["automations", verb @ ("pause" | "resume")] => {
                let (name, paused) = (request.json::<Fields>()?.name, *verb == "pause");
                blocking(move || Ok(book.set_paused(&name, paused)?))
                    .await
                    .map(|()| done())?
            }
            ["automations", "remove"] => {
                let name = request.json::<Fields>()?.name;
                blocking(move || Ok(book.remove(&name)?))
                    .await
                    .map(|()| done())?
            }
            ["automations", "run"] => {
                let (name, scheduler) = (
                    request.json::<Fields>()?.name,
                    app.scheduler(self.shutdown.clone()),
                );
                let name = blocking(move || Ok(book.firings(&name).map(|_| name)?)).await?;
                self.drivers
                    .spawn(async move { scheduler.fire_now(&name).await.is_ok() });
                done()
            }
            ["knowledge"] => {
                let (Fields { name, path, .. }, config) =
                    (request.json()?, app.config(&self.cwd, &self.choices).await?);
                let paths = path
                    .to_str()
                    .filter(|path| !path.is_empty())
                    .map(|path| app.dirs.expand(path, &self.cwd))
                    .into_iter()
                    .collect();
                let (summary, left_out) = app
                    .add_to_base(Addition {
                        name: &name,
                        paths,
                        model: None,
                        config: &config,
                        progress: &|_, _| {},
                    })
                    .await?;
                let lines = [vec![summary], left_out].concat();
                json!({ "message": lines.join("\n") })
            }
            ["knowledge", "remove"] => app
                .remove_base(&request.json::<Fields>()?.name)
                .map(|()| done())?,
            ["watch"] | ["watch", "remove"] => self
                .set_watched(&request.json::<Fields>()?.name, action.len() == 1)
                .map(|()| done())?,
            _ => return Err(not_found()),
        };
        json(&answer)
    }

    /// Sees a session to its end, and then gives up its run, so that any process can take it next.
    fn drive(&self, session: SessionHandle) {
        let shutdown = self.shutdown.clone();
        self.drivers.spawn(async move {
            if let Err(error) = app::finish(&session, &shutdown).await {
                note(&format!("Session {}: {error}", session.id()));
            }
        });
    }

    async fn launch(&self, session: SessionHandle, envelope: Envelope) -> Result<SessionId> {
        let (sent, id) = (
            session.feed(Input::Message(envelope)).await,
            session.id().clone(),
        );
        self.drive(session);
        Ok(sent.map(|()| id)?)
    }

    async fn begin(&self, message: Message) -> Result<SessionId> {
        let (envelope, cwd) = (
            message.envelope()?,
            self.cwd.join(message.cwd.clone().unwrap_or_default()),
        );
        let cwd = cwd
            .canonicalize()
            .ok()
            .filter(|cwd| cwd.is_dir())
            .ok_or_else(|| usage(format!("{} is not a folder", cwd.display())))?;
        self.launch(
            self.app
                .new_session(
                    &cwd,
                    &message.text,
                    message.choices().over(&self.choices),
                    attended(),
                )
                .await?,
            envelope,
        )
        .await
    }

    async fn message(&self, session: SessionId, message: Message) -> Result<()> {
        let (store, run, envelope) = (&self.app.store, session.run(), message.envelope()?);
        let choices = Choices {
            preset: None,
            ..message.choices()
        };
        let is_open = session.is_root()
            && store
                .info(&run)
                .is_some_and(|info| info.kind == RunKind::Session);
        self.app.check_bases(choices.bases.iter().flatten())?;
        // A run that is just ending refuses the message, and is free a moment later.
        for _ in 0..100 {
            if is_open && choices != Choices::default() {
                store
                    .command(&run, Command::Choose(Box::new(choices.clone())))
                    .await;
            }
            match store
                .command(
                    &run,
                    Command::Send {
                        session: session.clone(),
                        message: envelope.clone(),
                    },
                )
                .await
            {
                Some(Response::Refused(reason)) if !is_open => return Err(conflict(reason)),
                None if !is_open => return Err(conflict("it is not running")),
                None if !store.is_live(&run) => {
                    match self
                        .app
                        .open_session(&run, choices.clone().over(&self.choices), attended(), false)
                        .await
                    {
                        Err(_) if store.is_live(&run) => {}
                        opened => return self.launch(opened?, envelope).await.map(drop),
                    }
                }
                Some(Response::Done) => return Ok(()),
                _ => {}
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Err(conflict("the session takes no messages now"))
    }

    async fn resume(&self, id: RunId) -> Result<()> {
        // A page offers Resume as soon as the turn ends, when its run may still be closing.
        let closed = async {
            while self.app.store.is_live(&id) {
                tokio::time::sleep(std::time::Duration::from_millis(25)).await;
            }
        };
        tokio::time::timeout(std::time::Duration::from_secs(3), closed)
            .await
            .ok();
        if self
            .app
            .store
            .info(&id)
            .is_some_and(|info| info.kind == RunKind::Team)
        {
            let (run, records) = self
                .app
                .open_run(&id, &Choices::default(), attended())
                .await?;
            self.drive_team(run, async move |run| {
                troupe_teams::resume(&run, &records, Options::default()).await
            });
        } else {
            self.drive(
                self.app
                    .open_session(&id, self.choices.clone(), attended(), true)
                    .await?,
            );
        }
        Ok(())
    }

    fn drive_team<F>(
        &self,
        run: Arc<Run>,
        team: impl FnOnce(Arc<Run>) -> F,
    ) -> JoinHandle<Result<(), RunError>>
    where
        F: Future<Output = Result<Report, RunError>> + Send + 'static,
    {
        let (link, team) = (app::cancel_with(&run, &self.shutdown), team(run.clone()));
        self.drivers.spawn(async move {
            let ended = team.await;
            drop(link);
            ended
                .and(run.close().await)
                .inspect_err(|error| note(&format!("Team {}: {error}", run.id)))
        })
    }

    async fn begin_team(
        &self,
        Fields {
            path, goal, review, ..
        }: Fields,
    ) -> Result<RunId> {
        let config = self.app.config(&self.cwd, &self.choices).await?;
        let team: TeamFile = self.app.read_team(
            &self.cwd.join(path),
            goal.as_deref(),
            &config,
            &self.choices,
        )?;
        let (run, options) = (
            self.app
                .runtime
                .create_run(&self.cwd, config, attended())
                .await?,
            Options {
                choices: self.choices.clone(),
                review_plan: review,
                plan_only: false,
            },
        );
        let driver = self.drive_team(run.clone(), async move |run| {
            troupe_teams::start(&run, team, options).await
        });
        // Its page exists once its first events do.
        while self.app.store.info(&run.id).is_none() {
            if driver.is_finished() {
                return Ok(driver.await?.map(|()| run.id.clone())?);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(run.id.clone())
    }

    async fn answer(&self, id: &str, answer: Answer) -> Result<()> {
        let prompt = self
            .prompts()
            .await?
            .into_iter()
            .find(|prompt| prompt.id == id)
            .ok_or_else(not_found)?;
        match self
            .app
            .store
            .command(
                &prompt.session.run(),
                Command::Answer {
                    prompt: prompt.id,
                    answer,
                },
            )
            .await
        {
            Some(Response::Done) => Ok(()),
            _ => Err(conflict("it is no longer waiting")),
        }
    }
}
