//! Slash commands, and the completion of those and of `@file`.

use crate::{Message, Ui, view};
use anyhow::Result;
use ratatui::style::Style;
use troupe::{config::document::suggestion, event::Choices, policy::ModeChoice, task::OrTrace};
use troupe_terminal::usage;
use troupe_views::{
    changes::{describe_undo_in_full, fork_note},
    explain, fit, table,
    trace::Trace,
};

const COMMANDS: &[(&str, &str)] = &[
    ("/model", "NAME: the model, from the next turn"),
    ("/mode", "NAME: the mode, from the next turn"),
    ("/preset", "NAME: start a session with this preset"),
    ("/knowledge", "NAME…, or none: the knowledge bases to use"),
    (
        "/skills",
        "list the skills, commands and scripts; /NAME uses one",
    ),
    (
        "/plan",
        "TEXT: look, show a plan, and go on once you accept it",
    ),
    ("/sessions", "list recent sessions, or open one by ID"),
    ("/new", "start a new session"),
    (
        "/fork",
        "go on in a copy of the session, its first N turns, or session ID",
    ),
    (
        "/diff",
        "what the last turn or team changed, or turn N, or TASK",
    ),
    (
        "/undo",
        "take back the last turn's or team's changes, or N's, or TASK's",
    ),
    (
        "/rewind",
        "N: undo every turn after N, and go on from there in a fork",
    ),
    ("/compact", "summarise the history before the next request"),
    ("/explain", "where the last requests' tokens came from"),
    ("/team", "GOAL, or FILE [GOAL]: run a team"),
    ("/help", "these commands, and the keys"),
    ("/quit", "leave"),
];
const KEYS: &str =
    "Enter sends, or steers a running turn. Tab completes, or queues. Esc interrupts.
Alt+Enter or Ctrl+J makes a new line. Up and Down recall prompts; Alt+Up takes back a waiting one.
Shift+Tab takes the suggested mode, or the next. @path attaches a file. Ctrl+D leaves.
!command runs your own command, outside the sandbox, and tells the model what it printed.";
const MOST_FILES: usize = 50_000;
pub const SHOWN_COMPLETIONS: usize = 6;
const LISTED_SESSIONS: usize = 15;
const EXPLAINED_REQUESTS: usize = 3;

/// A word that could finish the one at the cursor.
pub struct Completion {
    pub word: String,
    pub about: &'static str,
}

impl From<String> for Completion {
    fn from(word: String) -> Self {
        Self { word, about: "" }
    }
}

/// Whether this line starts with one of the UI's own commands.
pub fn is_command(line: &str) -> bool {
    let word = line.split_whitespace().next();
    word == Some("/exit") || COMMANDS.iter().any(|(name, _)| word == Some(name))
}

/// The number of a turn, if one is given.
pub fn parse_turn(argument: &str) -> Result<Option<u32>> {
    if argument.is_empty() {
        return Ok(None);
    }
    match argument.parse() {
        Ok(turn) => Ok(Some(turn)),
        Err(_) => Err(usage(format!("`{argument}` is not a turn's number"))),
    }
}

impl Ui {
    /// The first few words that could finish the one at the cursor.
    pub(crate) fn completions(&mut self) -> Vec<Completion> {
        let word = self.editor.word();
        let text = self.editor.text();
        if let Some(part) = word.strip_prefix('@') {
            let paths = self.files.matching(part).iter();
            return paths.map(|path| format!("@{path}").into()).collect();
        }
        let mut completions: Vec<Completion> = match text.split_once(' ') {
            Some((command, _)) => self
                .arguments_of(command)
                .into_iter()
                .map(Into::into)
                .collect(),
            None if text.starts_with('/') => {
                let command = |(name, about): &(&str, &'static str)| Completion {
                    word: (*name).into(),
                    about,
                };
                COMMANDS.iter().map(command).collect()
            }
            None => Vec::new(),
        };
        let is_typed_already = |name: &str| text.split(' ').rev().skip(1).any(|done| done == name);
        completions.retain(|each| each.word.starts_with(word) && !is_typed_already(&each.word));
        completions.sort_by_key(|each| each.word != word);
        completions.truncate(SHOWN_COMPLETIONS);
        completions
    }

