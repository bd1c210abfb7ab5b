//! `write_file`, `edit_file` and `apply_patch`.

use super::{
    change::{FileChange, ReadState},
    edit::{self, ReplaceError},
    hook_calls, near,
    patch::{self, FilePatch, Misplaced, PatchAction},
};
use crate::{
    CUT_NOTE, Call, HookCall, Output, TextEdit, Tool, ToolContext, ToolError,
    context::refuse_masks, refuse,
};
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use std::sync::Arc;
use troupe_core::{
    approval::Ask,
    text::count,
    tool::{
        Substitute, ToolKind, ToolSpec, ToolTraits,
        names::{APPLY_PATCH, EDIT_FILE, WRITE_FILE},
    },
};
use troupe_sandbox::Files;

/// Each edit passes over the whole file.
const MAX_EDITS: usize = 200;
/// Of the old text that is logged for a file that is written over.
const MAX_REPLACED_BYTES: usize = 1_000_000;

/// What a call would do, and the words that report it.
struct WritePlan {
    changes: Vec<FileChange>,
    summary: String,
}

/// A tool that changes files. The three differ only in how they read their arguments.
struct WriteTool {
    spec: ToolSpec,
    traits: ToolTraits,
    plan: fn(&Call, &ToolContext, &Files) -> Result<WritePlan, ToolError>,
    edits: fn(&Value) -> Vec<TextEdit>,
    hook_calls: fn(&Value, &Files) -> Vec<HookCall>,
}

pub fn tools() -> Vec<Arc<dyn Tool>> {
    let write = WriteTool {
        spec: ToolSpec::new::<WriteArguments>(
            WRITE_FILE,
            "Create a file, or replace one that you have read.",
        ),
        traits: ToolTraits::new(ToolKind::Edit, "save new 写入 创建 保存 文件"),
        plan: plan_write,
        edits: hook_calls::edits_of_write_file,
        hook_calls: |arguments, _| vec![HookCall::new(WRITE_FILE, arguments.clone())],
    };
    let edit = WriteTool {
        spec: ToolSpec::new::<EditArguments>(
            EDIT_FILE,
            "Replace text in a file that you have read.",
        ),
        traits: ToolTraits::new(ToolKind::Edit, "modify change patch 修改 编辑 替换 文件"),
        plan: plan_edit,
        edits: hook_calls::edits_of_edit_file,
        hook_calls: |arguments, files| hook_calls::of_edit_file(arguments, MAX_EDITS, files),
    };
    let patch = WriteTool {
        spec: ToolSpec::new::<PatchArguments>(
            APPLY_PATCH,
            "Change files, all or none. Between `*** Begin Patch` and `*** End Patch` go `*** Add File: PATH`, \
             `*** Delete File: PATH`, or `*** Update File: PATH` with `@@` hunks of context, - and + lines.",
        ),
        traits: ToolTraits {
            substitute: Some(Substitute {
                replaces: EDIT_FILE,
                suits_model: was_trained_on_patches,
            }),
            ..ToolTraits::new(ToolKind::Edit, "diff modify change 补丁 修改 文件")
        },
        plan: plan_patch,
        edits: hook_calls::edits_of_patch,
        hook_calls: patch_for_hooks,
    };
    vec![Arc::new(write), Arc::new(edit), Arc::new(patch)]
}

fn was_trained_on_patches(model: &str) -> bool {
    let name = model.rsplit('/').next().unwrap_or(model).to_lowercase();
    let families = ["gpt-4.1", "gpt-5", "gpt-6", "gpt-oss", "o3", "o4"];
    name.contains("codex") || families.iter().any(|family| name.starts_with(family))
}

/// A hook that guards `edit_file` or `write_file` must see a patch too.
fn patch_for_hooks(arguments: &Value, files: &Files) -> Vec<HookCall> {
    let mut calls = vec![HookCall::new(APPLY_PATCH, arguments.clone())];
    for edit in hook_calls::edits_of_patch(arguments) {
        calls.push(hook_calls::of_edit(edit, files));
    }
    calls
}

