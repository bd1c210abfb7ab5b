//! The tools that work through the runtime: `todo`, `ask_user`, `delegate` and the two searches.

use crate::{Delegation, DynTool, Site, fail, spec};
use async_trait::async_trait;
use serde::Deserialize;
use std::{collections::HashSet, sync::Arc};
use troupe_core::{
    event::{Event, Hit, TodoList, TodoStatus},
    model::Source,
    policy::Mode,
    tool::{Access, Call, Output, Tool, ToolError, ToolSpec},
};

#[derive(Clone, Copy)]
enum Kind {
    Todo,
    AskUser,
    Delegate,
    History,
    Knowledge,
}

struct SessionTool(Kind, ToolSpec, &'static str);

pub fn tools() -> Vec<Arc<DynTool>> {
    let items = r#"{"type":"array","items":{"type":"object","properties":{"text":{"type":"string"},
        "status":{"type":"string","enum":["pending","in_progress","completed"]}},"required":["text","status"]}}"#;
    let delegate = [
        ("prompt", "string", "The whole task"),
        (
            "mode?",
            "qa|research|coding|execution",
            "Children in research mode run in parallel",
        ),
        (
            "fork?",
            "boolean",
            "Give it this conversation's finished turns",
        ),
    ];
    let question = [
        ("question", "string", ""),
        (
            "options?",
            r#"{"type":"array","items":{"type":"string"}}"#,
            "",
        ),
    ];
    let query = [("query", "string", "")];
    [
        SessionTool(
            Kind::Todo,
            spec(
                "todo",
                "Replace your list of steps for a long task. The user sees it.",
                &[("items", items, "")],
            ),
            "plan checklist progress 待办 计划 清单 进度",
        ),
        SessionTool(
            Kind::AskUser,
            spec(
                "ask_user",
                "Ask the user a question that only they can answer, and wait.",
                &question,
            ),
            "clarify choose 提问 询问 用户 确认 选择",
        ),
        SessionTool(
            Kind::Delegate,
            spec(
                "delegate",
                "Hand a task to a child agent, and get its answer.",
                &delegate,
            ),
            "subagent helper 委派 子任务 助手",
        ),
        SessionTool(
            Kind::History,
            spec(
                "history_search",
                "Search this and earlier sessions for text.",
                &query,
            ),
            "past previous conversation remember 历史 会话 对话 之前 搜索",
        ),
        SessionTool(
            Kind::Knowledge,
            spec(
                "kb_search",
                "Search the user's selected knowledge bases. Cite what you use.",
                &query,
            ),
            "notes documents papers 知识库 笔记 文档 检索",
        ),
    ]
    .into_iter()
    .map(|tool| Arc::new(tool) as Arc<DynTool>)
    .collect()
}

#[derive(Deserialize)]
struct Query {
    query: String,
}

#[derive(Deserialize)]
struct Question {
    question: String,
    options: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Child {
    prompt: String,
    mode: Option<Mode>,
    fork: Option<bool>,
}

/// Passages as the model reads them, each under its source.
pub fn passages(hits: &[Hit]) -> String {
    let passage = |hit: &Hit| {
        format!(
            "[{}: {}, chunk {}, similarity {:.2}]\n{}",
            hit.base,
            hit.title,
            hit.chunk,
            hit.similarity,
            hit.text.trim()
        )
    };
    hits.iter().map(passage).collect::<Vec<_>>().join("\n\n")
}

#[async_trait]
impl Tool<Site> for SessionTool {
    fn spec(&self) -> &ToolSpec {
        &self.1
    }

    fn keywords(&self) -> &str {
        self.2
    }

    fn access(&self, call: &Call, site: &Site) -> Access {
        match self.0 {
            Kind::Delegate
                if site.host.child_writes(
                    call,
                    call.arguments().ok().and_then(|child: Child| child.mode),
                ) =>
            {
                Access::Resumable
            }
            _ => Access::Read,
        }
    }

    async fn run(&self, call: &Call, site: &Arc<Site>) -> Result<Output, ToolError> {
        let or_nothing = |text: String| {
            if text.is_empty() {
                "Nothing found.".into()
            } else {
                text
            }
        };
        match self.0 {
            Kind::Todo => {
                let (list, mut texts): (TodoList, _) = (call.arguments()?, HashSet::new());
                if list.items.len() > 100
                    || !list
                        .items
                        .iter()
                        .all(|item| !item.text.trim().is_empty() && texts.insert(item.text.trim()))
                {
                    return fail("the list takes up to 100 items, none blank and none repeated");
                }
                let done = list
                    .items
                    .iter()
                    .filter(|item| item.status == TodoStatus::Completed)
                    .count();
                let summary = format!("{done} of {} completed.", list.items.len());
                site.host.log(Event::Todo(list));
                Ok(summary.into())
            }
            Kind::AskUser => {
                let Question { question, options } = call.arguments()?;
                let answer = site
                    .host
                    .ask(call, question, options.unwrap_or_default())
                    .await;
                answer.map_or_else(
                    || fail("Nobody is there to answer. Choose what is safest, and say what you assumed."),
                    |answer| Ok(answer.into()),
                )
            }
            Kind::Delegate => {
                let Child { prompt, mode, fork } = call.arguments()?;
                Ok(site
                    .host
                    .delegate(
                        call,
                        Delegation {
                            prompt,
                            mode,
                            fork: fork == Some(true),
                        },
                    )
                    .await?
                    .into())
            }
            Kind::History => {
                let found = site
                    .host
                    .search_history(&call.arguments::<Query>()?.query)
                    .await?;
                Ok(or_nothing(
                    found
                        .iter()
                        .map(|hit| format!("{} #{}: {}\n", hit.session, hit.seq, hit.snippet))
                        .collect(),
                )
                .into())
            }
            Kind::Knowledge => {
                let hits = site
                    .host
                    .search_knowledge(call.arguments::<Query>()?.query)
                    .await?;
                Ok(Output {
                    source: Some(Source::KnowledgeBase),
                    paged: true,
                    ..or_nothing(passages(&hits)).into()
                })
            }
        }
    }
}
