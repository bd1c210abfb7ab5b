//! A server's tools and resources, as troupe's tools.

use super::McpConnection;
use crate::{Call, Output, Tool, ToolContext, ToolError, refuse};
use async_trait::async_trait;
use base64::{engine::general_purpose::STANDARD, read::DecoderReader};
use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{CallToolRequestParams, ReadResourceRequestParams},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::{Arc, Weak};
use troupe_core::{policy::SandboxLevel, text, tool::ToolSpec};

const MAX_NAME: usize = 64;

/// `mcp__SERVER__TOOL`, in the characters and length that providers take, and still unique.
pub(super) fn tool_name(server: &str, tool: &str) -> String {
    let wanted = format!("mcp__{server}__{tool}");
    let plain = wanted.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    if plain == wanted && plain.len() <= MAX_NAME {
        return plain;
    }
    format!(
        "{}_{:.8}",
        text::head(&plain, MAX_NAME - 9),
        blake3::hash(wanted.as_bytes()).to_hex()
    )
}

struct McpTool {
    server: Weak<McpConnection>,
    /// Its name on the server. The tool that reads resources has none.
    remote_name: Option<String>,
    /// By its server's word.
    only_reads: bool,
    spec: ToolSpec,
}

#[derive(Deserialize, JsonSchema)]
struct ResourceArguments {
    /// Leave it out to list them
    uri: Option<String>,
}

/// What a server offers now.
pub(super) async fn list(
    server: &Arc<McpConnection>,
    peer: &Peer<RoleClient>,
) -> Result<Vec<Arc<dyn Tool>>, ServiceError> {
    let capabilities = peer
        .peer_info()
        .map(|info| info.capabilities.clone())
        .unwrap_or_default();
    let listed = match peer.list_all_tools().await {
        // Some servers have tools and do not say so.
        Err(ServiceError::McpError(_)) if capabilities.tools.is_none() => Vec::new(),
        listed => listed?,
    };
    let mut tools: Vec<Arc<dyn Tool>> = Vec::new();
    let mut add = |remote_name, only_reads, spec| {
        tools.push(Arc::new(McpTool {
            server: Arc::downgrade(server),
            remote_name,
            only_reads,
            spec,
        }))
    };
    for tool in &listed {
        let spec = ToolSpec {
            name: tool_name(&server.name, &tool.name),
            description: tool.description.as_deref().unwrap_or_default().into(),
            parameters: json!(tool.input_schema).into(),
        };
        let hints = tool.annotations.as_ref();
        let only_reads = hints.is_some_and(|hints| hints.read_only_hint == Some(true));
        add(Some(tool.name.to_string()), only_reads, spec);
    }
    if capabilities.resources.is_some() {
        let is_taken = listed.iter().any(|tool| tool.name == "resources");
        let name = tool_name(
            &server.name,
            if is_taken {
                "mcp_resources"
            } else {
                "resources"
            },
        );
        let description = format!(
            "List the resources of {}, such as documents and data, or read one.",
            server.name
        );
        add(
            None,
            true,
            ToolSpec::new::<ResourceArguments>(&name, &description),
        );
    }
    Ok(tools)
}

/// A line for each resource and each template of one, in the shape of a call's result.
async fn list_resources(peer: Peer<RoleClient>) -> Result<Value, ServiceError> {
    let resources = json!(peer.list_all_resources().await?);
    // Many servers have no answer to this.
    let templates = json!(peer.list_all_resource_templates().await.unwrap_or_default());
    let mut lines = String::new();
    for resource in [resources, templates]
        .iter()
        .filter_map(Value::as_array)
        .flatten()
    {
        let fields = ["uri", "uriTemplate", "name", "description"]
            .iter()
            .filter_map(|name| resource[name].as_str());
        lines += &text::one_line(&fields.collect::<Vec<_>>().join(" · "), 1000);
        lines.push('\n');
    }
    Ok(json!({"content": [{"text": if lines.is_empty() { "It has none." } else { &lines }}]}))
}

async fn read_resource(peer: Peer<RoleClient>, uri: String) -> Result<Value, ServiceError> {
    let read = peer
        .read_resource(ReadResourceRequestParams::new(uri))
        .await?;
    let parts: Vec<Value> = read
        .contents
        .iter()
        .map(|resource| json!({"type": "resource", "resource": resource}))
        .collect();
    Ok(json!({ "content": parts }))
}

