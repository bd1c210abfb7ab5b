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
  const [child, updates] = [project.troupe("acp"), []];
  const { agent } = client({ name: "test" })
    .onNotification("session/update", ({ params }) => void updates.push(params.update))
    .onRequest("session/request_permission", async ({ params }) => ({ outcome: await decide(params) }))
    .connect(ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)));
  const greeting = await agent.request("initialize", { protocolVersion: PROTOCOL_VERSION, clientCapabilities: {} });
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
      (await agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] })).stopReason,
    setMode: (modeId) => agent.request("session/set_mode", { sessionId, modeId }),
    cancel: () => agent.notify("session/cancel", { sessionId }),
  };
}

test("a new session streams thoughts and text", options, async (t) => {
  const project = await startProject(t);
  const { greeting, prompt, text } = await openEditor(project);
  assert.equal(greeting.protocolVersion, PROTOCOL_VERSION);
  assert.equal(greeting.agentInfo.name, "troupe");
  assert.equal(greeting.agentCapabilities.loadSession, true);
  const held = gate();
  project.model.script([think("A greeting."), "Hello, ", held, "editor."]);
  const ended = prompt("Hi");
  await until("the first piece has come", () => text() === "Hello, ");
  held.open();
  assert.equal(await ended, "end_turn");
  assert.equal(text(), "Hello, editor.");
  assert.equal(text("agent_thought_chunk"), "A greeting.");
});

test("an edit is a tool call with a diff", options, async (t) => {
  const project = await startProject(t);
  const { prompt, of } = await openEditor(project);
  const edit = call("edit_file", { path: "parse.py", old: '","', new: '";"' });
  project.model.script([call("read_file", { path: "parse.py" })], [edit], ["Changed."]);
  assert.equal(await prompt("Use semicolons"), "end_turn");
  assert.match(project.read("parse.py"), /";"/);
  assert.deepEqual(
    of("tool_call").map((update) => update.kind),
    ["read", "edit"],
  );
  const {
    toolCallId,
    content: [diff],
  } = of("tool_call")[1];
  const later = of("tool_call_update").filter((update) => update.toolCallId === toolCallId);
  assert.deepEqual(
    later.map((update) => update.status),
    ["in_progress", "completed"],
  );
  assert(
    later.every((update) => !update.content),
    "later content would replace the diff",
  );
  assert.deepEqual([diff.type, diff.oldText, diff.newText], ["diff", '","', '";"']);
  assert.equal(diff.path, join(project.cwd, "parse.py"), "the protocol's paths are absolute");
});

test("the editor's answer to a permission request decides whether a command runs", options, async (t) => {
  const project = await startProject(t);
  const [asked, kinds] = [[], ["reject_once", "allow_once"]];
  const decide = ({ toolCall, options }) => {
    const wanted = kinds[asked.push(toolCall) - 1];
    return { outcome: "selected", optionId: options.find((option) => option.kind === wanted).optionId };
  };
  const { prompt, of } = await openEditor(project, { decide });
  const touch = (name) => [call("shell", { command: `touch ${name}`, escalate: "to fetch packages" })];
  project.model.script(touch("denied"), touch("allowed"), ["Finished."]);
  assert.equal(await prompt("Install it"), "end_turn");
  assert.deepEqual(
    asked.map((each) => each.title),
    ["touch denied", "touch allowed"],
  );
  assert.deepEqual(
    asked.map((each) => each.toolCallId),
    of("tool_call").map((each) => each.toolCallId),
  );
  assert.deepEqual([project.has("denied"), project.has("allowed")], [false, true]);
});

test("the mode can be set before the first turn and between turns", options, async (t) => {
  const project = await startProject(t);
  const { session, prompt, setMode } = await openEditor(project);
  assert.equal(session.modes.currentModeId, "coding");
  assert(session.modes.availableModes.some((mode) => mode.id === "qa"));
  await assert.rejects(setMode("juggling"));
  project.model.script(["One."], ["Two."]);
  for (const mode of ["qa", "coding"]) {
    await setMode(mode);
    await prompt("Go on");
  }
  assert.deepEqual(
    project.model.requests.map((request) => Boolean(request.tools?.length)),
    [false, true],
  );
});

test("cancel ends the turn, and the session goes on", options, async (t) => {
  const project = await startProject(t);
  const { prompt, cancel, text } = await openEditor(project);
  project.model.script(["Half", gate()], ["Again."], ["Still here."]);
  const ended = prompt("Start");
  await until("the reply has begun", () => text() === "Half");
  await cancel();
  assert.equal(await ended, "cancelled");
  assert.equal(await prompt("Once more"), "end_turn");
  assert.equal(text(), "HalfAgain.");
  // An editor's cancel can cross with the end of the turn that it was meant for.
  await cancel();
  assert.equal(await prompt("And again"), "end_turn", "a cancel between turns must not stop the next one");
});

test("another process loads the session, replays it and carries on", options, async (t) => {
  const project = await startProject(t);
  project.model.script([call("glob", { pattern: "*.py" })], ["One file."], ["Yes."]);
  const first = await openEditor(project);
  await first.prompt("Count the files");
  first.child.stdin.end();
  assert.deepEqual(await once(first.child, "exit"), [0, null]);
  const { text, of, prompt } = await openEditor(project, { sessionId: first.session.sessionId });
  assert.deepEqual([text("user_message_chunk"), text()], ["Count the files", "One file."]);
  assert.deepEqual(
    of("tool_call").map((update) => update.title),
    ["glob *.py"],
  );
  assert.equal(await prompt("Sure?"), "end_turn");
  assert.match(said(project.model.requests[2], "user"), /Count the files[^]*Sure\?/);
});
