// `troupe acp`, driven by the protocol's official client.

import assert from "node:assert/strict";
import { once } from "node:events";
import { join } from "node:path";
import { Readable, Writable } from "node:stream";
import { test } from "node:test";
import { client, ndJsonStream, PROTOCOL_VERSION } from "@agentclientprotocol/sdk";
import { call, gate, said, think } from "./model.js";
import { PATIENCE_MS, startProject, until } from "./project.js";

const options = { timeout: 2 * PATIENCE_MS };

/** Opens a new session, or loads the one that is named. `decide` answers permission requests. */
async function openEditor(project, { sessionId, decide } = {}) {
  const child = project.troupe("acp");
  const updates = [];
  const { agent } = client({ name: "test" })
    .onNotification("session/update", ({ params }) => void updates.push(params.update))
    .onRequest("session/request_permission", async ({ params }) => ({
      outcome: await decide(params),
    }))
    .connect(ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)));
  const greeting = await agent.request("initialize", {
    protocolVersion: PROTOCOL_VERSION,
    clientCapabilities: {},
  });
  const place = { cwd: project.cwd, mcpServers: [], sessionId };
  const session = await agent.request(sessionId ? "session/load" : "session/new", place);
  sessionId ??= session.sessionId;
  const of = (kind) => updates.filter((update) => update.sessionUpdate === kind);
  return {
    child,
    greeting,
    session,
    of,
    text: (kind = "agent_message_chunk") =>
      of(kind)
        .map((update) => update.content.text)
        .join(""),
    prompt: async (text) =>
      (await agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] }))
        .stopReason,
    setMode: (modeId) => agent.request("session/set_mode", { sessionId, modeId }),
    cancel: () => agent.notify("session/cancel", { sessionId }),
  };
}

test("the greeting says what the agent is", options, async (t) => {
  const { greeting } = await openEditor(await startProject(t));
  assert.equal(greeting.protocolVersion, PROTOCOL_VERSION);
  assert.equal(greeting.agentInfo.name, "troupe");
  assert.equal(greeting.agentCapabilities.loadSession, true);
});

test("text is passed on while it streams", options, async (t) => {
  const project = await startProject(t);
  const { prompt, text } = await openEditor(project);
  const held = gate();
  project.model.script([think("A greeting."), "Hello, ", held, "editor."]);
  const ended = prompt("Hi");
  await until("the first piece has come", () => text() === "Hello, ");
  held.open();
  assert.equal(await ended, "end_turn");
  assert.equal(text(), "Hello, editor.");
});

test("reasoning is passed on as thoughts", options, async (t) => {
  const project = await startProject(t);
  const { prompt, text } = await openEditor(project);
  project.model.script([think("A greeting."), "Hello."]);
  await prompt("Hi");
  assert.equal(text("agent_thought_chunk"), "A greeting.");
});

/** Runs a turn that reads `parse.py` and edits it. */
async function editParser(t) {
  const project = await startProject(t);
  const { prompt, of } = await openEditor(project);
  const edit = call("edit_file", { path: "parse.py", old: '","', new: '";"' });
  project.model.script([call("read_file", { path: "parse.py" })], [edit], ["Changed."]);
  assert.equal(await prompt("Use semicolons"), "end_turn");
  assert.match(project.read("parse.py"), /";"/);
  return { project, of };
}

test("each tool call has its kind", options, async (t) => {
  const { of } = await editParser(t);
  const kinds = of("tool_call").map((update) => update.kind);
  assert.deepEqual(kinds, ["read", "edit"]);
});

test("an edit comes with its diff", options, async (t) => {
  const { project, of } = await editParser(t);
  const [diff] = of("tool_call")[1].content;
  assert.equal(diff.type, "diff");
  assert.equal(diff.oldText, '","');
  assert.equal(diff.newText, '";"');
  assert.equal(diff.path, join(project.cwd, "parse.py"), "the protocol's paths are absolute");
});

test("later updates of an edit change only its status", options, async (t) => {
  const { of } = await editParser(t);
  const { toolCallId } = of("tool_call")[1];
  const later = of("tool_call_update").filter((update) => update.toolCallId === toolCallId);
  const statuses = later.map((update) => update.status);
  assert.deepEqual(statuses, ["in_progress", "completed"]);
  for (const update of later) assert(!update.content, "later content would replace the diff");
});

/** Runs a turn with two permission requests. The editor rejects the first and allows the second. */
async function answerTwoRequests(t) {
  const project = await startProject(t);
  const asked = [];
  const answers = ["reject_once", "allow_once"];
  const decide = ({ toolCall, options }) => {
    asked.push(toolCall);
    const wanted = answers.shift();
    return {
      outcome: "selected",
      optionId: options.find((option) => option.kind === wanted).optionId,
    };
  };
  const { prompt, of } = await openEditor(project, { decide });
  const touch = (name) => [
    call("shell", { command: `touch ${name}`, escalate: "to fetch packages" }),
  ];
  project.model.script(touch("denied"), touch("allowed"), ["Finished."]);
  assert.equal(await prompt("Install it"), "end_turn");
  return { project, asked, of };
}

