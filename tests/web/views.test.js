import assert from "node:assert/strict";
import { createServer } from "node:http";
import { test } from "node:test";
import { call, gate, listen, said, think } from "./model.js";
import { until } from "./project.js";
import { openWorkbench } from "./workbench.js";

const PHONE = { viewport: { width: 360, height: 740 } };
const PAGES = [
  "/",
  "/inbox",
  "/teams",
  "/repository",
  "/repository/file?path=parse.py",
  "/automations",
  "/knowledge",
  "/settings",
];

/** Runs a turn that reasons and writes a file, and opens its trace. */
async function openTrace(t) {
  const workbench = await openWorkbench(t);
  const { turn, follow, page } = workbench;
  await turn("Write notes", "Written.", [
    think("Notes go in a file."),
    call("write_file", { path: "notes.md", content: "Hi\n" }),
  ]);
  await follow("Trace");
  await page.waitForURL(/trace$/);
  assert.equal(await page.locator(".chart a").count(), 2);
  // Tokens are counted in the background, and may be logged after the turn's end.
  for (
    let tries = 0;
    tries < 150 && (await page.locator(".chart rect.system").count()) < 2;
    tries++
  ) {
    await page.waitForTimeout(200);
    await page.reload();
  }
  return workbench;
}

test("the trace shows tokens by source", async (t) => {
  const { see, page, faults } = await openTrace(t);
  const height = (source) => page.locator(`.chart rect.${source}`).last().getAttribute("height");
  for (const source of ["system", "tools", "history", "results"])
    assert(Number(await height(source)) > 0, source);
  await see("main p", /provider's count.*(2,?400|2\.4k).*50 ?%/);
  assert.deepEqual(faults, []);
});

test("the trace shows the details of each request", async (t) => {
  const { model, follow, see, page, texts, faults } = await openTrace(t);
  await page.click("#request-1 summary");
  await see("#request-1 pre", "Notes go in a file.");
  await see("#request-1 code", "write_file");
  assert.match((await texts("details:has(> summary:has-text('after'))")).join(), /notes\.md/);
  await follow("The exact request");
  assert.deepEqual(JSON.parse(await page.textContent("#body")), model.requests[1]);
  assert.deepEqual(faults, []);
});

/** Opens the repository view, on a branch with one more commit and a changed file. */
async function openRepository(t) {
  const workbench = await openWorkbench(t);
  const { write, git, go } = workbench;
  git("checkout", "-q", "-b", "quotes");
  git("commit", "-q", "--allow-empty", "-m", "Begin on quotes");
  write("parse.py", "import csv\ndef parse(line):\n    return next(csv.reader([line]))\n");
  await go("/repository");
  await workbench.see("h1", "quotes");
  return workbench;
}

test("the repository view lists the branch's commits", async (t) => {
  const { texts, faults } = await openRepository(t);
  assert.deepEqual(await texts(".commit .grow"), ["Begin on quotes", "Add the parser"]);
  assert.deepEqual(faults, []);
});

test("the repository view leads from a change to its file", async (t) => {
  const { follow, see, page, faults } = await openRepository(t);
  assert.deepEqual(await page.locator("summary").allInnerTexts(), ["parse.py +2 −1"]);
  await page.click("summary");
  await see(".diff .added", "+import csv");
  await follow("View file");
  await see(".numbered", "csv.reader");
  assert.deepEqual(faults, []);
});

test("the repository view has every changed file, and a new one's diff", async (t) => {
  const { write, go, page, see } = await openWorkbench(t);
  for (let n = 0; n < 250; n++) write(`新/${n}.py`, `x = ${n}\n`.repeat(20));
  await go("/repository");
  assert.equal(await page.locator(".file").count(), 250);
  await page.click(".file[data-path='新/99.py'] summary");
  await page.getByRole("link", { name: "Show this file's diff" }).click();
  await see(".file .line.added", "+x = 99");
});

test("no commit is drawn above a child of its own", async (t) => {
  const { git, go, texts } = await openWorkbench(t);
  const tree = git("rev-parse", "HEAD^{tree}").trim();
  const root = git("rev-parse", "HEAD").trim();
  const commit = (name, seconds, ...parents) => {
    const who = `Ada <ada@example.invalid> ${seconds} +0000`;
    const lines = [
      `tree ${tree}`,
      ...parents.map((id) => `parent ${id}`),
      `author ${who}`,
      `committer ${who}`,
      "",
      name,
    ];
    const command = `!f() { printf '%s\\n' "$@" | git hash-object -t commit -w --stdin; }; f`;
    return git("-c", `alias.make=${command}`, "make", ...lines).trim();
  };
  const base = commit("base", 900, root);
  git("reset", "-q", commit("merge", 950, base, commit("side", 100, base)));
  await go("/repository");
  assert.deepEqual(await texts(".commit .grow"), ["merge", "side", "base", "Add the parser"]);
});

test("a request's sources add up to its count in the trace", async (t) => {
  const { turn, pasteImage, follow, see, page } = await openWorkbench(t);
  await pasteImage();
  await turn("看看这张图，然后写下来", "好。", [call("glob", { pattern: "*" })]);
  await follow("Trace");
  await until("it is counted", async () => {
    await page.reload();
    return /≈\d/.test(await page.textContent("#request-2 summary"));
  });
  const [counted] = (await page.textContent("#request-2 summary")).match(/≈\d+/);
  await follow("The exact request");
  await see("summary", "Attached image");
  assert.equal(await page.textContent("#total"), counted);
});

test("a failed request is marked", async (t) => {
  const { send, status, follow, see } = await openWorkbench(t);
  await send("Hello");
  await status("failed");
  await follow("Trace");
  await see("#request-1 summary .failed");
  await see("#request-1 .failure", "the script has run out");
});

test("each step shows how like the conversation its tools are", async (t) => {
  const { turn, follow, see, texts, page } = await openWorkbench(t);
  await turn("在终端执行命令", "好。", [call("glob", { pattern: "*" })]);
  await follow("Trace");
  await see("caption:visible", "local estimate");
  assert.match((await texts("#request-1 .similarity tr:has(.state)")).join(), /^glob called\s+0%$/);
  await follow("Tools by similarity");
  await page.waitForURL(/sorted/);
  assert.match((await texts("#request-2 .similarity tr"))[1], /^shell\s+[1-9]\d?%.*终端/s);
});

test("troupe's own words are in Chinese too", async (t) => {
  const { turn, see, page } = await openWorkbench(t, { locale: "zh-CN" });
  await turn("写笔记", "**注意：**文字", [call("write_file", { path: "a.md", content: "Hi\n" })]);
  await see("#cards .status", "更改了 1 个文件");
  await see("#cards strong", "注意：");
  await page.goto(`${page.url()}/request/99`);
  await see("main .warning", "此地址没有内容");
});

test("the repository view refuses git's own files", async (t) => {
  const { go, see, faults } = await openWorkbench(t);
  await go("/repository/file?path=.git/config");
  await see("main .warning");
  assert.deepEqual(faults, []);
});

/** Opens the watch list, with a stand-in for GitHub that notes what is `fetched`. */
async function openWatchList(t) {
  const fetched = [];
  const github = createServer((request, response) => {
    fetched.push(request.url);
    if (request.url.includes("missing"))
      return response.writeHead(404).end('{"message":"Not Found"}');
    const commit = {
      message: "Oil the cogs\n\nMore",
      author: { name: "Ada", date: "2020-03-04T05:06:07Z" },
    };
    if (request.url.includes("/commits"))
      return response.end(JSON.stringify([{ sha: "abcdef123", commit }]));
    response.end(
      JSON.stringify({
        description: "Widgets <b>galore</b>",
        stargazers_count: 321,
        open_issues_count: 7,
      }),
    );
  });
  const flags = ["-c", `web.github_api=${await listen(t, github)}`];
  const workbench = await openWorkbench(t, { flags });
  await workbench.go("/repository");
  const watch = async (name) => {
    await workbench.page.getByLabel("owner/name").fill(name);
    await workbench.click("Add");
  };
  return { ...workbench, fetched, watch };
}

test("the watch list is fetched only once it has an entry", async (t) => {
  const { watch, see, fetched, faults } = await openWatchList(t);
  await watch("nonsense");
  await see("#notice", "OWNER/NAME");
  assert.deepEqual(fetched, []);
  await watch("acme/widgets");
  await see(".watched", /acme\/widgets.*Widgets <b>galore<\/b>.*321.*7 open issues/s);
  assert.deepEqual(fetched, ["/repos/acme/widgets", "/repos/acme/widgets/commits?per_page=10"]);
  assert.deepEqual(faults, []);
});

test("a pasted address gives a timeline, whose times have their year and zone", async (t) => {
  const { watch, see } = await openWatchList(t);
  await watch("https://github.com/acme/widgets/pulls?q=1");
  await see(
    ".watched-commit",
    /2020-03-0\d \d\d:\d\d \S+ · acme\/widgets.*abcdef1\s+Oil the cogs\s*$/s,
  );
});

test("a repository that fails to load shows the failure, and no figures", async (t) => {
  const { watch, see, texts } = await openWatchList(t);
  await watch("acme/missing");
  await see(".watched .failure", "404: Not Found");
  assert.doesNotMatch((await texts(".watched")).join(), /★|open issues/);
});

test("a refresh fetches only what is turned on", async (t) => {
  const { watch, see, click, fetched, page } = await openWatchList(t);
  await watch("acme/widgets");
  await see(".watched", "Last fetched");
  await click("Turn off");
  await see(".watched small", "Off");
  await click("Refresh");
  await page.locator("[aria-busy=true]").waitFor({ state: "detached" });
  assert.equal(fetched.length, 2);
  await click("Turn on");
  await see(".watched", "321");
  assert.equal(fetched.length, 4);
});

test("the watch list never reaches the model", async (t) => {
  const { watch, see, go, turn, model, faults } = await openWatchList(t);
  await watch("acme/widgets");
  await see(".watched", /acme\/widgets.*321/s);
  await go("/");
  await turn("Hello", "Hello.");
  assert.doesNotMatch(JSON.stringify(model.requests), /widgets/i);
  assert.deepEqual(faults, []);
});

test("an entry is removed from the watch list", async (t) => {
  const { watch, see, click, page, faults } = await openWatchList(t);
  await watch("acme/widgets");
  await see(".watched", /acme\/widgets.*321/s);
  await page.reload();
  await click("Remove");
  await page.locator(".watched").waitFor({ state: "detached" });
  assert.deepEqual(faults, []);
});

/** Fills in the form for an automation, and submits it. */
async function submitAutomation({ page, click }, when) {
  await page.fill("#new-rule [name=name]", "digest");
  await page.selectOption("select[name=kind]", "every");
  await page.fill("input[name=when]", when);
  await page.fill("input[name=zone]", "Asia/Shanghai");
  await page.fill("input[name=prompt]", "Sum up the day");
  await click("Add");
}

const DIGEST = /digest[^]*Sum up the day[^]*Asia\/Shanghai/;

/** Opens the automations, and adds one. */
async function addAutomation(t) {
  const workbench = await openWorkbench(t);
  await workbench.go("/automations");
  await submitAutomation(workbench, "6h");
  await workbench.see("section", DIGEST);
  return workbench;
}

test("a wrong schedule can be corrected in the form", async (t) => {
  const workbench = await openWorkbench(t);
  const { go, click, see, page, faults } = workbench;
  await go("/automations");
  await submitAutomation(workbench, "whenever");
  await see("#notice", "whenever");
  await page.fill("input[name=when]", "6h");
  await click("Add");
  await see("section", DIGEST);
  assert.deepEqual(faults, []);
});

test("an automation is run from the page", async (t) => {
  const { model, click, see, faults } = await addAutomation(t);
  model.script(["Nothing new."]);
  await click("Run now");
  await see("section .state", "done");
  assert.match(said(model.requests[0], "user"), /Sum up the day/);
  assert.deepEqual(faults, []);
});

test("an automation is paused from the page", async (t) => {
  const { click, see, faults } = await addAutomation(t);
  await click("Pause");
  await see("section button", "Resume");
  assert.deepEqual(faults, []);
});

test("an automation is edited, and keeps what was not changed", async (t) => {
  const { page, click, see } = await addAutomation(t);
  await page.click("section summary");
  await page.fill("section textarea", "Sum up the week");
  await page.fill("section [name=tokens]", "5000");
  await click("Save");
  await see("section", /Sum up the week[^]*every 6h \(Asia\/Shanghai\)[^]*CST/);
  await page.reload();
  assert.equal(await page.inputValue("section [name=tokens]"), "5000");
});

test("an automation is removed only once that is confirmed", async (t) => {
  const { click, confirm, page, faults } = await addAutomation(t);
  await Promise.all([confirm(false), click("Remove")]);
  await page.reload();
  await Promise.all([confirm(true), click("Remove")]);
  await page.locator("section").waitFor({ state: "detached" });
  assert.deepEqual(faults, []);
});

test("untrusted markup is inert on every page", async (t) => {
  const fetched = [];
  const server = createServer((request, response) => {
    fetched.push(request.url);
    response.end();
  });
  const outside = await listen(t, server);
  const html = `</pre></title>"><img class=planted src=${outside}/a.png onerror=alert(1)><script class=planted>alert(1)</script>`;
  const markdown = `${html}\n\n![chart](${outside}/b.png) [run](javascript:alert(1))\n\n| a |\n|--:|\n| 1 |`;
  const { write, git, go, send, see, click, status, follow, model, page, faults } =
    await openWorkbench(t);
  page.on("dialog", (dialog) => {
    faults.push("a dialog");
    return dialog.dismiss();
  });
  const check = async () => {
    await see("main", "class=planted");
    assert.equal(
      await page.locator(".planted, img, body script, a[href^='javascript' i]").count(),
      0,
      page.url(),
    );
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
  for (const path of [
    `${new URL(page.url()).pathname.replace(/request.*/, "review")}`,
    "/repository?q=planted",
    "/repository/file?path=.",
    "/repository/file?path=page.html",
  ]) {
    await go(path);
    await check();
  }
  assert.deepEqual(faults, []);
  assert.deepEqual(fetched, []);
});

/** Starts a turn that never ends, in a browser that is set to Chinese. */
async function thinkInChinese(t) {
  const workbench = await openWorkbench(t, { locale: "zh-CN" });
  workbench.model.script([gate()]);
  await workbench.send("修复解析器", "发送");
  await workbench.see("#live", "思考中");
  await workbench.see("h1", "修复解析器");
  return workbench;
}

test("the page follows the browser's language", async (t) => {
  const { page, texts } = await openWorkbench(t, { locale: "zh-CN" });
  assert.equal(await page.getAttribute("html", "lang"), "zh-CN");
  assert.deepEqual(await texts("nav a"), [
    "对话",
    "待办",
    "团队",
    "仓库",
    "自动化",
    "知识库",
    "设置",
  ]);
});

test("a chosen theme outlasts a change of language", async (t) => {
  const { see, click, page } = await thinkInChinese(t);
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
  const { turn, go, page, faults } = await openWorkbench(t, PHONE);
  const long = "unbroken".repeat(20);
  const table = `|${" column |".repeat(12)}\n|${"-|".repeat(12)}`;
  await turn(long, `${long}\n\n\`\`\`\n${long}\n\`\`\`\n\n${table}`, [
    call("write_file", { path: `${long}.txt`, content: long }),
  ]);
  const session = new URL(page.url()).pathname;
  for (const path of [
    session,
    `${session}/review`,
    `${session}/trace`,
    `${session}/request/2`,
    ...PAGES,
  ]) {
    await go(path);
    const wide = await page.$$eval("html, main, footer", (all) =>
      all.filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.tagName),
    );
    assert.deepEqual(wide, [], path);
  }
  assert.deepEqual(faults, []);
});

test("at phone width the sessions are behind a button", async (t) => {
  const { turn, go, click, see, page, faults } = await openWorkbench(t, PHONE);
  await turn("unbroken".repeat(20), "Hello.");
  await go("/settings");
  assert.equal(await page.isVisible("aside"), false);
  await click("Sessions");
  await see("aside a", "unbroken");
  assert.deepEqual(faults, []);
});
