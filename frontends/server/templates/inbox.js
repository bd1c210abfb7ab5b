// The prompts that wait for the person, on every page.

import { addToMessage, isPlainEnter } from "./composer.js";
import { draftFields, restoreDrafts, setText } from "./forms.js";
import { byId, coalesced, fetchPart, notify } from "./page.js";

/** Prompts that have just come or moved take no click for this long, since it was aimed at what was there before. */
const SETTLE_MS = 600;
const TITLE = document.title;

let settling = 0;

/** @param {HTMLElement} prompts */
function settle(prompts) {
  /** @param {boolean} disabled */
  const disable = (disabled) => {
    for (const button of prompts.querySelectorAll("button")) button.disabled = disabled;
  };
  disable(true);
  clearTimeout(settling);
  settling = setTimeout(() => disable(false), SETTLE_MS);
}

/**
 * Keeps in sight what was typed into a prompt, and is not going to be sent.
 * @param {Element} form
 */
function keepTyped(form) {
  for (const field of draftFields(form)) {
    if (field.value && form.ariaBusy !== "true" && !addToMessage(field.value)) notify(field.value);
    setText(field, "");
  }
}

/**
 * Removes a prompt that waits no longer.
 * @param {Element} form
 */
function withdraw(form) {
  keepTyped(form);
  form.remove();
}

/** @param {MouseEvent} event */
function keepTypedIfOption({ target }) {
  if (target instanceof HTMLButtonElement && target.name === "text" && target.form)
    keepTyped(target.form);
}

/** @param {HTMLFormElement} form */
function announce(form) {
  if (localStorage.getItem("notify") !== "yes" || document.hasFocus()) return;
  if (globalThis.Notification?.permission !== "granted") return;
  const title = form.querySelector("a")?.textContent ?? "troupe";
  const body = form.querySelector("p + p, pre")?.textContent?.slice(0, 200);
  // The tag makes one of those from all tabs.
  const notification = new Notification(title, { body, tag: form.id });
  notification.onclick = () => focus();
}

/** Adds new prompts and removes answered ones. The others are left alone, so that a half-typed answer survives. */
export const refreshPrompts = coalesced(async () => {
  const prompts = byId("prompts");
  if (!prompts) return;
  const waiting = [...(await fetchPart("/prompts")).querySelectorAll("form")];
  const gone = [...prompts.children].filter((form) => !waiting.some(({ id }) => id === form.id));
  const added = waiting.filter((form) => !byId(form.id));
  gone.forEach(withdraw);
  prompts.append(...added);
  added.forEach(announce);
  restoreDrafts(prompts);
  if (gone.length + added.length > 0) settle(prompts);
  const count = waiting.length > 0 ? `(${waiting.length})` : "";
  document.title = `${count} ${TITLE}`;
  byId("count")?.replaceChildren(count && ` ${count}`);
});

export function setUpInbox() {
  byId("prompts")?.addEventListener("click", keepTypedIfOption);
  // Enter sends a change to a plan, and never runs one.
  byId("prompts")?.addEventListener("keydown", (event) => {
    const { target } = event;
    if (target instanceof HTMLInputElement && event.key === "Enter") {
      if (!target.value.trim() || !isPlainEnter(event)) event.preventDefault();
    }
  });
  const box = byId("notifications")?.querySelector("input");
  if (!box) return;
  box.checked = localStorage.getItem("notify") === "yes";
  box.onchange = async () => {
    box.checked &&= (await Notification.requestPermission()) === "granted";
    localStorage.setItem("notify", box.checked ? "yes" : "no");
  };
}
