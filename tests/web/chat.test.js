import assert from "node:assert/strict";
import { connect, createServer } from "node:net";
import { test } from "node:test";
import { call, gate, listen, said, think } from "./model.js";
import { until } from "./project.js";
import { openWorkbench } from "./workbench.js";

test("Markdown is rendered while it streams", async (t) => {
  const { model, send, see, status, texts, page, faults } = await openWorkbench(t);
  const held = gate();
  model.script(["Use **csv**.\n\n", held, "- one\n- two\n\n```py\nimport csv\n```"]);
  await send("How do I parse this?");
  await see("#live strong", "csv");
  await status("running");
  held.open();
  await status("done");
  await page.locator("#live *").first().waitFor({ state: "detached" });
  assert.deepEqual(await texts("#cards .assistant :is(strong, li, pre)"), [
    "csv",
    "one",
    "two",
    "import csv",
  ]);
  assert.deepEqual(faults, []);
});

test("reasoning shows only as Thinking", async (t) => {
  const { model, send, see, status, page, faults } = await openWorkbench(t);
  const held = gate();
  model.script([think("private musing"), held, "Use csv."]);
  await send("How do I parse this?");
  await see("#live .thinking", "Thinking");
  held.open();
  await see("#cards .assistant", "Use csv.");
  await status("done");
  await page.locator("#live *").first().waitFor({ state: "detached" });
  assert.doesNotMatch(await page.content(), /private musing/);
  assert.deepEqual(faults, []);
});

test("tool cards show what each call did, even after a reload", async (t) => {
  const { turn, texts, page, read } = await openWorkbench(t);
  await turn("Hello", "Hello.");
  await turn(
    "Use semicolons",
    "Changed.",
    [call("read_file", { path: "parse.py" }), call("shell", { command: "echo $((6 * 7))" })],
    [call("edit_file", { path: "parse.py", old: 'split(",")', new: 'split(";")' })],
    [call("read_file", { path: "absent.py" })],
  );
  assert.match(read("parse.py"), /split\(";"\)/);
  const checkCards = async () => {
    const titles = [
      "read_file parse.py",
      "shell echo $((6 * 7))",
      "edit_file parse.py",
      "read_file absent.py",
    ];
    assert.deepEqual(await texts(".call summary"), titles);
    assert.match((await texts(".call .result"))[1], /42/);
    assert.deepEqual(await texts(".call .diff :is(.removed, .added)"), [
      '-split(",")',
      '+split(";")',
    ]);
    assert.equal(await page.locator(".call .failure").count(), 1);
  };
  await checkCards();
  await page.reload();
  await checkCards();
});

test("a sent message overtakes a queued one", async (t) => {
  const { model, send, see, status, texts } = await openWorkbench(t);
  const held = gate();
  model.script(
    ["Looking.", held, call("glob", { pattern: "*.py" })],
    ["First done."],
    ["Second done."],
  );
  await send("Start");
  await see("#live", "Looking.");
  await send("Afterwards, write docs", "Queue");
  await send("Mind the tabs");
  await see(".queued", "Afterwards, write docs");
  await see(".queued", "Mind the tabs");
  held.open();
  await see("#cards .assistant", "Second done.");
  await status("done");
  assert.match(said(model.requests[1], "user"), /Mind the tabs/);
  assert.doesNotMatch(said(model.requests[1], "user"), /write docs/);
  assert.match(said(model.requests[2], "user"), /write docs/);
  assert.deepEqual(await texts("#cards :is(.user, .assistant)"), [
    "Start",
    "Looking.",
    "Mind the tabs",
    "First done.",
    "Afterwards, write docs",
    "Second done.",
  ]);
});

/** Cancels a turn in the middle of its reply. */
async function cancelMidReply(t) {
  const workbench = await openWorkbench(t);
  const { model, send, see, status, click } = workbench;
  model.script(["Half a thought", gate()], ["The rest."]);
  await send("Start");
  await see("#live", "Half a thought");
  await click("Cancel");
  await status("interrupted");
  await see("aside [aria-current] .state", "interrupted");
  return workbench;
}

test("a cancelled turn keeps its text", async (t) => {
  const { see, faults } = await cancelMidReply(t);
  await see("#cards .assistant", "Half a thought");
  assert.deepEqual(faults, []);
});

