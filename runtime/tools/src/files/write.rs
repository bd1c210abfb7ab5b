//! `write_file`, `edit_file` and `apply_patch`.

use super::{
    draft::{Draft, Knowledge},
    edit::{self, Miss},
    near,
    patch::{self, Action, FilePatch, Misplaced},
};
use crate::{DynTool, Site, fail, site::refuse_masks, spec};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;
use troupe_core::{
    approval::Ask,
    text::count,
    tool::{Call, Output, Tool, ToolError, ToolSpec},
};
use troupe_sandbox::Files;

/// Each edit passes over the whole file.
const MAX_EDITS: usize = 200;

/// What a call would do, and the words that report it.
struct Change {
    drafts: Vec<Draft>,
    summary: String,
}

struct Writer {
    spec: ToolSpec,
    keywords: &'static str,
    plan: fn(&Call, &Site, &Files) -> Result<Change, ToolError>,
}

pub fn tools() -> Vec<Arc<DynTool>> {
    let edits = r#"{"type":"array","items":{"type":"object","properties":{"old":{"type":"string"},
        "new":{"type":"string"},"replace_all":{"type":"boolean"}}}}"#;
    let write = Writer {
        spec: spec(
            "write_file",
            "Create a file, or replace one that you have read.",
            &[("path", "string", ""), ("content", "string", "")],
        ),
        keywords: "save new 写入 创建 保存 文件",
        plan: plan_write,
    };
    let edit = Writer {
        spec: spec(
            "edit_file",
            "Replace text in a file that you have read.",
            &[
                ("path", "string", ""),
                ("old?", "string", "Exact text, which must occur once"),
                ("new?", "string", ""),
                ("replace_all?", "boolean", ""),
                ("edits?", edits, "Several, in order: all or none"),
            ],
        ),
        keywords: "modify change patch 修改 编辑 替换 文件",
        plan: plan_edit,
    };
    let patch = Writer {
        spec: spec(
            "apply_patch",
            "Change files, all or none. Between `*** Begin Patch` and `*** End Patch` go `*** Add File: PATH`, \
             `*** Delete File: PATH`, or `*** Update File: PATH` with `@@` hunks of context, - and + lines.",
            &[("patch", "string", "")],
        ),
        keywords: "diff modify change 补丁 修改 文件",
        plan: plan_patch,
    };
    vec![Arc::new(write), Arc::new(edit), Arc::new(patch)]
}

fn plan_write(call: &Call, site: &Site, files: &Files) -> Result<Change, ToolError> {
    #[derive(Deserialize)]
    struct Arguments {
        path: String,
        content: String,
    }
    let Arguments { path, content } = call.arguments()?;
    let mut draft = Draft::open(&path, call, site, files)?;
    draft.require(Knowledge::Current)?;
    draft.new = Some(edit::with_endings_of(draft.old_text(), &content));
    let bytes = draft.bytes(site)?.unwrap_or_default().len();
    let kept = if bytes == content.len() {
        ""
    } else {
        ", keeping its encoding and line endings"
    };
    Ok(Change {
        summary: format!("Wrote {} to {}{kept}.", count(bytes, "byte"), draft.shown),
        drafts: vec![draft],
    })
}

#[derive(Deserialize)]
struct Edit {
    old: String,
    new: String,
    replace_all: Option<bool>,
}

#[derive(Deserialize)]
struct EditArguments {
    path: String,
    old: Option<String>,
    new: Option<String>,
    replace_all: Option<bool>,
    edits: Option<Vec<Edit>>,
}

