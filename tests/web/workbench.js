// `troupe serve` on a fresh project, open in the system's Chromium.

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { after, before } from "node:test";
import { chromium } from "playwright-core";
import { PATIENCE_MS, startProject } from "./project.js";

const PIXEL =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

let browser;
before(async () => {
  const executablePath = ["chromium", "chromium-browser", "google-chrome"]
    .flatMap((name) => process.env.PATH.split(delimiter).map((folder) => join(folder, name)))
    .find(existsSync);
  assert(executablePath, "these tests need chromium on PATH");
  browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
});
after(() => browser?.close());

async function addressOf(server) {
  const errors = text(server.stderr);
  for await (const line of createInterface(server.stdout)) return new URL(line);
  assert.fail(`troupe serve ended: ${await errors}`);
}

/** `through` maps the server's origin to the one that the browser opens. Other options are the browser context's. */
export async function openWorkbench(
  t,
  { flags = [], through = (origin) => origin, ...options } = {},
) {
  const context = await browser.newContext({ locale: "en-US", ...options });
  t.after(() => context.close());
  const project = await startProject(t);
  let server = project.troupe("serve", "--port", "0", ...flags);
  const address = await addressOf(server);
  const origin = await through(address.origin);
  const page = await context.newPage();
  page.setDefaultTimeout(PATIENCE_MS);

  const faults = [];
  page.on("pageerror", (error) => faults.push(String(error)));
  page.on("request", (request) => {
    const url = request.url();
    if (!url.startsWith(`${origin}/`) && !url.startsWith("data:"))
      faults.push(`a request for ${url}`);
  });
  await page.exposeFunction("reportFault", (fault) => faults.push(fault));
  await page.addInitScript(() =>
    addEventListener("securitypolicyviolation", (event) =>
      window.reportFault(`${event.violatedDirective} refused ${event.blockedURI}`),
    ),
  );

  const box = page.locator("#composer textarea");
  const workbench = {
    ...project,
    page,
    box,
    /** Script errors, breaches of the content security policy, and requests for other origins. */
    faults,
    go: (path) => page.goto(origin + path),
    origin,
    async stopServer() {
      server.kill("SIGKILL");
      await once(server, "exit");
    },
    async startServer() {
      server = project.troupe("serve", "--port", address.port, ...flags);
      await addressOf(server);
    },
    /** Answers the page's next question, and gives its text. */
    confirm: (isAccepted) =>
      page.waitForEvent("dialog").then(async (dialog) => {
        await (isAccepted ? dialog.accept() : dialog.dismiss());
        return dialog.message();
      }),
    async pasteImage() {
      await box.evaluate((element, base64) => {
        const clipboardData = new DataTransfer();
        const bytes = Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
        clipboardData.items.add(new File([bytes], "dot.png", { type: "image/png" }));
        element.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
      }, PIXEL);
      await workbench.see("#attached img");
    },
    see: (selector, hasText) => page.locator(selector, { hasText }).first().waitFor(),
    texts: (selector) =>
      page
        .locator(selector)
        .allTextContents()
        .then((all) => all.map((each) => each.trim())),
    click: (name) => page.getByRole("button", { name, exact: true }).click(),
    follow: (name) => page.getByRole("link", { name, exact: true }).last().click(),
    status: (name) => workbench.see(`#session .state.${name}:visible`),
    /** Sends with Enter or the named button, and waits until the server has the message. */
    async send(message, button) {
      const isFirst = new URL(page.url()).pathname === "/";
      await box.fill(message);
      await (button ? workbench.click(button) : box.press("Enter"));
      if (isFirst) await page.waitForURL(/\/s\//);
      else await page.waitForFunction(() => !document.querySelector("#composer textarea").value);
    },
    /** A whole turn, whose last reply is `answer`. */
    async turn(message, answer, ...steps) {
      project.model.script(...steps, [answer]);
      const before = await page.locator("#cards .assistant").count();
      await workbench.send(message);
      await page.locator("#cards .assistant").nth(before).waitFor();
      await workbench.status("done");
    },
  };
  await workbench.go(`/${address.search}`);
  await page.waitForURL(`${origin}/`);
  return workbench;
}
