// The socket that tells a page what has changed, and the way back to a server that has been away.

import { applyPatches, showRunStatus } from "./chat.js";
import { refreshPrompts } from "./inbox.js";
import { byId, refreshMain, refreshSessions, refreshSources } from "./page.js";

/**
 * @typedef {{kind: "events", patches: import("./chat.js").Patch[], next: number}
 *   | {kind: "runs", status: ?string}
 *   | {kind: "prompts"}} News
 */

const RETRY_MS = 500;
/** A page that shows something which changes with no event, such as a timeline, is fetched this often. */
const CLOCK_MS = 3000;

/** The first event of the page's session that it does not have. */
let from = document.body.dataset.from;
/** The page is out of sight, and has missed a change. */
let isStale = false;

/** @param {boolean} withSources */
function refresh(withSources) {
  isStale = document.hidden;
  if (isStale || !document.querySelector("[data-refresh]")) return;
  void refreshMain();
  if (withSources) void refreshSources();
}

/** @param {News} news */
function take(news) {
  switch (news.kind) {
    case "events":
      // After a break, a chat is sent its latest reply again.
      from = String(Math.max(news.next, Number(from)));
      applyPatches(news.patches);
      refresh(false);
      break;
    case "runs":
      if (news.status) showRunStatus(news.status);
      void refreshSessions();
      refresh(true);
      break;
    case "prompts":
      void refreshPrompts();
  }
}

/** Gets the cookie of a server that has been started again, by showing that the page has its key. */
async function rejoin() {
  const challenge = await (await fetch("/rejoin")).text();
  const text = new TextEncoder().encode(`${challenge} ${document.body.dataset.key}`);
  const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", text));
  const proof = [...hash].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  await fetch("/rejoin", { headers: { "x-troupe-proof": proof } });
}

/** @param {boolean} isOffline */
function showOffline(isOffline) {
  byId("offline")?.toggleAttribute("hidden", !isOffline);
  document.body.classList.toggle("offline", isOffline);
}

function connect() {
  const query = new URLSearchParams();
  if (from !== undefined) {
    query.set("session", document.body.dataset.session ?? "");
    query.set("from", from);
    query.set("reply", byId("cards")?.dataset.reply ?? "");
  }
  const socket = new WebSocket(`ws://${location.host}/live?${query}`);
  socket.onopen = () => showOffline(false);
  socket.onmessage = (event) => take(JSON.parse(event.data));
  socket.onclose = () => setTimeout(reconnect, RETRY_MS);
}

async function reconnect() {
  showOffline(true);
  try {
    await rejoin();
    connect();
  } catch {
    setTimeout(reconnect, RETRY_MS);
  }
}

export function goLive() {
  connect();
  void refreshSources();
  setInterval(() => document.querySelector("[data-refresh=clock]") && refresh(true), CLOCK_MS);
  document.addEventListener("visibilitychange", () => isStale && refresh(true));
}