impl EditArguments {
    fn into_edits(self) -> Result<Vec<Edit>, ToolError> {
        let mut edits = self.edits.unwrap_or_default();
        let is_blank = |text: &Option<String>| text.as_ref().is_none_or(String::is_empty);
        // Some models fill in every argument that there is.
        if edits.is_empty() || !is_blank(&self.old) || !is_blank(&self.new) {
            let (Some(old), Some(new)) = (self.old, self.new) else {
                return fail("Bad arguments for `edit_file`: give `old` and `new`, or `edits`");
            };
            if !edits.iter().any(|edit| edit.old == old && edit.new == new) {
                let replace_all = None;
                edits.insert(
                    0,
                    Edit {
                        old,
                        new,
                        replace_all,
                    },
                );
            }
        }
        if edits.len() > MAX_EDITS {
            return fail(format!(
                "a call takes {MAX_EDITS} edits at most; make several calls"
            ));
        }
        for edit in &mut edits {
            edit.replace_all = edit.replace_all.or(self.replace_all);
        }
        Ok(edits)
    }
}

/// A file that must exist, under the name that was meant.
fn open_existing(typed: &str, call: &Call, site: &Site, files: &Files) -> Result<Draft, ToolError> {
    let (place, respelled) = near::locate(files, typed)?;
    let meant = place.path.to_string_lossy();
    Draft::open(
        if respelled.is_some() { &meant } else { typed },
        call,
        site,
        files,
    )
}

fn plan_edit(call: &Call, site: &Site, files: &Files) -> Result<Change, ToolError> {
    let arguments: EditArguments = call.arguments()?;
    let mut draft = open_existing(&arguments.path, call, site, files)?;
    draft.require(Knowledge::Stale)?;
    let edits = arguments.into_edits()?;
    let mut text = draft.old_text().to_owned();
    let mut places = 0;
    let mut was_loose = false;
    for (edit, number) in edits.iter().zip(1..) {
        refuse_masks(&site.secrets.current(), &edit.old, text.as_bytes())?;
        let all = edit.replace_all == Some(true);
        let edited = edit::replace(&text, &edit.old, &edit.new, all).map_err(|miss| {
            let fault = describe_miss(miss, &edit.old, &draft, site);
            ToolError(match edits.len() {
                1 => fault,
                all => format!("Edit {number} of {all} failed, so none was made: {fault}"),
            })
        })?;
        text = edited.text;
        places += edited.places;
        was_loose |= edited.was_loose;
    }
    let mut summary = format!("Changed {} in {}.", count(places, "place"), draft.shown);
    if was_loose {
        summary += " `old` differed in whitespace or quotes, and the file's own were kept.";
    }
    draft.new = Some(text);
    let drafts = vec![draft];
    Ok(Change { drafts, summary })
}

fn describe_miss(miss: Miss, old: &str, draft: &Draft, site: &Site) -> String {
    let shown = &draft.shown;
    match miss {
        Miss::Empty => "`old` is empty; give the text to replace".into(),
        Miss::Unchanged => "`old` and `new` are the same".into(),
        Miss::NotFound => format!("`old` is not in {shown}{}", what_is_there(old, draft, site)),
        Miss::SeveralLoose(lines) => format!(
            "`old` is not in {shown} exactly, and nearly so at lines {:?}; copy it exactly, or add the lines around it",
            &lines[..lines.len().min(10)]
        ),
        Miss::Several(lines) => {
            let first: Vec<String> = lines.iter().take(10).map(usize::to_string).collect();
            format!(
                "`old` occurs {} times in {shown}, at lines {}; add the lines around it, or set replace_all",
                lines.len(),
                first.join(", ")
            )
        }
    }
}

fn what_is_there(wanted: &str, draft: &Draft, site: &Site) -> String {
    let is_stale = draft
        .existing
        .as_ref()
        .is_some_and(|file| file.knowledge == Knowledge::Stale);
    let stale = if is_stale {
        ", which has changed since you read it"
    } else {
        ""
    };
    match edit::nearest(draft.old_text(), wanted, &site.secrets.current()) {
        Some(lines) => format!("{stale}. The nearest text is:\n{lines}"),
        None => format!("{stale}, and nothing there is like it; read it again"),
    }
}