#[derive(Deserialize, JsonSchema)]
struct WriteArguments {
    path: String,
    content: String,
}

fn plan_write(call: &Call, context: &ToolContext, files: &Files) -> Result<WritePlan, ToolError> {
    let WriteArguments { path, content } = call.arguments()?;
    let mut change = FileChange::open(&path, call, context, files)?;
    change.require(ReadState::Current)?;
    // A script sees a file's line endings, and so means those that it writes.
    change.new = Some(if call.is_inner() {
        content.clone()
    } else {
        edit::with_endings_of(change.old_text(), &content)
    });
    let bytes = change.bytes(context)?.unwrap_or_default().len();
    let kept = if bytes == content.len() {
        ""
    } else {
        ", keeping its encoding and line endings"
    };
    Ok(WritePlan {
        summary: format!("Wrote {} to {}{kept}.", count(bytes, "byte"), change.shown),
        changes: vec![change],
    })
}

#[derive(Deserialize, JsonSchema)]
struct Edit {
    old: String,
    new: String,
    replace_all: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
struct EditArguments {
    path: String,
    /// Exact text, which must occur once
    old: Option<String>,
    new: Option<String>,
    replace_all: Option<bool>,
    /// Several, in order: all or none
    edits: Option<Vec<Edit>>,
}

impl EditArguments {
    fn into_edits(self) -> Result<Vec<Edit>, ToolError> {
        let mut edits = self.edits.unwrap_or_default();
        let is_blank = |text: &Option<String>| text.as_ref().is_none_or(String::is_empty);
        // Some models fill in every argument that there is.
        if edits.is_empty() || !is_blank(&self.old) || !is_blank(&self.new) {
            let (Some(old), Some(new)) = (self.old, self.new) else {
                return Err(ToolError::BadArguments {
                    tool: EDIT_FILE.into(),
                    cause: "give `old` and `new`, or `edits`".into(),
                });
            };
            if !edits.iter().any(|edit| edit.old == old && edit.new == new) {
                let edit = Edit {
                    old,
                    new,
                    replace_all: None,
                };
                edits.insert(0, edit);
            }
        }
        if edits.len() > MAX_EDITS {
            return refuse(format!(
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
fn open_existing(
    typed: &str,
    call: &Call,
    context: &ToolContext,
    files: &Files,
) -> Result<FileChange, ToolError> {
    let (place, respelled) = near::locate(files, typed)?;
    match respelled {
        Some(_) => FileChange::open(&place.path.to_string_lossy(), call, context, files),
        None => FileChange::open(typed, call, context, files),
    }
}

fn plan_edit(call: &Call, context: &ToolContext, files: &Files) -> Result<WritePlan, ToolError> {
    let arguments: EditArguments = call.arguments()?;
    let mut change = open_existing(&arguments.path, call, context, files)?;
    change.require(ReadState::Stale)?;
    let edits = arguments.into_edits()?;
    let masker = context.secrets().current();
    let concealed = masker.conceal(change.old_text(), call.admitted.arguments());
    let mut text = concealed.text.to_string();
    let mut places = 0;
    let mut was_loose = false;
    for (edit, number) in edits.iter().zip(1..) {
        refuse_masks(&masker, &edit.old, text.as_bytes())?;
        let all = edit.replace_all == Some(true);
        let edited = edit::replace(&text, &edit.old, &edit.new, all).map_err(|error| {
            let cause = describe_replace_error(error, &edit.old, &change, context);
            ToolError::Refused(match edits.len() {
                1 => cause,
                total => format!("Edit {number} of {total} failed, so none was made: {cause}"),
            })
        })?;
        text = edited.text;
        places += edited.places;
        was_loose |= edited.was_loose;
    }
    let mut summary = format!("Changed {} in {}.", count(places, "place"), change.shown);
    if was_loose {
        summary += " `old` differed in whitespace or quotes, and the file's own were kept.";
    }
    change.new = Some(concealed.restore(text));
    let changes = vec![change];
    Ok(WritePlan { changes, summary })
}

fn describe_replace_error(
    error: ReplaceError,
    old: &str,
    change: &FileChange,
    context: &ToolContext,
) -> String {
    let shown = &change.shown;
    match error {
        ReplaceError::Empty => "`old` is empty; give the text to replace".into(),
        ReplaceError::Unchanged => "`old` and `new` are the same".into(),
        ReplaceError::NotFound => format!(
            "`old` is not in {shown}{}",
            what_is_there(old, change, context)
        ),
        ReplaceError::SeveralLoose(lines) => format!(
            "`old` is not in {shown} exactly, and nearly so at lines {:?}; copy it exactly, or add the lines around it",
            &lines[..lines.len().min(10)]
        ),
        ReplaceError::Several(lines) => {
            let first: Vec<String> = lines.iter().take(10).map(usize::to_string).collect();
            format!(
                "`old` occurs {} times in {shown}, at lines {}; add the lines around it, or set replace_all",
                lines.len(),
                first.join(", ")
            )
        }
    }
}

/// The end of a sentence that says `wanted` is not in the file, with the text most like it.
fn what_is_there(wanted: &str, change: &FileChange, context: &ToolContext) -> String {
    let is_stale = change
        .existing
        .as_ref()
        .is_some_and(|file| file.read_state == ReadState::Stale);
    let stale = if is_stale {
        ", which has changed since you read it"
    } else {
        ""
    };
    match edit::nearest(change.old_text(), wanted, &context.secrets().current()) {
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
    parsed.map_err(|error| ToolError::Refused(format!("The patch cannot be read: {error}")))
}

#[derive(Deserialize, JsonSchema)]
struct PatchArguments {
    patch: String,
}

fn plan_patch(call: &Call, context: &ToolContext, files: &Files) -> Result<WritePlan, ToolError> {
    let PatchArguments { patch } = call.arguments()?;
    let mut changes: Vec<FileChange> = Vec::new();
    for FilePatch { path, action } in read_patch(&patch)? {
        // A patch may come back to a file, as when it deletes one and adds it again.
        let shown = files.shown(&files.locate(&path, false)?.path);
        let mut change = match changes.iter().position(|change| change.shown == shown) {
            Some(earlier) => changes.remove(earlier),
            None if matches!(action, PatchAction::Add(_)) => {
                FileChange::open(&path, call, context, files)?
            }
            None => open_existing(&path, call, context, files)?,
        };
        match action {
            PatchAction::Add(content) => {
                change.require(ReadState::Current)?;
                change.new = Some(edit::with_endings_of(change.old_text(), &content));
            }
            PatchAction::Delete => {
                refuse_link(&path, files)?;
                change.require(ReadState::Current)?;
                change.new = None;
            }
            // Its context lines show that the model knows the place.
            PatchAction::Update { move_to, hunks } => {
                let text = change.new.take().unwrap_or_default();
                let concealed = context
                    .secrets()
                    .current()
                    .conceal(&text, call.admitted.arguments());
                let patched = patch::apply(&concealed.text, &hunks)
                    .map_err(|error| describe_misplaced(error, &change, context))?;
                change.new = Some(concealed.restore(patched));
                if let Some(target) = move_to.filter(|target| *target != path) {
                    refuse_link(&path, files)?;
                    let mut moved = FileChange::open(&target, call, context, files)?;
                    let is_planned = changes.iter().any(|other| other.shown == moved.shown);
                    if moved.existing.is_some() || is_planned {
                        return refuse(format!("{target} exists, so {path} cannot be moved there"));
                    }
                    moved.take_over(&change);
                    moved.new = change.new.take();
                    changes.push(moved);
                }
            }
        }
        if changes.iter().any(|earlier| earlier.shown == change.shown) {
            return refuse(format!("the patch names {} in two ways", change.shown));
        }
        changes.push(change);
    }
    changes.retain(|change| change.existing.is_some() || change.new.is_some());
    let summary = summarise_patch(&changes);
    Ok(WritePlan { changes, summary })
}

/// Lists the files as added, deleted or modified.
fn summarise_patch(changes: &[FileChange]) -> String {
    let mut summary = format!("Changed {}:", count(changes.len(), "file"));
    for change in changes {
        let status = match (&change.existing, &change.new) {
            (None, _) => 'A',
            (_, None) => 'D',
            _ => 'M',
        };
        summary += &format!("\n{status} {}", change.shown);
    }
    summary
}

/// Refuses to remove or move a link or a respelled name. A path is followed to its file, which is
/// not what removing a link should remove.
fn refuse_link(typed: &str, files: &Files) -> Result<(), ToolError> {
    if let (_, Some(note)) = near::locate(files, typed)? {
        return refuse(format!(
            "Nothing was changed: {note} To remove or move it, use that name"
        ));
    }
    if files.reach(&files.workspace().join(typed)).is_symlink() {
        return refuse(format!(
            "{typed} is a link; remove or move it with a command"
        ));
    }
    Ok(())
}

fn describe_misplaced(
    error: Misplaced<'_>,
    change: &FileChange,
    context: &ToolContext,
) -> ToolError {
    let shown = &change.shown;
    let opening = |text: &str| troupe_core::text::one_line(text, 60);
    ToolError::Refused(match error {
        Misplaced::NotFound(text) => format!(
            "Nothing was changed: the hunk at `{}` is not in {shown}{}",
            opening(text),
            what_is_there(text, change, context)
        ),
        Misplaced::Several(text) => format!(
            "Nothing was changed: the hunk at `{}` fits several places in {shown}; add context",
            opening(text)
        ),
    })
}

/// Makes the changes, once every one of them has been checked.
fn commit(
    plan: WritePlan,
    call: &Call,
    context: &ToolContext,
    files: &Files,
) -> Result<Output, ToolError> {
    let mut contents = Vec::new();
    for change in &plan.changes {
        change.check_approval(call)?;
        contents.push(change.bytes(context)?);
    }
    let mut output = Output::from(plan.summary);
    for (change, bytes) in plan.changes.iter().zip(contents) {
        match change.commit(bytes.as_deref(), context, files) {
            Ok(seen) => output.seen.push(seen),
            Err(error) if output.seen.is_empty() => return Err(error),
            Err(error) => {
                let done: Vec<&str> = output.seen.iter().map(|seen| &*seen.path).collect();
                output.text = format!("{error}. Only these were changed: {}", done.join(", "));
                output.is_error = true;
                return Ok(output);
            }
        }
    }
    if let [change] = &plan.changes[..]
        && change.existing.is_some()
        && call.admitted.name() == WRITE_FILE
    {
        let masker = context.secrets().current();
        let old = masker.mask(change.old_text());
        output.replaced = Some(troupe_core::text::cut(&old, MAX_REPLACED_BYTES, CUT_NOTE).into());
    }
    for remark in plan.changes.iter().flat_map(FileChange::remarks) {
        if call.is_inner() {
            output.remarks.push(remark);
        } else {
            output.text += &format!("\n[{remark}]");
        }
    }
    Ok(output)
}

#[async_trait]
impl Tool for WriteTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn traits(&self) -> ToolTraits {
        self.traits
    }

    fn edits(&self, arguments: &Value) -> Vec<TextEdit> {
        (self.edits)(arguments)
    }

    fn hook_calls(&self, arguments: &Value, files: &Files) -> Vec<HookCall> {
        (self.hook_calls)(arguments, files)
    }

    async fn review(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Vec<Ask>, ToolError> {
        let call = call.clone();
        let plan = self.plan;
        context
            .with_files(move |context, files| {
                // A call that cannot be made asks for nothing, and says why when it runs.
                let changes = plan(&call, context, files)
                    .map(|planned| planned.changes)
                    .unwrap_or_default();
                Ok(changes.iter().filter_map(FileChange::ask).collect())
            })
            .await
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let call = call.clone();
        let plan = self.plan;
        context
            .with_files(move |context, files| {
                commit(plan(&call, context, files)?, &call, context, files)
            })
            .await
    }
}