impl McpTool {
    async fn ask(&self, server: &Arc<McpConnection>, call: &Call) -> Result<Value, ToolError> {
        let Some(name) = &self.remote_name else {
            let ResourceArguments { uri } = call.arguments()?;
            return match uri.filter(|uri| !uri.is_empty()) {
                Some(uri) => server.ask(|peer| read_resource(peer, uri)).await,
                None => server.ask(list_resources).await,
            };
        };
        let arguments = call.admitted.arguments().as_object().cloned();
        let request =
            CallToolRequestParams::new(name.clone()).with_arguments(arguments.unwrap_or_default());
        Ok(json!(
            server
                .ask(async move |peer| peer.call_tool(request).await)
                .await?
        ))
    }
}

#[async_trait]
impl Tool for McpTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let Some(server) = self.server.upgrade() else {
            return refuse("its server was unloaded");
        };
        if call.policy.plans && !self.only_reads {
            return refuse("this turn only plans, and the tool may change something");
        }
        if server.writes
            && (call.policy.sandbox == SandboxLevel::ReadOnly || context.sandbox().layout().private)
        {
            return refuse(format!(
                "the server `{}` may write the user's files, which this session may not do directly",
                server.name
            ));
        }
        let Some(result) = call
            .cancel
            .run_until_cancelled(self.ask(&server, call))
            .await
        else {
            return refuse("Interrupted by the user; the call's outcome is unknown.");
        };
        Ok(to_output(&result?, context).await)
    }
}

/// A part of a result or a prompt, or what stands in for one that is no text.
pub(super) fn text_of(part: &Value) -> String {
    let field = |name: &str| part[name].as_str().or(part["resource"][name].as_str());
    match (field("text"), part["type"].as_str()) {
        (Some(text), _) => text.into(),
        (None, Some("resource_link")) => {
            format!("[A resource: {}]", field("uri").unwrap_or_default())
        }
        (None, kind) => format!(
            "[{} content is left out. {}]",
            kind.unwrap_or("Unknown"),
            field("uri").unwrap_or_default()
        ),
    }
}

/// Whether the texts say all that a result's structured content does. The SDKs wrap what is no object in `result`.
fn repeats(texts: &[String], structured: &Value) -> bool {
    let says = |text: &String, value: &Value| {
        *value == **text || serde_json::from_str::<Value>(text).is_ok_and(|read| read == *value)
    };
    let is_said = |value: &Value| texts.iter().any(|text| says(text, value));
    let wrapped = structured
        .as_object()
        .filter(|fields| fields.len() == 1)
        .and_then(|fields| fields.get("result"));
    let items = wrapped
        .and_then(Value::as_array)
        .filter(|items| !items.is_empty());
    is_said(structured)
        || wrapped.is_some_and(is_said)
        || items.is_some_and(|items| items.len() == texts.len())
}

/// A call's result as the model gets it.
async fn to_output(result: &Value, context: &ToolContext) -> Output {
    let mut parts: Vec<String> = Vec::new();
    let mut images = Vec::new();
    for part in result["content"].as_array().into_iter().flatten() {
        if let Some(data) = image_data(part) {
            let shown = show_image(data.into(), context)
                .await
                .unwrap_or_else(Output::from);
            parts.push(shown.text);
            images.extend(shown.images);
        } else {
            parts.push(text_of(part));
        }
    }
    let structured = &result["structuredContent"];
    if !structured.is_null() && !repeats(&parts, structured) {
        parts.push(structured.to_string());
    }
    Output {
        is_error: result["isError"] == true,
        images,
        ..parts.join("\n").into()
    }
}

/// The Base64 of a part that is an image.
fn image_data(part: &Value) -> Option<&str> {
    let resource = &part["resource"];
    if resource["mimeType"]
        .as_str()
        .is_some_and(|kind| kind.starts_with("image/"))
    {
        return resource["blob"].as_str();
    }
    part["data"]
        .as_str()
        .filter(|_| part["type"] == "image" && part["mimeType"].is_string())
}

async fn show_image(data: String, context: &ToolContext) -> Result<Output, ToolError> {
    let load = move || {
        crate::load_image(
            "an image in the result",
            DecoderReader::new(data.as_bytes(), &STANDARD),
        )
    };
    context.host.show(troupe_task::blocking(load).await??).await
}
