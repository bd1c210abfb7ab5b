// A chat's cards and its status.

import { addToMessage, attachImage } from "./composer.js";
import { morph, parse } from "./morph.js";
import { byId } from "./page.js";

/** @typedef {{html: string, into: ?string, remove: ?string, live: ?string, status: ?string}} Patch */

/** A chat that is scrolled this near to its end follows new cards. */
const NEAR_END_PX = 80;

/**
 * Takes the status of the chat's run. No event tells of a process that was killed.
 * @param {string} status
 */
export function showRunStatus(status) {
  const shown = byId("session")?.dataset;
  if (!shown) return;
  if (!("child" in shown)) shown.status = status;
  else if (shown.status === "running" && status === "interrupted") shown.status = status;
}

/**
 * @param {HTMLElement} cards
 * @param {Patch} patch
 */
function applyPatch(cards, patch) {
  const dequeued = patch.remove ? byId(patch.remove) : null;
  const parent = patch.into ? byId(patch.into) : null;
  (parent ?? cards).append(parse(patch.html));
  parent?.classList.add("answered");
  if (dequeued) {
    // Only the queued card was sent with the message's images.
    if (patch.html) cards.lastElementChild?.append(...dequeued.querySelectorAll("img"));
    dequeued.remove();
  }
  const live = byId("live");
  if (live && patch.live !== null) morph(live, parse(patch.live));
  const session = byId("session");
  if (session && patch.status) session.dataset.status = patch.status;
}

/** @param {Patch[]} patches */
export function applyPatches(patches) {
  const main = byId("main");
  const cards = byId("cards");
  if (!main || !cards) return;
  const wasAtEnd = main.scrollHeight - main.scrollTop - main.clientHeight < NEAR_END_PX;
  for (const patch of patches) applyPatch(cards, patch);
  if (wasAtEnd) main.scrollTop = main.scrollHeight;
}

export function setUpChat() {
  const main = byId("main");
  const cards = byId("cards");
  if (!main || !cards) return;
  main.scrollTop = main.scrollHeight;
  cards.querySelector(".match")?.scrollIntoView({ block: "center" });
  // A prompt or a growing message box takes room from the chat, whose end should stay in view.
  let height = main.clientHeight;
  const observer = new ResizeObserver(() => {
    main.scrollTop += Math.max(0, height - main.clientHeight);
    height = main.clientHeight;
  });
  observer.observe(main);
  cards.onclick = ({ target }) => {
    const card =
      target instanceof Element && target.matches(".edit-again") && target.closest(".user");
    if (!card) return;
    addToMessage(card.querySelector(".text")?.textContent ?? "");
    for (const image of card.querySelectorAll("img")) attachImage(image.src, image.alt);
  };
}
