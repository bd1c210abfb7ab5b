// What a page shows is what happens.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { call, gate, said } from "./model.js";
import { until } from "./project.js";
import { openWorkbench } from "./workbench.js";

const hasTools = (request) => request.tools !== undefined;
const escalated = (name) => call("shell", { command: `touch ${name}`, escalate: "to fetch" });

test("after Back, a message goes in the mode that the box shows", async (t) => {
  const { model, turn, page } = await openWorkbench(t);
  const mode = page.getByLabel("Mode", { exact: true });
  await mode.selectOption("qa");
  await turn("One", "1");
  await page.goBack();
  await until("the choice is back", async () => (await mode.inputValue()) === "qa");
  await turn("Two", "2");
  assert.deepEqual(model.requests.map(hasTools), [false, false]);
});

test("a preset that does not exist is refused", async (t) => {
  const { configure, go, see, box } = await openWorkbench(t);
  configure('preset = "reviwer"');
  await go("/");
  await see("main .warning", /unknown preset `reviwer`.*reviewer/);
  assert.equal(await box.count(), 0);
});

test("each queued message has the mode that was chosen for it", async (t) => {
  const { model, send, see, page } = await openWorkbench(t);
  const held = gate();
  model.script([held, "0"], ["1"], ["Last."]);
  await send("Start");
  for (const mode of ["qa", "coding"]) {
    await page.getByLabel("Mode", { exact: true }).selectOption(mode);
    await send(`In ${mode}`, "Queue");
  }
  held.open();
  await see("#cards .assistant", "Last.");
  assert.deepEqual(model.requests.map(hasTools), [true, false, true]);
});

test("Resume takes the model that the box shows", async (t) => {
  const { model, send, status, click, see, page } = await openWorkbench(t);
  await page.getByLabel("Model").fill("wrnog");
  await send("Start");
  await status("failed");
  model.script(["Right."]);
  await page.getByLabel("Model").fill("");
  await click("Resume");
  await see("#cards .assistant", "Right.");
  assert.deepEqual([model.requests[0].model, model.requests.at(-1).model], ["wrnog", "scripted"]);
});

/** Has two sessions each wait for an approval. */
async function twoApprovals(t) {
  const workbench = await openWorkbench(t);
  const { model, send, go, see } = workbench;
  model.choose = (request) =>
    said(request, "tool") ? ["Done."] : [escalated(said(request, "user").split("\n")[0])];
  for (const name of ["first", "second"]) {
    await go("/");
    await send(name);
    await see(".prompt pre", name);
  }
  return workbench;
}

test("a double click allows only what it was aimed at", async (t) => {
  const { page, has } = await twoApprovals(t);
  const allow = page.locator(".prompt .primary:enabled").last();
  await allow.hover();
  await page.mouse.down();
  await page.mouse.up();
  await until("one is gone", async () => (await page.locator(".prompt").count()) === 1);
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await until("one has run", () => has("first") || has("second"));
  await page.reload();
  await allow.waitFor();
  assert.notEqual(has("first"), has("second"));
});

test("the inbox has each prompt under its session's title, and the tab their count", async (t) => {
  const { follow, see, texts, page } = await twoApprovals(t);
  await follow("Inbox (2)");
  await see("main .prompt");
  assert.deepEqual((await texts(".prompt a")).sort(), ["first", "second"]);
  assert.match(await page.title(), /^\(2\) /);
});

test("a prompt is notified, if that was asked for", async (t) => {
  const { model, send, go, page } = await openWorkbench(t);
  await page.addInitScript(() => {
    document.hasFocus = () => false;
    window.Notification = class {
      static permission = "granted";
      static requestPermission = async () => "granted";
      constructor(title) {
        window.notified = title;
      }
    };
  });
  await go("/inbox");
  await page.getByLabel("Notify me").check();
  await go("/");
  model.script([escalated("a")]);
  await send("装依赖");
  await page.waitForFunction(() => window.notified === "装依赖");
});

test("an image for a model that cannot see gives the error, and the text back", async (t) => {
  const { pasteImage, send, see, click, box, page, turn } = await openWorkbench(t, {
    flags: ["-c", "model.vision=false"],
  });
  await pasteImage();
  await send("What is this?");
  await see(".dropped", "cannot see images");
  await click("Edit again");
  assert.equal(await box.inputValue(), "What is this?");
  await page.click("#attached img");
  await turn("Never mind", "Fine.");
});

test("a turn that cannot begin says why, and goes on once that is mended", async (t) => {
  const { model, configure, send, see, click } = await openWorkbench(t);
  const held = gate();
  model.script([held, "One."], ["Two."]);
  await send("First");
  await send("Second", "Queue");
  configure("mode = ");
  held.open();
  await see("#cards .warning", "config.toml");
  configure("");
  await click("Resume");
  await see("#cards .assistant", "Two.");
});

test("a waiting message can be withdrawn, while its session runs or not", async (t) => {
  const { model, send, see, click, status, page } = await openWorkbench(t);
  model.script([gate()], ["Done."]);
  await send("Start");
  for (const text of ["Not this", "Nor this"]) await send(text, "Queue");
  await page.locator(".queued", { hasText: "Not this" }).getByText("Withdraw").click();
  await see(".queued", /Not this.*withdrawn/s);
  await click("Cancel");
  await status("interrupted");
  await click("Withdraw");
  await see(".queued", /Nor this.*withdrawn/s);
  await click("Resume");
  await status("done");
  assert.doesNotMatch(JSON.stringify(model.requests), /No[tr] this/);
});

