//! The files that a task's first message holds.

use crate::{TeamError, assignment::Assignment, prompts::fair_share};
use std::sync::Arc;
use troupe_actors::Run;
use troupe_core::text;
use troupe_sandbox::Sandbox;
use troupe_task::blocking;
use troupe_tools::read_text;

/// For all of a task's attached files together.
const ATTACHED_BYTES: usize = 200_000;

#[derive(Default)]
pub struct Attached {
    pub texts: Vec<String>,
    /// For the person, if any was cut.
    pub warning: Option<String>,
}

/// Reads them as the member would: in its copy's `sandbox`, or else in the person's files.
pub async fn read(
    run: &Run,
    assignment: &Assignment,
    sandbox: Option<Arc<Sandbox>>,
    is_named_by_person: bool,
) -> Result<Attached, TeamError> {
    let mut attached = Attached::default();
    if assignment.files.is_empty() {
        return Ok(attached);
    }
    let own = || {
        Arc::new(Sandbox::new(
            run.layout(&assignment.session),
            run.environment().backends,
        ))
    };
    let mut files = sandbox.unwrap_or_else(own).files().await?;
    if is_named_by_person {
        files = files.opening(&["/".into()]);
    }
    let paths = assignment.files.clone();
    let secrets = run.secrets.clone();
    let read_all = move || {
        let read = |path: &String| {
            read_text(
                &files,
                &secrets,
                &path.trim().replace('\\', "/"),
                2 * ATTACHED_BYTES,
            )
        };
        paths.iter().map(read).collect::<Result<Vec<_>, _>>()
    };
    let texts = blocking(read_all).await?.map_err(TeamError::Attachment)?;
    let most = fair_share(texts.iter().map(String::len).collect(), ATTACHED_BYTES);
    if texts.iter().any(|text| text.len() > most) {
        let task = &assignment.task;
        attached.warning = Some(format!(
            "Task `{task}` attaches over 200 KB, so each file is cut at {most} bytes."
        ));
    }
    for (path, whole) in assignment.files.iter().zip(&texts) {
        let cut = text::cut(whole, most, "\n[The rest was cut.]");
        attached.texts.push(text::attached(path, &cut));
    }
    Ok(attached)
}
