//! Reads and checks a team file.

use crate::{
    TeamError,
    graph::{self, Earlier, MAX_TASKS, PlanFault},
};
use serde::Deserialize;
use std::{
    collections::BTreeMap,
    num::{NonZeroU32, NonZeroUsize},
    path::Path,
};
use troupe_config::{Config, ConfigError, document::Document};
use troupe_core::{
    event::{Budget, Role, TaskSpec, TeamStart},
    policy::Mode,
    secrets::Masker,
};
use troupe_tools::environment::ProjectCommands;
use troupe_workspace::Protection;

const MAX_PARALLEL: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenTeam {
    goal: Option<String>,
    max_parallel: Option<NonZeroUsize>,
    attempts: Option<NonZeroU32>,
    replans: Option<u32>,
    setup: Option<String>,
    check: Option<String>,
    check_timeout_s: Option<NonZeroU32>,
    review: Option<String>,
    protect: Option<Vec<String>>,
    budget: Option<Budget>,
    leader: Option<WrittenRole>,
    #[serde(default)]
    members: BTreeMap<String, WrittenRole>,
    #[serde(default)]
    tasks: Vec<TaskSpec>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct WrittenRole {
    instructions: String,
    mode: Option<Mode>,
    #[serde(alias = "models")]
    model: Option<Models>,
    preset: Option<String>,
    max_steps: Option<u32>,
    knowledge: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a model's name, or a list of them")]
enum Models {
    One(String),
    Several(Vec<String>),
}

impl From<WrittenRole> for Role {
    fn from(written: WrittenRole) -> Self {
        let models = match written.model {
            Some(Models::One(name)) => vec![name],
            Some(Models::Several(names)) => names,
            None => Vec::new(),
        };
        let mut models = models.into_iter();
        Self {
            instructions: written.instructions,
            mode: written.mode,
            model: models.next(),
            other_models: models.collect(),
            preset: written.preset,
            max_steps: written.max_steps,
            knowledge: written.knowledge,
        }
    }
}

fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty())
}

impl WrittenTeam {
    /// The members that its tasks and reviews name.
    fn named_members(&self) -> Vec<String> {
        let of_tasks = self
            .tasks
            .iter()
            .flat_map(|task| [&task.member].into_iter().chain(&task.review));
        of_tasks.chain(&self.review).cloned().collect()
    }

    /// Makes a member of each agent in `.claude/agents` that is wanted, unless it has one of that name.
    fn add_agents(&mut self, config: &Config, is_wanted: impl Fn(&str) -> bool) {
        for (name, description) in config.agents.iter().filter(|(name, _)| is_wanted(name)) {
            self.members
                .entry(name.clone())
                .or_insert_with(|| WrittenRole {
                    instructions: description.clone(),
                    preset: Some(name.clone()),
                    ..WrittenRole::default()
                });
        }
    }

    /// The team with its defaults, and its tasks. Nothing is checked.
    fn into_file(self, goal: String, config: &Config) -> TeamFile {
        let planned = self.tasks.is_empty();
        let members = self.members.into_iter();
        let mut team = TeamStart {
            goal,
            max_parallel: self.max_parallel.map_or(4, Into::into),
            attempts: self.attempts.map_or(3, Into::into),
            replans: self.replans.unwrap_or(2),
            setup: given(self.setup),
            setup_is_guess: false,
            scripted: false,
            remote: false,
            check: given(self.check),
            check_timeout_s: self.check_timeout_s,
            budget: self.budget.unwrap_or(config.settings.budget),
            planned,
            review: false,
            reviewer: given(self.review),
            protect: self.protect,
            leader: self.leader.map(Into::into),
            members: members.map(|(name, role)| (name, role.into())).collect(),
        };
        if planned {
            team.hand_to_leader();
        }
        TeamFile {
            team,
            tasks: self.tasks,
        }
    }
}

/// The members of the team that needs no file.
const BUILT_IN_MEMBERS: [(&str, Mode, &str); 3] = [
    (
        "coder",
        Mode::Coding,
        "Make the change that the task asks for and no other, and test it.",
    ),
    (
        "scout",
        Mode::Research,
        "Find things out, and report them with file names and line numbers.",
    ),
    (
        "reviewer",
        Mode::Research,
        "Judge whether a change does its task, and whether it breaks anything.",
    ),
];

#[derive(Clone, Debug)]
pub struct TeamFile {
    pub team: TeamStart,
    pub tasks: Vec<TaskSpec>,
}

impl TeamFile {
    /// A leader, a `coder`, a `scout` and a `reviewer`. With no check, the reviewer looks at all the work.
    pub fn built_in(
        goal: &str,
        commands: ProjectCommands,
        config: &Config,
    ) -> Result<Self, TeamError> {
        let goal = given(Some(goal.into())).ok_or(TeamError::NoGoal)?;
        let mut written = WrittenTeam {
            setup: commands.setup,
            check: given(commands.check),
            ..WrittenTeam::default()
        };
        if written.check.is_none() {
            written.review = Some("reviewer".into());
        }
        for (name, mode, instructions) in BUILT_IN_MEMBERS {
            let role = WrittenRole {
                instructions: instructions.into(),
                mode: Some(mode),
                ..WrittenRole::default()
            };
            written.members.insert(name.into(), role);
        }
        written.add_agents(config, |_| true);
        let mut file = written.into_file(goal, config);
        file.team.setup_is_guess = true;
        Ok(file)
    }