test("a page says when serve is away, and goes on when it is back", async (t) => {
  const { model, send, see, click, status, stopServer, startServer, box, page } =
    await openWorkbench(t);
  model.script(["Half", gate()], ["The rest."]);
  await send("Start");
  await see("#live", "Half");
  await stopServer();
  await see("#offline:visible");
  await box.fill("Typed meanwhile");
  await box.press("Enter");
  await startServer();
  await page.locator("#offline").waitFor({ state: "hidden" });
  await status("interrupted");
  await click("Resume");
  await see("#cards .assistant", "The rest.");
  assert.equal(await box.inputValue(), "Typed meanwhile");
});

test("a wrong proof gets no cookie", async (t) => {
  const { origin } = await openWorkbench(t);
  const response = await fetch(`${origin}/rejoin`, {
    headers: { "x-troupe-proof": "0".repeat(64) },
  });
  assert.deepEqual([response.status, response.headers.get("set-cookie")], [401, null]);
});

test("a run whose own process is killed stops showing as running", async (t) => {
  const { model, troupe, see, status, page } = await openWorkbench(t);
  model.script(["Half", gate()]);
  const run = troupe("run", "From the terminal");
  await page.locator("aside a", { hasText: "From the terminal" }).click();
  await see("#live", "Half");
  run.kill("SIGKILL");
  await once(run, "exit");
  await status("interrupted");
  await see("aside .state", "interrupted");
});

test("eight open chats all work", async (t) => {
  const { turn, page } = await openWorkbench(t);
  await turn("One", "1");
  const others = await Promise.all(Array.from({ length: 7 }, () => page.context().newPage()));
  for (const other of others) await other.goto(page.url());
  await turn("Two", "Second.");
  for (const other of others) await other.getByText("Second.").waitFor();
});

test("typed text outlasts a reload and a visit to another page", async (t) => {
  const { box, go, page, turn } = await openWorkbench(t);
  await box.fill("写到一半");
  await go("/settings");
  await go("/");
  await page.reload();
  assert.equal(await box.inputValue(), "写到一半");
  await turn("写完了", "好。");
  await go("/");
  assert.equal(await box.inputValue(), "");
});

test("an error is a page", async (t) => {
  const { go, see, page } = await openWorkbench(t);
  for (const path of ["/nowhere", "/s/000000", "/s/000000/trace"]) {
    assert.equal((await go(path)).status(), 404);
    await see("main [role=alert]");
  }
  await page.context().clearCookies();
  assert.equal((await go("/teams")).status(), 401);
  await see("[role=alert]", "open the address that troupe printed");
});

test("sessions are listed by last use, and by project", async (t) => {
  const { turn, go, write, cwd, see, texts, page } = await openWorkbench(t);
  await turn("Older", "1");
  const older = page.url();
  await go("/");
  await turn("Newer", "2");
  await page.goto(older);
  await turn("Again", "3");
  await see("aside a:first-child", "Older");
  write("子项目/a", "");
  const body = JSON.stringify({ prompt: "Elsewhere", cwd: "子项目" });
  await page.evaluate((body) => fetch("/api/sessions", { method: "POST", body }), body);
  await see("aside a:first-child", "Elsewhere");
  await page.reload();
  await page.getByLabel("Project").selectOption(cwd);
  await see("aside a:first-child", "Older");
  assert.deepEqual(await texts("aside b"), ["Older", "Newer"]);
});

test("every session can be reached from the list", async (t) => {
  const { turn, click, page } = await openWorkbench(t);
  await turn("One", "1");
  await page.evaluate(async () => {
    for (let n = 0; n < 64; n++)
      await fetch(`/api/sessions/${document.body.dataset.session}/fork`, { method: "POST" });
  });
  await click("Show more");
  await page.locator("aside a").nth(64).waitFor();
});

test("a child and its parent link to each other", async (t) => {
  const { turn, follow, see } = await openWorkbench(t);
  await turn("Ask a child", "It knows.", [call("delegate", { prompt: "Count." })], ["Seven."]);
  await follow("The child's session");
  await see("#cards .assistant", "Seven.");
  await follow("Parent");
  await see("#cards .assistant", "It knows.");
});

test("a message that is sent in another mode waits for a turn of its own", async (t) => {
  const { model, send, see, page } = await openWorkbench(t);
  const held = gate();
  model.script([held, "0"], ["Last."]);
  await send("Start");
  await until("the turn has begun", () => model.requests.length === 1);
  await page.getByLabel("Mode", { exact: true }).selectOption("qa");
  await send("Only explain");
  held.open();
  await see("#cards .assistant", "Last.");
  assert.deepEqual(model.requests.map(hasTools), [true, false]);
});

test("a refused message leaves a finished session finished", async (t) => {
  const { pasteImage, send, see, turn, page } = await openWorkbench(t, {
    flags: ["-c", "model.vision=false"],
  });
  await turn("Hello", "Hi.");
  await pasteImage();
  await send("What is this?");
  await see(".dropped");
  await page.reload();
  await see("#sessions .state.done");
});
