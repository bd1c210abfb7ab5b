// The parts of every page: the notice, the list of sessions, and the main part, which is fetched again when it may have changed.

import { morph, parse } from "./morph.js";

/** @param {string} id */
export const byId = (id) => document.getElementById(id);

/**
 * Shows a notice in the footer, or hides it if the text is empty.
 * @param {string} text
 */
export function notify(text) {
  const notice = byId("notice");
  if (!notice) return;
  notice.textContent = text;
  notice.hidden = !text;
}

/**
 * Runs `work` once at a time, and once more if it was called meanwhile. It then rests for as long as it took.
 * @param {() => Promise<void>} work
 */
export function coalesced(work) {
  let last = Promise.resolve();
  /** @type {Promise<void> | null} */
  let waiting = null;
  let restMs = 0;
  return () => {
    waiting ??= last.then(async () => {
      await new Promise((resolve) => setTimeout(resolve, restMs));
      waiting = null;
      const began = performance.now();
      // The socket tells when the server is away.
      await work().catch(() => {});
      restMs = performance.now() - began;
    });
    last = waiting;
    return waiting;
  };
}

/** @param {string} url */
export async function fetchPart(url) {
  const response = await fetch(url, {
    headers: { "x-troupe-refresh": "yes", accept: "text/html" },
  });
  if (response.status === 401) throw new Error("not signed in");
  return parse(await response.text());
}

export const refreshMain = coalesced(async () => {
  const main = byId("main");
  // A chat is kept up to date card by card.
  if (!main || byId("cards")) return;
  const fresh = (await fetchPart(location.href)).querySelector("main");
  if (fresh) morph(main, fresh);
  document.dispatchEvent(new Event("refreshed"));
});

/** Fills in what takes too long for the page to wait for. */
export const refreshSources = coalesced(async () => {
  for (const part of document.querySelectorAll("[data-source]")) {
    const fresh = await fetchPart(part.getAttribute("data-source") ?? "");
    const error = fresh.querySelector("[role=alert]");
    if (error) part.replaceChildren(error);
    else morph(part, fresh);
  }
});

/** What the list of sessions shows. */
const listQuery = new URLSearchParams();

export const refreshSessions = coalesced(async () => {
  const list = byId("sessions");
  if (!list) return;
  const fresh = await fetchPart(`/sessions?${listQuery}`);
  const run = document.body.dataset.session?.split("-")[0];
  fresh.getElementById(`run-${run}`)?.setAttribute("aria-current", "page");
  morph(list, fresh);
});

export function setUpSessionList() {
  const finder = byId("finder");
  const project = finder?.querySelector("select");
  if (!(finder instanceof HTMLFormElement) || !project) return;
  project.value = sessionStorage.getItem("project") ?? "";
  if (project.selectedIndex < 0) project.value = "";
  /** @param {HTMLElement | null} submitter */
  const ask = (submitter) => {
    listQuery.delete("listed");
    for (const [name, value] of new FormData(finder, submitter)) listQuery.set(name, String(value));
    sessionStorage.setItem("project", project.value);
  };
  ask(null);
  finder.onsubmit = (event) => {
    event.preventDefault();
    ask(event.submitter);
    void refreshSessions();
  };
  project.onchange = () => finder.requestSubmit();
  // As when the box is cleared with its cross.
  finder.addEventListener("search", () => finder.requestSubmit(), true);
}