test("a cancelled turn can be resumed", async (t) => {
  const { see, status, click, texts, faults } = await cancelMidReply(t);
  await click("Resume");
  await see("#cards .assistant", "The rest.");
  await status("done");
  assert.deepEqual(await texts("#cards .user"), ["Start"]);
  assert.deepEqual(faults, []);
});

test("a reload in mid-reply shows all of the reply so far", async (t) => {
  const { model, send, see, page, texts } = await openWorkbench(t);
  const held = gate();
  model.script(["Before, ", held, "after.", gate()]);
  await send("Start");
  await see("#live", "Before,");
  await send("Mind the tabs");
  await see(".queued");
  await page.reload();
  held.open();
  await see("#live", "after.");
  assert.deepEqual(await texts("#live"), ["Before, after."]);
  assert.equal(await page.locator(".queued").count(), 1);
});

/** Runs a turn, forks the session, and runs a turn in the fork. `original` is the first session's address. */
async function forkAndGoOn(t) {
  const workbench = await openWorkbench(t);
  const { turn, click, page } = workbench;
  await turn("Remember apples", "Noted.");
  const original = page.url();
  await click("Fork");
  await page.waitForURL((url) => url.href !== original);
  await turn("And pears", "Both noted.");
  return { ...workbench, original };
}

test("a fork has the history", async (t) => {
  const { model } = await forkAndGoOn(t);
  assert.match(said(model.requests[1], "user"), /Remember apples[^]*And pears/);
});

test("a fork leaves the original alone", async (t) => {
  const { page, texts, original } = await forkAndGoOn(t);
  await page.goto(original);
  assert.deepEqual(await texts("#cards .user"), ["Remember apples"]);
});

test("a suggested mode applies only once it is chosen", async (t) => {
  const { model, box, page, see, turn } = await openWorkbench(t);
  const mode = page.getByLabel("Mode", { exact: true });
  await box.fill("What is a monad?");
  await see("#suggestion", "Suggested: qa · 0 steps");
  assert.equal(await mode.inputValue(), "coding");
  await page.click("#suggestion");
  assert.equal(await mode.inputValue(), "qa");
  await turn("What is a monad?", "A monoid.");
  assert.deepEqual(
    model.requests.map((request) => request.tools ?? []),
    [[]],
  );
  assert.equal(await mode.inputValue(), "qa");
});

