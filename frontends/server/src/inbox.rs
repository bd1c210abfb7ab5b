//! All that waits on the person.

use crate::{Server, http::not_found, runs::by_last_use};
use anyhow::Result;
use minijinja::{Value, context};
use troupe::{
    approval::{Answer, Decision, Prompt, PromptKind},
    store::{RunInfo, RunStatus},
};
use troupe_views::approval;

const SHOWN_STOPPED_RUNS: usize = 20;

fn prompt_card(prompt: &Prompt, runs: &[RunInfo]) -> Value {
    let id = prompt.session.run();
    let title = runs.iter().find(|run| run.id == id).map(|run| &run.title);
    let PromptKind::Approval { ask, .. } = &prompt.kind else {
        return context! { prompt, title };
    };
    context! {
        prompt,
        title,
        allows => approval::describe_need(ask),
        rules => ask.can_be_remembered().then(|| approval::describe_rules(ask)),
    }
}

impl Server {
    pub(super) async fn prompts_view(&self) -> Result<Value> {
        let waiting = self.prompts().await?;
        let runs = self.runs().await?;
        let prompts: Vec<_> = waiting
            .iter()
            .map(|prompt| prompt_card(prompt, &runs))
            .collect();
        Ok(context! { prompts })
    }

    /// The page around the prompts, with the runs that wait to be resumed.
    pub(super) async fn inbox_view(&self) -> Result<Value> {
        let runs = self.runs().await?;
        let mut stopped = by_last_use(&runs);
        stopped.retain(|run| matches!(run.status, RunStatus::Stopped | RunStatus::Interrupted));
        stopped.truncate(SHOWN_STOPPED_RUNS);
        Ok(context! { stopped })
    }

    pub(super) async fn answer_prompt(&self, id: &str, mut answer: Answer) -> Result<()> {
        let prompts = self.prompts().await?;
        let prompt = prompts.iter().find(|prompt| prompt.id.as_str() == id);
        let prompt = prompt.ok_or_else(not_found)?;
        // Whichever button was pressed, whoever has typed a change does not want the plan as it is.
        if matches!(prompt.kind, PromptKind::Plan { .. }) && !answer.text.trim().is_empty() {
            answer.decision = Decision::Deny;
        }
        Ok(self.troupe.answer(prompt, answer).await?)
    }
}
