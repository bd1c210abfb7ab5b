//! `doctor`: tries the settings, the model, the sandbox and the store, and names a cure for each fault.

use super::{Exit, output};
use crate::{App, app::current_dir};
use anyhow::{Context, Result, bail};
use troupe_config::Config;
use troupe_core::{event::Choices, model::Api, policy::SandboxLevel};

use troupe_sandbox::{Backend, Launch, Layout, Overlay, Sandbox, private_dir, remove_tree};

pub async fn doctor(app: &App, choices: &Choices) -> Result<Exit> {
    let config = app.config(&current_dir()?, choices).await;
    let mut findings = vec![
        (
            "settings",
            config
                .as_ref()
                .map_err(|error| anyhow::anyhow!("{error}"))
                .map(describe_settings),
        ),
        ("store", store(app)),
    ];
    if let Ok(config) = &config {
        findings.extend([
            ("model", model(app, config, choices).await),
            ("sandbox", sandbox(config).await),
        ]);
    }
    let line = |(name, finding): &(&str, Result<String>)| match finding {
        Ok(good) => format!("ok     {name}: {good}\n"),
        Err(fault) => format!("FAULT  {name}: {fault:#}\n"),
    };
    output::text(
        &app.masker(&current_dir()?)
            .await?
            .mask(&findings.iter().map(line).collect::<String>()),
    )?;
    Ok(if findings.iter().all(|(_, finding)| finding.is_ok()) {
        Exit::Done
    } else {
        Exit::Failed
    })
}

fn describe_settings(config: &Config) -> String {
    [format!(
        "yours go in {}",
        config.dirs.settings_file().display()
    )]
    .into_iter()
    .chain(config.warnings.clone())
    .collect::<Vec<_>>()
    .join("; ")
}

fn store(app: &App) -> Result<String> {
    let (home, cure) = (
        &app.dirs.data,
        "make room or mend its permissions, or set TROUPE_HOME to another folder",
    );
    let probe = home.join(format!("doctor-{}", std::process::id()));
    if let Err(error) = private_dir(home)
        .and_then(|()| std::fs::write(&probe, [0; 65_536]))
        .and(std::fs::remove_file(&probe))
    {
        bail!("cannot write in {}: {error}; {cure}", home.display());
    }
    let runs = app.store.list()?;
    match runs.iter().find_map(|run| run.fault.as_ref()) {
        Some(fault) => bail!("{fault}"),
        None => Ok(format!(
            "{} in {}",
            troupe_core::text::count(runs.len(), "run"),
            home.display()
        )),
    }
}

async fn model(app: &App, config: &Config, choices: &Choices) -> Result<String> {
    app.check(config, choices)?;
    let endpoint = config.model(choices.model.as_deref())?;
    let connected = troupe_actors::connect(&app.runtime.registry, endpoint).await?;
    let spec = &connected.spec;
    let found = format!(
        "{}, with a window of {} tokens",
        spec.label(),
        spec.context_window
    );
    // Asking the embedded model would download it.
    if spec.api == Api::Local {
        return Ok(found);
    }
    Ok(format!(
        "{found}; {}",
        super::probe::probe(&connected).await?
    ))
}

/// Runs a real command, and tries a real overlay, in a scratch folder.
async fn sandbox(config: &Config) -> Result<String> {
    let scratch = config
        .dirs
        .data
        .join("scratch")
        .join(format!("doctor-{}", std::process::id()));
    let [workspace, upper, work, state] =
        ["project", "upper", "work", "state"].map(|name| scratch.join(name));
    [&workspace, &upper, &work]
        .into_iter()
        .try_for_each(|folder| private_dir(folder))
        .with_context(|| {
            format!(
                "it cannot be tried without {}; cure the store's fault first",
                scratch.display()
            )
        })?;
    let (layout, backends) = troupe_actors::layout_for(config, &workspace.canonicalize()?);
    let layout = Layout { state, ..layout };
    let overlay = Some(Overlay {
        lower: layout.workspace.clone(),
        upper,
        work,
    });
    let (plain, overlaid) = (
        Sandbox::new(layout.clone(), backends),
        Sandbox::new(
            Layout {
                overlay,
                ..layout.clone()
            },
            backends,
        ),
    );
    let tried = async {
        let backend = plain.backend().await?;
        let writes = Launch::shell(
            "echo >inside; echo >../outside",
            layout.profile(SandboxLevel::WorkspaceWrite, None),
        );
        let (mut process, _output) = plain.spawn(writes).await?;
        let exit = process.wait().await;
        anyhow::ensure!(
            workspace.join("inside").exists(),
            "a command could not write its own folder under {backend} ({exit}); check that bash is installed"
        );
        anyhow::ensure!(
            !scratch.join("outside").exists(),
            "{backend} let a command write outside its folder; choose the other `sandbox.backend`"
        );
        let copies = if overlaid.files().await.is_ok() {
            "overlays"
        } else {
            "full copies, which are slower; bubblewrap 0.10 or later gives overlays"
        };
        let weaker = if backend == Backend::Landlock {
            " (install bubblewrap for the stronger one)"
        } else {
            ""
        };
        Ok(format!(
            "{backend}{weaker}; a team's private copies are {copies}"
        ))
    };
    let tried = tried.await;
    tokio::join!(plain.close(), overlaid.close());
    remove_tree(&scratch).ok();
    tried
}
