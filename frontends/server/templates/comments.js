// Comments on the lines of a diff.

import { draftFields, restoreDrafts, setText } from "./forms.js";
import { byId } from "./page.js";

/**
 * Opens a form below the line whose number this is.
 * @param {HTMLElement} number
 */
function openForm(number) {
  const template = byId("comment");
  const line = number.parentElement;
  if (!(template instanceof HTMLTemplateElement) || !line) return;
  if (!line.nextElementSibling?.matches(".comment")) {
    const form = document.importNode(template.content, true).querySelector("form");
    if (!form) return;
    form.dataset.fields = JSON.stringify({
      path: line.closest("[data-path]")?.getAttribute("data-path"),
      line: Number(number.dataset.line),
      quote: line.textContent,
    });
    form.onreset = () => {
      for (const field of draftFields(form)) setText(field, "");
      form.remove();
    };
    line.after(form);
    restoreDrafts(form);
  }
  line.nextElementSibling?.querySelector("textarea")?.focus();
}

/** Keeps the page on the turn that it opened with, so that no comment ends up under another turn's line. */
function pinTurn() {
  const turn = document.querySelector("[data-turn]")?.getAttribute("data-turn");
  const address = new URL(location.href);
  if (!turn || address.searchParams.has("turn")) return;
  address.searchParams.set("turn", turn);
  history.replaceState(null, "", address);
}

export function setUpComments() {
  pinTurn();
  document.addEventListener("click", ({ target }) => {
    if (target instanceof HTMLButtonElement && target.dataset.line) openForm(target);
  });
}