    fn arguments_of(&self, command: &str) -> Vec<String> {
        let config = self.project.config();
        match command {
            "/mode" => ModeChoice::ALL.iter().map(ToString::to_string).collect(),
            "/model" => config.known_models(),
            "/preset" => config.settings.presets.keys().cloned().collect(),
            "/knowledge" => self.bases.clone().unwrap_or_default(),
            _ => Vec::new(),
        }
    }

    /// Has the project's files listed in the background, for completion.
    pub(crate) fn load_file_names(&self) {
        let project = self.project.clone();
        let messages = self.messages.clone();
        tokio::spawn(async move {
            if let Some(files) = project
                .list_files(MOST_FILES)
                .await
                .or_trace("listing files")
            {
                messages.send(Message::Files(files)).await.ok();
            }
        });
    }

    /// Lists the knowledge bases for completion, once each time that `/knowledge` is typed.
    pub(crate) async fn load_base_names(&mut self) {
        if !self.editor.text().starts_with("/knowledge ") {
            self.bases = None;
        } else if self.bases.is_none() {
            let names = self.base_names().await.or_trace("listing knowledge bases");
            self.bases = Some(names.unwrap_or_default());
        }
    }

    async fn base_names(&self) -> Result<Vec<String>> {
        let bases = self.troupe.knowledge_bases().await?.bases;
        Ok(bases.into_iter().map(|base| base.name).collect())
    }

    /// Runs the text if it is a command, and says whether it was. A skill's name or a path is a prompt.
    pub(crate) async fn try_slash_command(&mut self, typed: &str) -> Result<bool> {
        let (command, argument) = match typed.trim().split_once(char::is_whitespace) {
            Some((command, rest)) => (command, rest.trim()),
            None => (typed.trim(), ""),
        };
        match command {
            "/model" => self.choose_model(argument).await?,
            "/mode" => self.choose_mode(argument).await?,
            "/preset" => self.start_with_preset(argument).await?,
            "/knowledge" => self.choose_bases(argument).await?,
            "/skills" => self.list_skills().await?,
            "/sessions" if argument.is_empty() => self.list_sessions().await?,
            "/sessions" => self.switch(argument).await?,
            "/new" => {
                self.leave_session().await?;
                self.say("── A new session");
            }
            "/fork" => self.fork(argument).await?,
            "/diff" => self.show_diff(argument).await?,
            "/undo" => self.undo(argument).await?,
            "/rewind" => self.rewind(parse_turn(argument)?).await?,
            "/compact" => {
                self.idle_session().await?.compact().await?;
                self.say("The history is summarised before the next request.");
            }
            "/explain" => self.explain().await?,
            "/team" => self.run_team(argument).await?,
            "/plan" if argument.is_empty() => {
                return Err(usage("Say what to plan, as in: /plan add CSV export"));
            }
            "/plan" => self.plan(argument).await?,
            "/help" => self.show_help(),
            "/quit" | "/exit" => self.leaving = true,
            _ => {
                if self.is_prompt(command).await? {
                    return Ok(false);
                }
                self.editor.insert(typed);
                let advice = suggestion(command, COMMANDS.iter().map(|(name, _)| *name));
                return Err(usage(format!("There is no command {command}; {advice}")));
            }
        }
        Ok(true)
    }

    /// Whether text that starts with this word is for the model.
    async fn is_prompt(&self, word: &str) -> Result<bool> {
        let Some(name) = word.strip_prefix('/') else {
            return Ok(true);
        };
        if name.contains('/') {
            return Ok(true);
        }
        Ok(self.project.has_slash_command(name).await?)
    }

    fn show_help(&mut self) {
        let rows: Vec<Vec<String>> = COMMANDS
            .iter()
            .map(|(name, about)| vec![(*name).into(), (*about).into()])
            .collect();
        self.say(&format!("{}{KEYS}", table(&rows)));
    }

