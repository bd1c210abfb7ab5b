// A small git repository, a home and a model, all of one test's own.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { startModel } from "./model.js";

const BINARY = resolve(process.env.TROUPE_BIN ?? "target/debug/troupe");
assert(existsSync(BINARY), `${BINARY} is missing: run \`cargo build\`, or set TROUPE_BIN`);

/** Only a failing test waits this long. */
export const PATIENCE_MS = 30_000;

export async function until(what, holds) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await holds())) {
    assert(Date.now() < deadline, `gave up waiting until ${what}`);
    await sleep(25);
  }
}

export async function startProject(t) {
  const top = realpathSync(mkdtempSync(join(tmpdir(), "troupe-")));
  const cwd = join(top, "parser");
  const home = join(top, "home");
  mkdirSync(cwd);
  mkdirSync(home);
  const children = [];
  t.after(async () => {
    const living = children.filter((child) => child.exitCode === null && child.signalCode === null);
    await Promise.all(living.map((child) => child.kill("SIGKILL") && once(child, "exit")));
    rmSync(top, { recursive: true, force: true, maxRetries: 3 });
  });
  const model = await startModel(t);
  // Nothing else is inherited, so that no key or setting of the developer's reaches troupe.
  const env = {
    PATH: process.env.PATH,
    HOME: home,
    TROUPE_HOME: join(home, "troupe"),
    TROUPE_BASE_URL: model.url,
    TROUPE_MODEL: "scripted",
  };
  const settingsFile = join(env.TROUPE_HOME, "config.toml");
  const project = {
    cwd,
    model,
    settings: () => readFileSync(settingsFile, "utf8"),
    configure(text) {
      mkdirSync(dirname(settingsFile), { recursive: true });
      writeFileSync(settingsFile, text);
    },
    has: (path) => existsSync(join(cwd, path)),
    read: (path) => readFileSync(join(cwd, path), "utf8"),
    write(path, text) {
      mkdirSync(dirname(join(cwd, path)), { recursive: true });
      writeFileSync(join(cwd, path), text);
    },
    git: (...args) => execFileSync("git", args, { cwd, env, encoding: "utf8" }),
    troupe(...args) {
      const child = spawn(BINARY, args, { cwd, env });
      children.push(child);
      return child;
    },
  };
  project.write("parse.py", 'def parse(line):\n    return line.split(",")\n');
  project.git("init", "-q", "-b", "main");
  project.git("config", "user.name", "Ada");
  project.git("config", "user.email", "ada@example.invalid");
  project.git("add", ".");
  project.git("commit", "-q", "-m", "Add the parser");
  return project;
}
