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
use troupe_workspace::Protection;

const MAX_PARALLEL: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenTeam {
    goal: Option<String>,
    max_parallel: Option<NonZeroUsize>,
    attempts: Option<NonZeroU32>,
    replans: Option<u32>,
    setup: Option<String>,
    check: Option<String>,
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
    model: Option<String>,
    preset: Option<String>,
    max_steps: Option<u32>,
    knowledge: Vec<String>,
}

impl From<WrittenRole> for Role {
    fn from(
        WrittenRole {
            instructions,
            mode,
            model,
            preset,
            max_steps,
            knowledge,
        }: WrittenRole,
    ) -> Self {
        Self {
            instructions,
            mode,
            model,
            preset,
            max_steps,
            knowledge,
        }
    }
}

#[derive(Clone, Debug)]
pub struct TeamFile {
    pub team: TeamStart,
    pub tasks: Vec<TaskSpec>,
}

impl TeamFile {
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
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let team = TeamStart {
            goal: given(goal.map(Into::into).or(written.goal)).ok_or_else(|| {
                fault(
                    &[],
                    "the team has no `goal`; add one, or pass --goal".into(),
                )
            })?,
            max_parallel: written.max_parallel.map_or(4, Into::into),
            attempts: written.attempts.map_or(3, Into::into),
            replans: written.replans.unwrap_or(2),
            setup: given(written.setup),
            check: given(written.check),
            budget: written.budget.unwrap_or(config.settings.budget),
            planned: written.tasks.is_empty(),
            review: false,
            protect: written.protect,
            leader: written
                .leader
                .or_else(|| written.tasks.is_empty().then(WrittenRole::default))
                .map(Into::into),
            members: written
                .members
                .into_iter()
                .map(|(name, role)| (name, role.into()))
                .collect(),
        };
        if team.members.is_empty() {
            return Err(fault(
                &[],
                "the team has no members; add one as [members.NAME]".into(),
            ));
        }
        if team.max_parallel > MAX_PARALLEL || written.tasks.len() > MAX_TASKS {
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
        }) = graph::check(&mut written.tasks, &team, &Earlier::default())
        {
            return Err(fault(&["tasks", &position.to_string(), key], message));
        }
        Ok(Self {
            team,
            tasks: written.tasks,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEAM: &str = "goal = '目标'\nmax_parallel = 2\n[budget]\nminutes = 1.5\n[members.m]\nmode = 'qa'\n\
        [[tasks]]\nid = 'a'\nmember = 'm'\nprompt = 'p'\n[[tasks]]\nid = '乙'\nmember = 'm'\nprompt = 'p'\nafter = ['a']\n";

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