    async fn choose_mode(&mut self, name: &str) -> Result<()> {
        let mode = Some(name.parse().map_err(usage)?);
        self.choose(Choices {
            mode,
            ..Choices::default()
        })
        .await
    }

    async fn choose_model(&mut self, name: &str) -> Result<()> {
        if name.is_empty() {
            let known = self.project.config().known_models();
            self.say(&format!("Name one, such as: {}", known.join(", ")));
            return Ok(());
        }
        self.choose(Choices {
            model: Some(name.into()),
            ..Choices::default()
        })
        .await
    }

    async fn choose_bases(&mut self, names: &str) -> Result<()> {
        if names.is_empty() {
            let known = self.base_names().await?.join(", ");
            let in_use = self
                .choices()
                .bases
                .as_deref()
                .unwrap_or_default()
                .join(", ");
            self.say(&format!("There are: {known}. In use: {in_use}."));
            return Ok(());
        }
        let names = names.split_whitespace().filter(|name| *name != "none");
        self.choose(Choices {
            bases: Some(names.map(Into::into).collect()),
            ..Choices::default()
        })
        .await
    }

    async fn start_with_preset(&mut self, name: &str) -> Result<()> {
        let choices = Choices {
            preset: Some(name.into()),
            mode: None,
            ..self.choices().clone()
        };
        let project = self.project.with_choices(choices).await?;
        let mode = project.mode(None)?;
        self.leave_session().await?;
        self.project = project;
        self.mode = mode;
        self.say(&format!("── A new session, with the preset {name}"));
        Ok(())
    }

    async fn list_skills(&mut self) -> Result<()> {
        let skills = self.project.skills().await?;
        let scripts = self.project.scripts().await?;
        if skills.is_empty() && scripts.is_empty() {
            self.say("There are none. A skill is a folder with a SKILL.md, in .agents/skills.");
            return Ok(());
        }
        let rows = skills.into_iter().map(|skill| {
            vec![
                format!("/{}", skill.name),
                troupe::text::one_line(&skill.description, 200),
            ]
        });
        let scripts = scripts
            .iter()
            .map(|name| vec![format!("/{name}"), "A script".into()]);
        self.say(&table(&rows.chain(scripts).collect::<Vec<_>>()));
        Ok(())
    }

    async fn list_sessions(&mut self) -> Result<()> {
        let runs = self.troupe.runs().await?.into_iter().take(LISTED_SESSIONS);
        let rows = runs.map(|run| {
            vec![
                run.id.to_string(),
                run.status.to_string(),
                fit(&run.title, 50),
            ]
        });
        self.say(&table(&rows.collect::<Vec<_>>()));
        Ok(())
    }

    async fn explain(&mut self) -> Result<()> {
        let session = self.idle_session().await?;
        let mut trace = Trace::of(&self.troupe.records(session.id()).await?);
        let earlier = trace.requests.len().saturating_sub(EXPLAINED_REQUESTS);
        trace.requests.drain(..earlier);
        self.screen
            .print(view::plain(&explain::render(&trace, false), Style::new()));
        Ok(())
    }

    /// `argument` is a turn of the open session, or another session. That one need not open, so it may be damaged.
    async fn fork(&mut self, argument: &str) -> Result<()> {
        let forked = if let Ok(turn) = parse_turn(argument) {
            self.idle_session().await?.fork(turn).await?
        } else {
            let source = self.troupe.resolve(argument).await?;
            self.troupe.fork(&source, None).await?
        };
        self.switch(forked.id.as_str()).await?;
        if let Some(line) = fork_note(&forked) {
            self.warn(&line);
        }
        Ok(())
    }

    async fn rewind(&mut self, keep: Option<u32>) -> Result<()> {
        let rewound = self.idle_session().await?.rewind(keep).await?;
        for report in &rewound.undone {
            if !report.undo.files.is_empty() || !report.skipped.is_empty() {
                self.say(&describe_undo_in_full(report));
            }
        }
        if let Some(error) = rewound.failure {
            return Err(error.into());
        }
        self.switch(rewound.fork.as_str()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exit_is_a_command_though_help_does_not_list_it() {
        assert!(is_command("/exit"));
    }
}