    /// Refuses a team whose commands hold a secret, since they are logged and shown to the model.
    pub fn check_commands(&self, masker: &Masker) -> Result<(), TeamError> {
        let checks = self.tasks.iter().flat_map(|task| &task.check);
        let mut commands = self.team.setup.iter().chain(&self.team.check).chain(checks);
        match commands.find(|command| masker.holds_secret(command)) {
            Some(command) => Err(TeamError::SecretInCommand(masker.mask(command).into())),
            None => Ok(()),
        }
    }

    /// Reads a team file and checks its graph. `goal` replaces the file's. It blocks.
    pub fn read(path: &Path, goal: Option<&str>, config: &Config) -> Result<Self, ConfigError> {
        let missing = || {
            ConfigError::io(
                path,
                "there is no such team file; `troupe init` writes one to start from",
            )
        };
        let mut document = Document::read(path)?.ok_or_else(missing)?;
        let mut written: WrittenTeam = document.check(&Default::default())?;
        let fault = |key: &[&str], fault: String| ConfigError::Invalid {
            place: document.place(&key.iter().map(|&k| k.into()).collect::<Vec<_>>()),
            fault,
        };
        let Some(goal) = given(goal.map(Into::into).or(written.goal.take())) else {
            return Err(fault(
                &[],
                "the team has no `goal`; add one, or pass --goal".into(),
            ));
        };
        let named = written.named_members();
        written.add_agents(config, |name| named.iter().any(|member| member == name));
        let Self {
            mut team,
            mut tasks,
        } = written.into_file(goal, config);
        if team.members.is_empty() {
            return Err(fault(
                &[],
                "the team has no members; add one as [members.NAME]".into(),
            ));
        }
        if team.max_parallel > MAX_PARALLEL || tasks.len() > MAX_TASKS {
            return Err(fault(
                &["max_parallel"],
                format!("a team may have {MAX_TASKS} tasks, and run {MAX_PARALLEL} at once"),
            ));
        }
        if !team.budget.is_positive() {
            return Err(fault(
                &["budget"],
                "`cost` and `minutes` must be above zero".into(),
            ));
        }
        if let Some(name) = &team.reviewer {
            let member = graph::member_named(&team, name)
                .map_err(|advice| fault(&["review"], format!("`review` names {advice}")))?;
            team.reviewer = Some(member.into());
        }
        if let Some(globs) = &team.protect {
            Protection::new(Some(globs)).map_err(|error| fault(&["protect"], error.to_string()))?;
        }
        let roles = team
            .members
            .iter()
            .map(|(name, role)| (vec!["members", name], role))
            .chain(team.leader.iter().map(|role| (vec!["leader"], role)));
        for (key, preset) in roles.filter_map(|(key, role)| Some((key, role.preset.as_ref()?))) {
            config
                .preset(preset)
                .map_err(|error| fault(&[&key[..], &["preset"]].concat(), error.to_string()))?;
        }
        if let Err(PlanFault {
            position,
            key,
            message,
        }) = graph::check(&mut tasks, &team, &Earlier::default())
        {
            return Err(fault(&["tasks", &position.to_string(), key], message));
        }
        graph::order_by_files(&mut tasks);
        Ok(Self { team, tasks })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEAM: &str = "goal = '目标'\nmax_parallel = 2\nreview = 'm'\n[budget]\nminutes = 1.5\n[members.m]\nmodel = ['x', 'y']\n\
        [[tasks]]\nid = 'a'\nmember = 'm'\nprompt = 'p'\n[[tasks]]\nid = '乙'\nmember = 'm'\nprompt = 'p'\nafter = ['a']\ncandidates = 2\n";

    #[test]
    fn any_file_is_a_sound_team_or_is_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        let dirs = troupe_config::Dirs::at(folder.path().join("home"));
        let file = folder.path().join("team.toml");
        let config = Config::load(&dirs, folder.path(), &Default::default()).unwrap();
        for text in troupe_mangle::mangled(&[TEAM], 1500) {
            std::fs::write(&file, &text).unwrap();
            match TeamFile::read(&file, None, &config) {
                Ok(TeamFile { team, tasks }) => {
                    let exists =
                        |id: &troupe_core::ids::TaskId| tasks.iter().any(|task| task.id == *id);
                    assert!(
                        tasks
                            .iter()
                            .all(|task| team.members.contains_key(&task.member)
                                && task.after.iter().all(exists))
                    );
                }
                Err(error) => assert!(
                    text != TEAM && error.to_string().contains("team.toml"),
                    "{error}"
                ),
            }
        }
    }
}
