import assert from "node:assert/strict";
import { test } from "node:test";
import { call, gate, said } from "./model.js";
import { until } from "./project.js";
import { openWorkbench } from "./workbench.js";

const TEAM = 'goal = "Handle quoted commas"\n[leader]\n[members.coder]\nmode = "coding"\n';

/** Has the leader plan `tasks`, and each coder write fix.py once `held` opens. A reviewer waits for `reviewed`. */
function playTeam(model, tasks, held, reviewed = Promise.resolve()) {
  const purposes = [];
  model.choose = (request, purpose) => {
    purposes.push(purpose);
    if (purpose === "plan") return [call("plan", { tasks })];
    if (purpose === "report") return ["All **landed**."];
    if (purpose === "review")
      return [reviewed, call("verdict", { accept: true, reason: "It is tidy." })];
    if (said(request, "user").includes("Look it over.")) return ["It is sound."];
    return said(request, "tool")
      ? ["Fixed."]
      : [held, call("write_file", { path: "fix.py", content: "ok = 1\n" })];
  };
  return purposes;
}

/** Runs a team file until its plan waits for approval. Its first task will wait for `held`. */
async function planTeam(t) {
  const workbench = await openWorkbench(t);
  const { model, write, go, click, see, page } = workbench;
  const held = gate();
  const tasks = [
    { id: "fix", member: "coder", prompt: "Write the fix." },
    { id: "review", member: "coder", prompt: "Look it over.", after: ["fix"] },
  ];
  const purposes = playTeam(model, tasks, held);
  write("team.toml", TEAM);
  await go("/teams");
  await click("Run");
  await page.waitForURL(/\/s\//);
  await see(".prompt", /Write the fix\.[^]*Look it over\./);
  return { ...workbench, held, purposes, tasks };
}

/** Runs a team file whose one task has these further keys, to its end. */
async function runTask(t, keys) {
  const workbench = await openWorkbench(t);
  const { model, write, go, click, see, page } = workbench;
  playTeam(model, [], Promise.resolve());
  write(
    "team.toml",
    `goal = "Fix"\nattempts = 1\n[members.coder]\nmode = "coding"\n[[tasks]]\nid = "fix"\nmember = "coder"\nprompt = "Write."\n${keys}`,
  );
  await go("/teams");
  await page.getByLabel("Review the plan").uncheck();
  await click("Run");
  await see("textarea[placeholder='Ask the team for more']");
  return workbench;
}

test("a team starts no task before its plan is approved", async (t) => {
  const { purposes } = await planTeam(t);
  assert.deepEqual(purposes, ["plan"]);
});

test("the board follows a team's work", async (t) => {
  const { held, read, click, follow, see, page, texts, faults } = await planTeam(t);
  await click("Run this plan");
  await see(".board tr", /fix.*coder.*running/s);
  await see(".board tr", /review.*coder.*pending/s);
  assert.equal(await page.locator(".graph path").count(), 1);
  held.open();
  await see(".assistant strong", "landed");
  await see(".heading .state", "done");
  assert.deepEqual(await texts(".board .state"), ["succeeded", "succeeded"]);
  assert.equal(await page.locator(".timeline rect").count(), 2);
  assert.equal(read("fix.py"), "ok = 1\n");
  await follow("Trace");
  await see("#request-1");
  assert.deepEqual(faults, []);
});

test("a change to a plan reaches the leader, with Enter or the main button", async (t) => {
  const { model, purposes, page } = await planTeam(t);
  const change = page.getByLabel("What should change?");
  const main = page.locator(".prompt .primary:enabled");
  await main.waitFor();
  await change.press("Enter");
  for (const [text, send] of [
    ["先写测试", () => change.press("Enter")],
    ["And docs", () => main.click()],
  ]) {
    const asked = await page.getAttribute(".prompt", "id");
    await main.waitFor();
    await change.fill(text);
    await send();
    await page.locator(`.prompt:not(#${asked})`).waitFor();
    assert.match(JSON.stringify(model.requests.at(-1)), new RegExp(text));
  }
  assert.deepEqual(purposes, ["plan", "plan", "plan"]);
});

test("a selection and a button outlast a running team's updates", async (t) => {
  const { held, click, see, page } = await planTeam(t);
  await see(".heading button", "Cancel");
  const cancel = await page.$(".heading button");
  await page.$eval("h1", (heading) => getSelection().selectAllChildren(heading));
  await page.$eval(".prompt .primary", (button) =>
    button.form.requestSubmit(Object.assign(button, { disabled: false })),
  );
  await see(".board tr", /fix.*running/s);
  assert.equal(await page.evaluate(() => String(getSelection()).trim()), "Handle quoted commas");
  await cancel.click();
  await see(".heading .state", "interrupted");
  held.open();
  await click("Resume");
  await see(".heading .state", "done");
});

test("a goal is taken through review to a branch", async (t) => {
  const { model, go, click, follow, see, texts, page, git, faults } = await openWorkbench(t);
  const reviewed = gate();
  const tasks = [{ id: "fix", member: "coder", prompt: "Write the fix.", review: "reviewer" }];
  playTeam(model, tasks, Promise.resolve(), reviewed);
  await go("/teams");
  await page.getByLabel("Goal").fill("修好解析器");
  await page.getByLabel("Check").fill("echo CHECKED");
  await click("Run");
  await click("Run this plan");
  await see("#queue li", /fix\s+in review/);
  reviewed.open();
  await see(".heading .state", "done");
  await see("#costs tr", /In all\s+6\.0k/);
  const costs = (await texts("#costs tr")).map((row) => row.split(/\s+/).slice(0, 2).join(" "));
  assert.deepEqual(costs, ["Leader 2.4k", "coder 2.4k", "Reviews 1.2k", "In all"]);
  await page.getByLabel("Name of a new branch").fill("修复");
  await click("Make a branch");
  await see("#notice", "Branch 修复 has 1 commit");
  assert.equal(git("show", "修复:fix.py"), "ok = 1\n");
  await follow("fix");
  await see(".review", /accepted in review[^]*It is tidy/);
  await see(".line.added", "+ok = 1");
  assert.deepEqual(await texts(".check pre"), ["CHECKED"]);
  assert.deepEqual(faults, []);
});

test("a failed task shows its whole check, and its work can be applied and undone", async (t) => {
  const { follow, see, click, confirm, has, page } = await runTask(
    t,
    'check = "seq 20000; test ! -e fix.py"',
  );
  await see(".board tr", /failed.*seq 20000/s);
  await follow("fix");
  await see(".check pre", /^1\n[^]*\n10000\n[^]*\n20000\n/);
  await see("h2", "not in your files");
  await Promise.all([confirm(true), click("Apply this work")]);
  await see(".heading .state", "applied by hand");
  assert(has("fix.py"));
  await click("Undo this task");
  await page.getByRole("button", { name: "Apply this work" }).waitFor();
  assert(!has("fix.py"));
});

test("a task lists its candidates", async (t) => {
  const { follow, see, page } = await runTask(t, 'check = "true"\ncandidates = 2');
  await follow("fix");
  await see("#candidates .state", "chosen");
  assert.equal(await page.locator("#candidates tr").count(), 2);
});

test("a follow-up reaches the leader", async (t) => {
  const { model, click, see, page } = await runTask(t, "");
  await page.getByLabel("Ask the team for more").fill("再加文档");
  await click("Follow up");
  await see("main .user", "再加文档");
  await until("the leader is asked", () => JSON.stringify(model.requests).includes("再加文档"));
});

test("a comment on a finished task's line reaches the leader", async (t) => {
  const { model, follow, click, page } = await runTask(t, "");
  await follow("fix");
  await page.click(".line.added button");
  await page.getByLabel("Comment").fill("Name it better");
  await click("Send the comment");
  const comment = /line 1 of fix.py, in the work of task `fix`.*\+ok = 1.*Name it better/;
  await until("the leader is asked", () => comment.test(JSON.stringify(model.requests)));
});
