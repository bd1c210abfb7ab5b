import assert from "node:assert/strict";
import { createServer } from "node:http";
import { test } from "node:test";
import { call, gate, listen, said, think } from "./model.js";
import { openWorkbench } from "./workbench.js";

const TEAM = 'goal = "Handle quoted commas"\n[leader]\n[members.coder]\nmode = "coding"\n';
const PAGES = [
  "/",
  "/teams",
  "/repository",
  "/repository/file?path=parse.py",
  "/automations",
  "/knowledge",
  "/settings",
];

test("the trace shows tokens by source, reasoning, checkpoints and the exact request", async (t) => {
  const { model, turn, follow, see, page, texts, faults } = await openWorkbench(t);
  await turn("Write notes", "Written.", [
    think("Notes go in a file."),
    call("write_file", { path: "notes.md", content: "Hi\n" }),
  ]);
  await follow("Trace");
  await page.waitForURL(/trace$/);
  assert.equal(await page.locator(".chart a").count(), 2);
  // Tokens are counted in the background, and may be logged after the turn's end.
  for (let tries = 0; tries < 150 && (await page.locator(".chart rect.system").count()) < 2; tries++) {
    await page.waitForTimeout(200);
    await page.reload();
  }
  const height = (source) => page.locator(`.chart rect.${source}`).last().getAttribute("height");
  for (const source of ["system", "tools", "history", "results"]) assert(Number(await height(source)) > 0, source);
  await see("main p", /provider's count.*(2,?400|2\.4k).*50 ?%/);
  await page.click("#request-1 summary");
  await see("#request-1 pre", "Notes go in a file.");
  await see("#request-1 code", "write_file");
  assert.match((await texts("details:has(> summary:has-text('after'))")).join(), /notes\.md/);
  await follow("The exact request");
  assert.deepEqual(JSON.parse(await page.textContent("#body")), model.requests[1]);
  assert.deepEqual(faults, []);
});

test("the repository view shows changes, commits and files", async (t) => {
  const { write, git, go, follow, see, page, texts, faults } = await openWorkbench(t);
  git("checkout", "-q", "-b", "quotes");
  git("commit", "-q", "--allow-empty", "-m", "Begin on quotes");
  write("parse.py", "import csv\ndef parse(line):\n    return next(csv.reader([line]))\n");
  await go("/repository");
  await see("h1", "quotes");
  assert.deepEqual(await texts(".commit .grow"), ["Begin on quotes", "Add the parser"]);
  assert.deepEqual(await texts("summary"), ["parse.py +2 −1"]);
  await page.click("summary");
  await see(".diff .added", "+import csv");
  await follow("View file");
  await see(".numbered", "csv.reader");
  await go("/repository/file?path=.git/config");
  await see("main .warning");
  assert.deepEqual(faults, []);
});

test("the watch list is fetched only once it has an entry, and never reaches the model", async (t) => {
  const fetched = [];
  const github = createServer((request, response) => {
    fetched.push(request.url);
    response.end(JSON.stringify({ description: "Widgets <b>galore</b>", stargazers_count: 321, open_issues_count: 7 }));
  });
  const flags = ["-c", `web.github_api=${await listen(t, github)}`];
  const { model, go, click, see, turn, page, faults } = await openWorkbench(t, { flags });
  await go("/repository");
  await page.getByLabel("owner/name").fill("nonsense");
  await click("Add");
  await see("#notice", "OWNER/NAME");
  assert.deepEqual(fetched, []);
  await page.getByLabel("owner/name").fill("acme/widgets");
  await click("Add");
  await see("tr", /acme\/widgets.*Widgets <b>galore<\/b>.*321.*7 open issues/);
  assert.deepEqual(fetched, ["/repos/acme/widgets"]);
  await go("/");
  await turn("Hello", "Hello.");
  assert.doesNotMatch(JSON.stringify(model.requests), /widgets/i);
  await go("/repository");
  await click("Remove");
  await page.getByText("acme/widgets").waitFor({ state: "detached" });
  assert.deepEqual(faults, []);
});

test("a team starts once its plan is approved, and its board follows the work", async (t) => {
  const { model, write, read, go, click, follow, see, page, texts, faults } = await openWorkbench(t);
  const [held, purposes] = [gate(), []];
  const tasks = [
    { id: "fix", member: "coder", prompt: "Write the fix." },
    { id: "review", member: "coder", prompt: "Look it over.", after: ["fix"] },
  ];
  model.choose = (request, purpose) => {
    purposes.push(purpose);
    if (purpose === "plan") return [call("plan", { tasks })];
    if (purpose === "report") return ["All **landed**."];
    if (said(request, "user").includes("Look it over.")) return ["It is sound."];
    return said(request, "tool") ? ["Fixed."] : [held, call("write_file", { path: "fix.py", content: "ok = 1\n" })];
  };
  write("team.toml", TEAM);
  await go("/teams");
  await click("Run");
  await page.waitForURL(/\/s\//);
  await see(".prompt", /Write the fix\.[^]*Look it over\./);
  assert.deepEqual(purposes, ["plan"]);
  await click("Run this plan");
  await see(".board tr", /fix.*coder.*running/);
  await see(".board tr", /review.*coder.*pending/);
  assert.equal(await page.locator(".graph path").count(), 1);
  held.open();
  await see(".assistant strong", "landed");
  await see(".heading .state", "done");
  assert.deepEqual(await texts(".board .state"), ["succeeded", "succeeded"]);
  assert.equal(await page.locator(".timeline rect").count(), 2);
  await see("table:not(.board) tr", /coder.*(3,?600|3\.6k)/);
  assert.equal(read("fix.py"), "ok = 1\n");
  await follow("Trace");
  await see("#request-1");
  assert.deepEqual(faults, []);
});

test("an automation is added, run, paused and removed from the page", async (t) => {
  const { model, go, click, see, page, faults } = await openWorkbench(t);
  model.script(["Nothing new."]);
  await go("/automations");
  await page.fill("input[name=name]", "digest");
  await page.selectOption("select[name=kind]", "every");
  await page.fill("input[name=when]", "whenever");
  await page.fill("input[name=zone]", "Asia/Shanghai");
  await page.fill("input[name=prompt]", "Sum up the day");
  await click("Add");
  await see("#notice", "whenever");
  await page.fill("input[name=when]", "6h");
  await click("Add");
  await see("section", /digest[^]*Sum up the day[^]*Asia\/Shanghai/);
  await click("Run now");
  await see("section .state", "done");
  assert.match(said(model.requests[0], "user"), /Sum up the day/);
  await click("Pause");
  await see("section button", "Resume");
  await click("Remove");
  await page.locator("section").waitFor({ state: "detached" });
  assert.deepEqual(faults, []);
});

test("HTML and remote images from models, tools and files are inert", async (t) => {
  const fetched = [];
  const outside = await listen(
    t,
    createServer((request, response) => response.end(String(fetched.push(request.url)))),
  );
  const html = `</pre></title>"><img class=planted src=${outside}/a.png onerror=alert(1)><script class=planted>alert(1)</script>`;
  const markdown = `${html}\n\n![chart](${outside}/b.png) [run](javascript:alert(1))\n\n| a |\n|--:|\n| 1 |`;
  const { write, git, go, send, see, click, status, follow, model, page, faults } = await openWorkbench(t);
  page.on("dialog", (dialog) => faults.push("a dialog") && dialog.dismiss());
  const check = async () => {
    await see("main", "class=planted");
    assert.equal(await page.locator(".planted, img, body script, a[href^='javascript' i]").count(), 0, page.url());
  };
  git("commit", "-q", "--allow-empty", "-m", html);
  write("page.html", html);
  write("<img class=planted>.txt", "x\n");
  const held = gate();
  model.script(
    [
      think(html),
      markdown,
      held,
      call("read_file", { path: "page.html" }),
      call("write_file", { path: "b.html", content: html }),
    ],
    [call("shell", { command: `echo '${html}'`, escalate: html })],
    [markdown],
  );
  await send(html);
  await see("#live a", "chart");
  await check();
  held.open();
  await see(".prompt", "class=planted");
  await check();
  await click("Allow once");
  await status("done");
  await check();
  await page.reload();
  await check();
  for (const [link, url] of [
    ["Trace", /trace$/],
    ["The exact request", /request/],
  ]) {
    await follow(link);
    await page.waitForURL(url);
    await check();
  }
  for (const path of ["/repository?q=planted", "/repository/file?path=.", "/repository/file?path=page.html"]) {
    await go(path);
    await check();
  }
  assert.deepEqual([faults, fetched], [[], []]);
});

test("the page follows the browser's language, and remembers a choice of language and theme", async (t) => {
  const { model, send, see, click, page, texts } = await openWorkbench(t, { locale: "zh-CN" });
  assert.equal(await page.getAttribute("html", "lang"), "zh-CN");
  assert.deepEqual(await texts("nav a"), ["对话", "团队", "仓库", "自动化", "知识库", "设置"]);
  model.script([gate()]);
  await send("修复解析器", "发送");
  await see("#live", "思考中");
  await see("h1", "修复解析器");
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await click("浅色或深色");
  const dark = await background();
  assert.notEqual(dark, light);
  await click("EN");
  await see("#live", "Thinking");
  assert.equal(await background(), dark);
});

test("nothing scrolls sideways at phone width", async (t) => {
  const { turn, go, click, see, page, faults } = await openWorkbench(t, { viewport: { width: 360, height: 740 } });
  const long = "unbroken".repeat(20);
  const table = `|${" column |".repeat(12)}\n|${"-|".repeat(12)}`;
  await turn(long, `${long}\n\n\`\`\`\n${long}\n\`\`\`\n\n${table}`, [
    call("write_file", { path: `${long}.txt`, content: long }),
  ]);
  const session = new URL(page.url()).pathname;
  for (const path of [session, `${session}/trace`, `${session}/request/2`, ...PAGES]) {
    await go(path);
    const wide = await page.$$eval("html, main, footer", (all) =>
      all.filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.tagName),
    );
    assert.deepEqual(wide, [], path);
  }
  assert.equal(await page.isVisible("aside"), false);
  await click("Sessions");
  await see("aside a", "unbroken");
  assert.deepEqual(faults, []);
});