fn read_patch(patch: &str) -> Result<Vec<FilePatch>, ToolError> {
    let parsed = patch::parse(patch).and_then(|files| {
        if files.iter().any(|file| file.path.is_empty()) {
            return Err("it names no file; start with `*** Update File: PATH`".into());
        }
        Ok(files)
    });
    parsed.map_err(|fault| ToolError(format!("The patch cannot be read: {fault}")))
}

fn plan_patch(call: &Call, site: &Site, files: &Files) -> Result<Change, ToolError> {
    #[derive(Deserialize)]
    struct Arguments {
        patch: String,
    }
    let Arguments { patch } = call.arguments()?;
    let mut drafts: Vec<Draft> = Vec::new();
    for FilePatch { path, action } in read_patch(&patch)? {
        // A patch may come back to a file, as when it deletes one and adds it again.
        let shown = files.shown(&files.locate(&path, false)?.path);
        let mut draft = match drafts.iter().position(|draft| draft.shown == shown) {
            Some(earlier) => drafts.remove(earlier),
            None if matches!(action, Action::Add(_)) => Draft::open(&path, call, site, files)?,
            None => open_existing(&path, call, site, files)?,
        };
        match action {
            Action::Add(content) => {
                draft.require(Knowledge::Current)?;
                draft.new = Some(edit::with_endings_of(draft.old_text(), &content));
            }
            Action::Delete => {
                refuse_link(&path, files)?;
                draft.require(Knowledge::Current)?;
                draft.new = None;
            }
            // Its context lines show that the model knows the place.
            Action::Update { move_to, hunks } => {
                let text = draft.new.take().unwrap_or_default();
                let patched = patch::apply(&text, &hunks);
                draft.new = Some(patched.map_err(|fault| describe_misplaced(fault, &draft, site))?);
                if let Some(target) = move_to.filter(|target| *target != path) {
                    refuse_link(&path, files)?;
                    let mut moved = Draft::open(&target, call, site, files)?;
                    if moved.existing.is_some()
                        || drafts.iter().any(|draft| draft.shown == moved.shown)
                    {
                        return fail(format!("{target} exists, so {path} cannot be moved there"));
                    }
                    moved.take_over(&draft);
                    moved.new = draft.new.take();
                    drafts.push(moved);
                }
            }
        }
        if drafts.iter().any(|earlier| earlier.shown == draft.shown) {
            return fail(format!("the patch names {} in two ways", draft.shown));
        }
        drafts.push(draft);
    }
    drafts.retain(|draft| draft.existing.is_some() || draft.new.is_some());
    let describe = |draft: &Draft| match (&draft.existing, &draft.new) {
        (None, _) => format!("\nA {}", draft.shown),
        (_, None) => format!("\nD {}", draft.shown),
        _ => format!("\nM {}", draft.shown),
    };
    let list: String = drafts.iter().map(describe).collect();
    let summary = format!("Changed {}:{list}", count(drafts.len(), "file"));
    Ok(Change { drafts, summary })
}

/// A path is followed to its file, which is not what removing a link should remove.
fn refuse_link(typed: &str, files: &Files) -> Result<(), ToolError> {
    if let (_, Some(note)) = near::locate(files, typed)? {
        return fail(format!(
            "Nothing was changed: {note} To remove or move it, use that name"
        ));
    }
    if files.reach(&files.workspace().join(typed)).is_symlink() {
        return fail(format!(
            "{typed} is a link; remove or move it with a command"
        ));
    }
    Ok(())
}

fn describe_misplaced(fault: Misplaced<'_>, draft: &Draft, site: &Site) -> ToolError {
    let shown = &draft.shown;
    let opening = |text: &str| troupe_core::text::one_line(text, 60);
    ToolError(match fault {
        Misplaced::NotFound(text) => format!(
            "Nothing was changed: the hunk at `{}` is not in {shown}{}",
            opening(text),
            what_is_there(text, draft, site)
        ),
        Misplaced::Several(text) => format!(
            "Nothing was changed: the hunk at `{}` fits several places in {shown}; add context",
            opening(text)
        ),
    })
}