test("a pasted image becomes part of its message", async (t) => {
  const { model, pasteImage, page, turn, faults } = await openWorkbench(t);
  for (const count of [1, 2]) {
    await pasteImage();
    await turn("Describe it", "A dot.");
    const parts = model.requests.at(-1).messages.at(-1).content;
    assert.match(parts.find((part) => part.type === "image_url").image_url.url, /^data:image\//);
    assert.equal(await page.locator("#cards .user img").count(), count);
    assert.equal(await page.locator("#attached img").count(), 0);
  }
  assert.deepEqual(faults, []);
});

test("Enter does not send during composition, nor with Shift", async (t) => {
  const { model, box, page, status, texts } = await openWorkbench(t);
  model.script(["好的"]);
  await page.evaluate(() => addEventListener("submit", () => (window.submitted = true)));
  await box.focus();
  const input = await page.context().newCDPSession(page);
  await input.send("Input.imeSetComposition", {
    text: "nihao",
    selectionStart: 5,
    selectionEnd: 5,
  });
  await input.send("Input.dispatchKeyEvent", {
    type: "rawKeyDown",
    key: "Enter",
    windowsVirtualKeyCode: 13,
  });
  await input.send("Input.insertText", { text: "你好" });
  // Safari's order: the composition has ended by the time its Enter arrives.
  await input.send("Input.dispatchKeyEvent", {
    type: "rawKeyDown",
    key: "Enter",
    windowsVirtualKeyCode: 229,
  });
  await box.press("Shift+Enter");
  await page.keyboard.insertText("世界");
  assert.equal(await page.evaluate(() => window.submitted), undefined);
  await box.press("Enter");
  await status("done");
  await page.locator("#cards .user").waitFor();
  assert.deepEqual(await texts("#cards .user"), ["你好\n世界"]);
});

test("search finds sessions by what was said in them", async (t) => {
  const { turn, go, page, texts, see } = await openWorkbench(t);
  await turn("Name an animal", "The Okapi.");
  await go("/");
  await turn("Name a tree", "The larch.");
  await see("aside a", "Name a tree");
  assert.deepEqual(await texts("aside b"), ["Name a tree", "Name an animal"]);
  await page.getByRole("searchbox").fill("okapi");
  await page.keyboard.press("Enter");
  await page.locator("aside a", { hasText: "Name a tree" }).waitFor({ state: "detached" });
  assert.deepEqual(await texts("aside b"), ["Name an animal"]);
  await page.locator("aside a", { hasText: "Okapi" }).click();
  await see("#cards .assistant.match", "The Okapi.");
});

test("a command beyond the sandbox runs only when it is allowed", async (t) => {
  const { model, send, see, click, status, has, page } = await openWorkbench(t);
  const touch = (name) => [
    call("shell", { command: `touch ${name}`, escalate: "to fetch packages" }),
  ];
  model.script(touch("denied"), touch("allowed"), ["Finished."]);
  await send("Install it");
  await see(".prompt pre", "touch denied");
  assert.match(await page.textContent(".prompt"), /to fetch packages[^]*the network/);
  await click("Deny");
  await see(".prompt pre", "touch allowed");
  assert.equal(has("allowed"), false);
  await page.locator(".prompt", { hasText: "touch allowed" }).getByText("Allow once").click();
  await status("done");
  await page.locator(".prompt").first().waitFor({ state: "detached" });
  assert.equal(has("denied"), false);
  assert.equal(has("allowed"), true);
});

test("a dropped stream reconnects with no card lost or doubled", async (t) => {
  // The page comes through a tunnel on another port, which the test cuts.
  const sockets = new Set();
  let isCut = false;
  const tunnel = (origin) =>
    createServer((near) => {
      if (isCut) return near.destroy();
      const far = connect(new URL(origin).port, "127.0.0.1");
      near.pipe(far).pipe(near);
      for (const socket of [near, far]) {
        socket.on("error", () => {});
        sockets.add(socket);
      }
    });
  const cut = () => {
    for (const socket of sockets) socket.destroy();
  };
  const { model, send, see, status, texts, page } = await openWorkbench(t, {
    through: (origin) => listen(t, tunnel(origin)),
  });
  t.after(cut);
  const gates = [gate(), gate(), gate()];
  const glob = (pattern) => call("glob", { pattern });
  model.script(
    [gates[0], "One.", glob("a*")],
    ["Tw", gates[1], "o.", glob("b*")],
    ["Thr", gates[2], "ee."],
  );
  await send("Count");
  await see("#live .thinking");
  gates[0].open();
  await see("#live", "Tw");

  isCut = true;
  cut();
  gates[1].open();
  await until("the agent has gone on unseen", () => model.requests.length === 3);
  assert.deepEqual(await texts("#cards .assistant"), ["One."]);
  isCut = false;
  await see("#live", "Thr");

  const reconnected = page.waitForEvent("websocket");
  cut();
  await reconnected;
  await see("#live", /^\s*Thr\s*$/);
  gates[2].open();
  // The status may come from the list of runs, a moment before the last card.
  await see("#cards .assistant", "Three.");
  await status("done");
  const cards = await texts("#cards :is(.user, .assistant, .call summary)");
  assert.deepEqual(cards, ["Count", "One.", "glob a*", "Two.", "glob b*", "Three."]);
  assert.equal(await page.locator(".call > .result").count(), 2);
});

test("a script shows its phases and calls, and links to its agents", async (t) => {
  const { model, send, see, status, page, faults } = await openWorkbench(t);
  const code = `phase("查找"); await tools.glob({pattern: "*.py"}); return agent("Go.", {mode: "qa"})`;
  model.script([call("run_script", { code })], ["Here."], ["Done."]);
  await send("Count them");
  await status("done");
  await see("#cards .status", "查找");
  await see("#cards .call", "↳ glob *.py");
  await page.getByText("↳ agent2").click();
  await page.getByRole("link", { name: "The script's agents" }).click();
  await see("main", "agent2");
  assert.deepEqual(faults, []);
});
