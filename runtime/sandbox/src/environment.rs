//! The variables that a command starts with.

use crate::{Layout, Profile};
use std::{ffi::OsString, path::Path};
use troupe_core::secrets::is_secret_name;

impl Layout {
    pub(crate) fn environment(&self, profile: &Profile, tmp: &Path) -> Vec<(OsString, OsString)> {
        let leaks = |value: &str| {
            self.secrets
                .iter()
                .any(|secret| value == secret || secret.len() >= 8 && value.contains(secret))
        };
        let kept = |name: &str, value: &str| {
            let private = is_secret_name(name) && !name.starts_with("GIT_CONFIG_KEY")
                || value.contains("://") && value.contains('@') && !profile.network;
            // It points outside the workspace, where a build could not write.
            let unusable = name == "CARGO_TARGET_DIR"
                && Path::new(value).is_absolute()
                && !self
                    .writable
                    .iter()
                    .any(|w| Path::new(value).starts_with(w));
            !name.starts_with("TROUPE_") && (profile.unconfined || !private && !unusable)
        };
        let mut env: Vec<_> = std::env::vars_os()
            .filter(|(name, value)| kept(&name.to_string_lossy(), &value.to_string_lossy()))
            .collect();
        let plain = [
            ("NO_COLOR", "1"),
            ("TERM", "dumb"),
            ("PAGER", "cat"),
            ("GIT_PAGER", "cat"),
            ("GIT_EDITOR", "true"),
        ];
        let quiet = [
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("npm_config_update_notifier", "false"),
        ];
        env.extend(
            plain
                .into_iter()
                .chain(quiet)
                .map(|(name, value)| (name.into(), value.into())),
        );
        if !profile.unconfined {
            env.extend([
                ("TMPDIR".into(), tmp.into()),
                ("GOCACHE".into(), tmp.join("go-build").into()),
            ]);
            env.extend(
                (!profile.git)
                    .then(|| ("GIT_REFLOG_ACTION".into(), crate::guard::REFLOG_MARK.into())),
            );
        }
        // A private copy is a mount of its own, and its repository may lie above it.
        env.push(("GIT_DISCOVERY_ACROSS_FILESYSTEM".into(), "1".into()));
        for (from, to) in self
            .moved
            .iter()
            .filter_map(|(from, to)| from.to_str().zip(to.to_str()))
        {
            let moved = |value: &str| {
                value
                    .split(':')
                    .map(|part| {
                        part.strip_prefix(from)
                            .filter(|rest| rest.is_empty() || rest.starts_with('/'))
                            .map_or(part.into(), |rest| format!("{to}{rest}"))
                    })
                    .collect::<Vec<String>>()
                    .join(":")
            };
            env.iter_mut().for_each(|(_, value)| {
                *value = value
                    .to_str()
                    .map_or(value.clone(), |text| moved(text).into())
            });
        }
        env.extend(
            self.env
                .iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
        env.retain(|(_, value)| !leaks(&value.to_string_lossy()));
        env
    }
}