/// The calls of `edit_file` and `write_file` that an `apply_patch` amounts to, for the hooks that
/// guard those.
pub fn patch_as_calls(arguments: &Value) -> Vec<(&'static str, Value)> {
    let files = patch::parse(arguments["patch"].as_str().unwrap_or_default());
    let write =
        |path: &str, content: &str| ("write_file", json!({"path": path, "content": content}));
    let mut calls = Vec::new();
    for FilePatch { path, action } in files.unwrap_or_default() {
        match action {
            Action::Add(content) => calls.push(write(&path, &content)),
            Action::Delete => calls.push(write(&path, "")),
            Action::Update { move_to, hunks } => {
                for hunk in &hunks {
                    calls.push((
                        "edit_file",
                        json!({"path": path, "old": hunk.old, "new": hunk.new}),
                    ));
                }
                if let Some(target) = move_to {
                    calls.extend([write(&target, ""), write(&path, "")]);
                }
            }
        }
    }
    calls
}

/// A call as hooks should judge it: one for each change that it makes, under the path that is meant.
/// It blocks.
pub fn calls_for_hooks(name: &str, arguments: &Value, files: &Files) -> Vec<(String, Value)> {
    let mut calls = vec![(name, arguments.clone())];
    if name == "apply_patch" {
        calls.extend(patch_as_calls(arguments));
    }
    if let Some(edits) = arguments["edits"]
        .as_array()
        .filter(|_| name == "edit_file")
    {
        calls.retain(|_| arguments["old"].is_string() || edits.is_empty());
        let single = |edit: &Value| json!({"path": arguments["path"], "old": edit["old"], "new": edit["new"]});
        calls.extend(
            edits
                .iter()
                .take(MAX_EDITS)
                .map(|edit| (name, single(edit))),
        );
    }
    for (name, arguments) in &mut calls {
        if ["read_file", "edit_file", "view_image", "glob", "grep"].contains(name)
            && let Some(typed) = arguments["path"].as_str()
            && let Ok((meant, Some(_))) = near::locate(files, typed)
        {
            arguments["path"] = files.shown(&meant.path).into();
        }
    }
    calls
        .into_iter()
        .map(|(name, arguments)| (name.into(), arguments))
        .collect()
}

fn commit(change: Change, call: &Call, site: &Site, files: &Files) -> Result<Output, ToolError> {
    let mut contents = Vec::new();
    for draft in &change.drafts {
        draft.check_leave(call)?;
        contents.push(draft.bytes(site)?);
    }
    let mut output = Output::from(change.summary);
    for (draft, bytes) in change.drafts.iter().zip(contents) {
        match draft.commit(bytes.as_deref(), site, files) {
            Ok(seen) => output.seen.push(seen),
            Err(error) if output.seen.is_empty() => return Err(error),
            Err(error) => {
                let done: Vec<&str> = output.seen.iter().map(|seen| &*seen.path).collect();
                output.text = format!("{}. Only these were changed: {}", error.0, done.join(", "));
                output.is_error = true;
                return Ok(output);
            }
        }
    }
    for remark in change.drafts.iter().flat_map(Draft::remarks) {
        output.text += &format!("\n[{remark}]");
    }
    Ok(output)
}

#[async_trait]
impl Tool<Site> for Writer {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn keywords(&self) -> &str {
        self.keywords
    }

    async fn review(&self, call: &Call, site: &Arc<Site>) -> Result<Vec<Ask>, ToolError> {
        let call = call.clone();
        let plan = self.plan;
        site.with_files(move |site, files| {
            // A call that cannot be made asks for nothing, and says why when it runs.
            let drafts = plan(&call, site, files)
                .map(|change| change.drafts)
                .unwrap_or_default();
            Ok(drafts.iter().filter_map(Draft::ask).collect())
        })
        .await
    }

    async fn run(&self, call: &Call, site: &Arc<Site>) -> Result<Output, ToolError> {
        let call = call.clone();
        let plan = self.plan;
        site.with_files(move |site, files| commit(plan(&call, site, files)?, &call, site, files))
            .await
    }
}
