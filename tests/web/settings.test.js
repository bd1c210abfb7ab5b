import assert from "node:assert/strict";
import { test } from "node:test";
import { call, said } from "./model.js";
import { openWorkbench } from "./workbench.js";

const SETTINGS =
  '# 我的设置\nmode = "coding" # usually\n\n[budget]\n# Be frugal.\ntokens = 90_000\n';

async function openSettings(t) {
  const workbench = await openWorkbench(t);
  workbench.configure(SETTINGS);
  await workbench.go("/settings");
  return workbench;
}

test("a changed setting leaves the rest of the file as it is", async (t) => {
  const { page, click, see, settings, faults } = await openSettings(t);
  await page.selectOption("#common [name=mode]", "research");
  await click("Save");
  await see("#notice", "Saved.");
  assert.equal(settings(), SETTINGS.replace("coding", "research"));
  assert.deepEqual(faults, []);
});

test("an emptied setting is removed, and its comment is not", async (t) => {
  const { page, click, see, settings } = await openSettings(t);
  await page.fill("[name='budget.tokens']", "");
  await click("Save");
  await see("#notice", "Saved.");
  assert.doesNotMatch(settings(), /tokens/);
  assert.match(settings(), /Be frugal/);
});

test("a wrong value is refused, and stays in its box", async (t) => {
  const { page, click, see, settings } = await openSettings(t);
  await page.fill("[name='pool.agents']", "0");
  await click("Save");
  await see("#notice", "pool.agents");
  assert.equal(settings(), SETTINGS);
  assert.equal(await page.inputValue("[name='pool.agents']"), "0");
});

test("a setting that something else overrules says so", async (t) => {
  const { page, click, see } = await openSettings(t);
  await page.fill("[name='model.name']", "other");
  await click("Save");
  await see("#notice", /overruled by .*TROUPE_MODEL/);
});

/** Adds the preset 诗人, and makes it the default. */
async function addPreset(t) {
  const workbench = await openSettings(t);
  const { page, click, see } = workbench;
  await page.click("#new-preset summary");
  await page.fill("#new-preset [name=name]", "诗人");
  await page.selectOption("#new-preset [name=mode]", "qa");
  await page.fill("#new-preset textarea", 'Answer in "verse".');
  await click("Save the preset");
  await page.click("#preset-诗人 summary");
  await click("Make it the default");
  await see("#preset-诗人 summary", "the default");
  return workbench;
}

test("a new default preset holds for the next session, which shows it", async (t) => {
  const { go, turn, see, model } = await addPreset(t);
  await go("/");
  await turn("Hello", "Hail.");
  await see("#preset", "诗人");
  assert.match(said(model.requests[0], "system"), /Answer in "verse"/);
  assert.equal(model.requests[0].tools, undefined);
});

test("a preset is removed only once it is not the default", async (t) => {
  const { page, click, confirm, see, settings } = await addPreset(t);
  await Promise.all([confirm(true), click("Remove")]);
  await see("#notice", "is the default preset");
  await page.selectOption("#common [name=preset]", "standard");
  await click("Save");
  await see("#preset-standard summary", "the default");
  await Promise.all([confirm(true), click("Remove")]);
  await page.locator("#preset-诗人").waitFor({ state: "detached" });
  assert.doesNotMatch(settings(), /诗人/);
});

test("what was always allowed can be forgotten", async (t) => {
  const { model, send, click, confirm, status, go, see, page } = await openWorkbench(t);
  model.script([call("shell", { command: "git fetch", escalate: "to fetch" })], ["Done."]);
  await send("Fetch");
  await click("Always in this project");
  await status("done");
  await go("/settings");
  await see("#rules", "git fetch");
  await Promise.all([confirm(true), click("Remove")]);
  await page.locator("#rules").waitFor({ state: "detached" });
});

test("saving a preset writes only what was changed", async (t) => {
  const { configure, go, page, see, settings } = await openWorkbench(t);
  configure("[presets.mute]\ntools = []\n");
  await go("/settings");
  await page.click("#preset-mute summary");
  await page.fill("#preset-mute textarea", "Be brief.");
  await page.click("#preset-mute button.primary");
  await see("#notice", "Saved.");
  assert.equal(settings(), '[presets.mute]\ntools = []\ninstructions = "Be brief."\n');
});
