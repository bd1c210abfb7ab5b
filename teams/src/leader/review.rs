//! One review: a fresh session that reads a task and its diff, and gives a verdict.

use super::TeamContext;
use crate::{
    TeamError,
    assignment::{Ending, Pause},
    machine::{Review, Reviewed},
    prompts,
    tools::{Verdict, VerdictTool},
    worker::ending_of,
};
use std::sync::Arc;
use troupe_actors::{SandboxSource, SessionHandle};
use troupe_core::{
    ids::MessageId,
    model::Purpose,
    session::{Delivery, Envelope, Input},
};
use troupe_task::{OrTrace, blocking};
use troupe_workspace::{Start, patch::Style};

pub async fn review(context: Arc<TeamContext>, review: Review) -> Result<Reviewed, TeamError> {
    let tool = Arc::new(VerdictTool::new(review.works.len()));
    let title = format!("Review of {}", review.task);
    let mut spec = context.reader_spec(
        review.session.clone(),
        &title,
        &review.role,
        vec![tool.clone()],
    )?;
    let prompt = first_message(&context, &review).await?;
    let start = Start {
        round: 0,
        base: review.files,
        work: Vec::new(),
    };
    let layout = context.run.member_layout(&review.session);
    let copy = context.copies.for_member(&review.session, layout, start);
    // Work that no longer fits the files can still be read as a diff.
    let copy = copy.await.or_trace("making a reviewer's copy");
    if let Some(copy) = &copy {
        spec.sandbox = SandboxSource::Shared(copy.sandbox().clone());
    }
    let family = spec.family.clone();
    let asked = async {
        let session = context.runtime.open_session(&context.run, spec).await?;
        let verdict = ask(&context, &session, prompt, &tool).await;
        session.cancel();
        session
            .close()
            .await
            .or_trace("closing a reviewer's session");
        verdict
    };
    let verdict = asked.await;
    if let Some(copy) = copy {
        copy.close().await;
    }
    let discarded = context.copies.discard(&review.session).await;
    discarded.or_trace("removing a reviewer's copy");
    Ok(Reviewed {
        session: review.session,
        verdict: verdict?,
        usage: family.usage(),
    })
}

async fn first_message(context: &Arc<TeamContext>, review: &Review) -> Result<String, TeamError> {
    let context = context.clone();
    let works = review.works.clone();
    let read = move || {
        let workspace = &context.workspace;
        let mut diffs = Vec::new();
        for work in &works {
            let masker = workspace.secrets_in(work, &context.run.secrets.known());
            let diff = masker.drain(&mut workspace.diff(work, Style::Reading)?, true);
            diffs.push(String::from_utf8_lossy(&diff).into_owned());
        }
        Ok::<_, TeamError>(diffs)
    };
    Ok(prompts::review(&review.brief, &blocking(read).await??))
}

/// Asks for the verdict, and once more if the answer holds none. What a killed process has asked is not asked again.
async fn ask(
    context: &TeamContext,
    session: &SessionHandle,
    prompt: String,
    tool: &VerdictTool,
) -> Result<Result<Verdict, Ending>, TeamError> {
    session.feed(Input::Recover { resume: true }).await?;
    for (id, text) in [
        ("review", prompt),
        ("reminder", prompts::VERDICT_REMINDER.into()),
    ] {
        let mut message = Envelope::new(MessageId::new(id), text, Delivery::Queue);
        message.purpose = Some(Purpose::Review);
        session.feed(Input::Message(message)).await?;
        match ending_of(session.idle_or_cancel(&context.cancel).await?) {
            Ending::Answered(answer) => {
                if let Some(verdict) = tool.verdict_of(&answer) {
                    return Ok(Ok(verdict));
                }
            }
            other => return Ok(Err(other)),
        }
    }
    if context.cancel.is_cancelled() {
        return Ok(Err(Ending::Paused(Pause::Interrupted)));
    }
    Ok(Err(Ending::Failed(
        "the reviewer neither accepted nor rejected it".into(),
    )))
}