test("a permission request names its tool call", options, async (t) => {
  const { asked, of } = await answerTwoRequests(t);
  const titles = asked.map((each) => each.title);
  assert.deepEqual(titles, ["touch denied", "touch allowed"]);
  const ids = (calls) => calls.map((each) => each.toolCallId);
  assert.deepEqual(ids(asked), ids(of("tool_call")));
});

test(
  "the editor's answer to a permission request decides whether a command runs",
  options,
  async (t) => {
    const { project } = await answerTwoRequests(t);
    assert.equal(project.has("denied"), false);
    assert.equal(project.has("allowed"), true);
  },
);

test("a new session lists its modes", options, async (t) => {
  const { session } = await openEditor(await startProject(t));
  assert.equal(session.modes.currentModeId, "coding");
  assert(session.modes.availableModes.some((mode) => mode.id === "qa"));
});

test("an unknown mode is refused", options, async (t) => {
  const { setMode } = await openEditor(await startProject(t));
  await assert.rejects(setMode("juggling"));
});

test("the mode can be set before any turn", options, async (t) => {
  const project = await startProject(t);
  const { prompt, setMode } = await openEditor(project);
  project.model.script(["One."], ["Two."]);
  for (const mode of ["qa", "coding"]) {
    await setMode(mode);
    await prompt("Go on");
  }
  const hadTools = project.model.requests.map((request) => Boolean(request.tools?.length));
  assert.deepEqual(hadTools, [false, true]);
});

test("cancel ends only the running turn", options, async (t) => {
  const project = await startProject(t);
  const { prompt, cancel, text } = await openEditor(project);
  project.model.script(["Half", gate()], ["Again."]);
  const ended = prompt("Start");
  await until("the reply has begun", () => text() === "Half");
  await cancel();
  assert.equal(await ended, "cancelled");
  assert.equal(await prompt("Once more"), "end_turn");
  assert.equal(text(), "HalfAgain.");
});

// An editor's cancel can cross with the end of the turn that it was meant for.
test("a cancel between turns does not stop the next one", options, async (t) => {
  const project = await startProject(t);
  const { prompt, cancel } = await openEditor(project);
  project.model.script(["Done."], ["Still here."]);
  assert.equal(await prompt("Start"), "end_turn");
  await cancel();
  assert.equal(await prompt("And again"), "end_turn");
});

/** Runs a turn, closes its editor, and loads the session in another process. */
async function reopenSession(project) {
  project.model.script([call("glob", { pattern: "*.py" })], ["One file."], ["Yes."]);
  const first = await openEditor(project);
  await first.prompt("Count the files");
  first.child.stdin.end();
  assert.deepEqual(await once(first.child, "exit"), [0, null]);
  return openEditor(project, { sessionId: first.session.sessionId });
}

test("a loaded session is replayed to the editor", options, async (t) => {
  const { text, of } = await reopenSession(await startProject(t));
  assert.equal(text("user_message_chunk"), "Count the files");
  assert.equal(text(), "One file.");
  const titles = of("tool_call").map((update) => update.title);
  assert.deepEqual(titles, ["glob *.py"]);
});

test("a loaded session carries on with its history", options, async (t) => {
  const project = await startProject(t);
  const { prompt } = await reopenSession(project);
  assert.equal(await prompt("Sure?"), "end_turn");
  assert.match(said(project.model.requests[2], "user"), /Count the files[^]*Sure\?/);
});

test("a mode holds for a prompt that is sent right behind it", options, async (t) => {
  const project = await startProject(t);
  const { prompt, setMode } = await openEditor(project);
  for (const mode of ["qa", "coding", "qa"]) {
    project.model.script(["Done."]);
    await Promise.all([setMode(mode), prompt("go")]);
    assert.equal(Boolean(project.model.requests.at(-1).tools?.length), mode === "coding");
  }
});

test("a turn that is started from outside shows in the editor", options, async (t) => {
  const project = await startProject(t);
  const { prompt, session, text } = await openEditor(project);
  project.model.script(["First."], ["From outside."]);
  await prompt("go");
  await once(project.troupe("send", session.sessionId, "again"), "exit");
  await until("its reply is shown", () => text().includes("From outside."));
});

test("a file that is written over comes with its old text", options, async (t) => {
  const project = await startProject(t);
  const { prompt, of } = await openEditor(project);
  const old = project.read("parse.py");
  const write = call("write_file", { path: "parse.py", content: "pass\n" });
  project.model.script([call("read_file", { path: "parse.py" })], [write], ["Done."]);
  await prompt("Empty it");
  const [diff] = of("tool_call_update").at(-1).content;
  assert.deepEqual([diff.oldText, diff.newText], [old, "pass\n"]);
});

test("a script's own calls and phases are passed on", options, async (t) => {
  const project = await startProject(t);
  const { prompt, of, text } = await openEditor(project);
  const code = `phase("查找"); await tools.glob({pattern: "*.py"})`;
  project.model.script([call("run_script", { code })], ["Done."]);
  await prompt("Count them");
  assert.equal(of("tool_call")[1].title, "glob *.py");
  assert.match(text("agent_thought_chunk"), /查找/);
});
