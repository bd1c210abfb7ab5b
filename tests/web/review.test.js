import assert from "node:assert/strict";
import { test } from "node:test";
import { call, said } from "./model.js";
import { until } from "./project.js";
import { openWorkbench } from "./workbench.js";

/** Runs a turn that changes parse.py with a command and one that adds b.py, and opens the first one's review. */
async function reviewFirstTurn(t) {
  const workbench = await openWorkbench(t);
  const { turn, page, see } = workbench;
  await turn("Use semicolons", "Done.", [
    call("shell", { command: `sed -i 's/","/";"/' parse.py` }),
  ]);
  await turn("Add b", "Added.", [call("write_file", { path: "b.py", content: "b = 1\n" })]);
  await see("#cards .status", "b.py");
  await page.getByRole("link", { name: "Review these changes" }).first().click();
  await see(".user", "Use semicolons");
  return workbench;
}

test("a turn has its real diff, highlighted", async (t) => {
  const { texts, faults } = await reviewFirstTurn(t);
  assert.deepEqual(await texts(".line:is(.added, .removed)"), [
    '-    return line.split(",")',
    '+    return line.split(";")',
  ]);
  assert.deepEqual(await texts(".line.added :is(.keyword, .string)"), ["return", '";"']);
  assert.deepEqual(faults, []);
});

test("a turn is undone alone, and brought back", async (t) => {
  const { click, see, read, has, page } = await reviewFirstTurn(t);
  await click("Undo this turn");
  await see("main .warning", "has been undone");
  assert.match(read("parse.py"), /","/);
  assert(has("b.py"));
  await click("Take back the last undo");
  await page.getByRole("button", { name: "Undo this turn" }).waitFor();
  assert.match(read("parse.py"), /";"/);
});

test("a rewind undoes the later turns, and goes on without them", async (t) => {
  const { click, confirm, see, texts, read, has } = await reviewFirstTurn(t);
  await Promise.all([confirm(true), click("Rewind to here")]);
  await see("#cards .assistant");
  await see("#notice", "removed b.py");
  assert.deepEqual(await texts("#cards .user"), ["Use semicolons"]);
  assert(!has("b.py"));
  assert.match(read("parse.py"), /";"/);
});

test("a fork from a turn and its source link to each other", async (t) => {
  const { click, see, texts, has, page } = await reviewFirstTurn(t);
  await click("Fork from here");
  await see("main", "Forked from");
  const fork = page.url();
  assert.deepEqual(await texts("#cards .user"), ["Use semicolons"]);
  assert(has("b.py"));
  await page.click("#session + p a");
  await see("#cards .user", "Add b");
  await page.click("#session + p a");
  await page.waitForURL(fork);
});

test("a comment on a line goes back to the agent", async (t) => {
  const { model, click, see, page } = await reviewFirstTurn(t);
  model.script(["Will do."]);
  await page.click(".line.added button");
  await page.getByLabel("Comment").fill("用制表符");
  await click("Send the comment");
  await see("#notice", "has your comment");
  await until("the agent is asked", () => model.requests.length === 5);
  assert.match(
    said(model.requests[4], "user"),
    /line 2 of parse.py:\n> \+ {4}return line.split\(";"\)\n\n用制表符/,
  );
});

/** Runs a turn that writes `first`, and one that changes the file `a` again, and undoes the first. */
async function undoBeneathALaterTurn(t, first) {
  const workbench = await openWorkbench(t);
  const { turn, page, click, see } = workbench;
  await turn("One", "Done.", [call("shell", { command: first })]);
  await turn("Two", "Again.", [call("shell", { command: "echo 2 >a" })]);
  await page.goto(`${page.url()}/review?turn=1`);
  await click("Undo this turn");
  await see("#notice", /\w/);
  await page.reload();
  return workbench;
}

test("an undo that changed nothing is not offered to be taken back", async (t) => {
  const { page } = await undoBeneathALaterTurn(t, "echo 1 >a");
  assert.equal(await page.getByRole("button", { name: "Take back the last undo" }).count(), 0);
});

test("an undo that left a file says so", async (t) => {
  const { see } = await undoBeneathALaterTurn(t, "echo 1 >a; echo 1 >b");
  await see("main .warning", /had changed again: a$/);
});
