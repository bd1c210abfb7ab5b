//! The tools that work through the runtime: `todo`, `ask_user`, `delegate` and the two searches.

use crate::{Call, Delegation, Output, Tool, ToolContext, ToolError, refuse};
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use std::{collections::HashSet, sync::Arc};
use troupe_core::{
    event::{Event, Hit, TodoList, TodoStatus},
    model::Source,
    policy::Mode,
    tool::{Access, Resource, ToolKind, ToolSpec, ToolTraits},
};

const MAX_TODO_ITEMS: usize = 100;

pub fn tools() -> Vec<Arc<dyn Tool>> {
    vec![
        Arc::new(Todo(ToolSpec::new::<TodoList>(
            "todo",
            "Replace your list of steps for a long task. The user sees it.",
        ))),
        Arc::new(AskUser(ToolSpec::new::<Question>(
            "ask_user",
            "Ask the user a question that only they can answer, and wait.",
        ))),
        Arc::new(Delegate(ToolSpec::new::<ChildTask>(
            "delegate",
            "Hand a task to a child agent, and get its answer.",
        ))),
        Arc::new(HistorySearch(ToolSpec::new::<Query>(
            "history_search",
            "Search this project's sessions for text.",
        ))),
        Arc::new(KnowledgeSearch(ToolSpec::new::<Query>(
            "kb_search",
            "Search the user's selected knowledge bases. Cite what you use.",
        ))),
    ]
}

struct Todo(ToolSpec);

#[async_trait]
impl Tool for Todo {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(
            ToolKind::Other,
            "plan checklist progress 待办 计划 清单 进度",
        )
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let list: TodoList = call.arguments()?;
        let texts: HashSet<&str> = list.items.iter().map(|item| item.text.trim()).collect();
        let total = list.items.len();
        if total > MAX_TODO_ITEMS || texts.len() < total || texts.contains("") {
            return refuse(format!(
                "the list takes up to {MAX_TODO_ITEMS} items, none blank and none repeated"
            ));
        }
        let statuses = list.items.iter().map(|item| item.status);
        let done = statuses
            .filter(|status| *status == TodoStatus::Completed)
            .count();
        context.log(Event::Todo(list));
        Ok(format!("{done} of {total} completed.").into())
    }
}

struct AskUser(ToolSpec);

#[derive(Deserialize, JsonSchema)]
struct Question {
    question: String,
    options: Option<Vec<String>>,
}

#[async_trait]
impl Tool for AskUser {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(ToolKind::Other, "clarify choose 提问 询问 用户 确认 选择")
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let Question { question, options } = call.arguments()?;
        let options = options.unwrap_or_default();
        match context.host.ask(call, question, options).await {
            Some(answer) => Ok(answer.into()),
            None => refuse(
                "Nobody is there to answer. Choose what is safest, and say what you assumed.",
            ),
        }
    }
}

struct Delegate(ToolSpec);

#[derive(Deserialize, JsonSchema)]
struct ChildTask {
    /// The whole task
    prompt: String,
    /// Children in research mode run in parallel
    mode: Option<Mode>,
    /// Give it this conversation's finished turns
    fork: Option<bool>,
}

#[async_trait]
impl Tool for Delegate {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(ToolKind::Delegate, "subagent helper 委派 子任务 助手")
    }

    fn access(&self, call: &Call, context: &ToolContext) -> Access {
        let task = call.arguments::<ChildTask>().ok();
        if context.host.child_writes(task.and_then(|task| task.mode)) {
            Access::Resumable
        } else {
            Access::Read
        }
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let ChildTask { prompt, mode, fork } = call.arguments()?;
        let fork = fork == Some(true);
        let delegation = Delegation { prompt, mode, fork };
        Ok(context.host.delegate(call, delegation).await?.into())
    }
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Query {
    pub query: String,
}

fn or_nothing(found: String) -> Output {
    if found.is_empty() {
        String::from("Nothing found.").into()
    } else {
        found.into()
    }
}

struct HistorySearch(ToolSpec);

#[async_trait]
impl Tool for HistorySearch {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn traits(&self) -> ToolTraits {
        let keywords = "past previous conversation remember 历史 会话 对话 之前 搜索";
        ToolTraits::new(ToolKind::Search, keywords)
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let Query { query } = call.arguments()?;
        let hits = context.host.search_history(&query).await?;
        let lines = hits
            .iter()
            .map(|hit| format!("{} #{}: {}\n", hit.session, hit.seq, hit.snippet));
        Ok(or_nothing(lines.collect()))
    }
}

struct KnowledgeSearch(ToolSpec);

#[async_trait]
impl Tool for KnowledgeSearch {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits {
            needs: Some(Resource::KnowledgeBases),
            ..ToolTraits::new(
                ToolKind::Search,
                "notes documents papers 知识库 笔记 文档 检索",
            )
        }
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let Query { query } = call.arguments()?;
        let hits = context.host.search_knowledge(&query).await?;
        Ok(Output {
            source: Some(Source::KnowledgeBase),
            paged: true,
            ..or_nothing(passages(&hits))
        })
    }
}

/// Passages as the model reads them, each under its source.
pub fn passages(hits: &[Hit]) -> String {
    let passage = |hit: &Hit| {
        format!(
            "[{}: {}, chunk {}, similarity {:.2}]\n{}",
            hit.base,
            hit.source(),
            hit.chunk,
            hit.similarity,
            hit.text.trim()
        )
    };
    hits.iter().map(passage).collect::<Vec<_>>().join("\n\n")
}
