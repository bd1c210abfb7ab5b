// The workbench's only script. All HTML that it inserts was rendered, and escaped, by the server.

/** @typedef {{html: string, into: ?string, remove: ?string, live: ?string, status: ?string}} Patch */

const POLL_MS = 1000;
const SUGGEST_DELAY_MS = 250;
/** A chat that is scrolled this near to its end follows new cards. */
const NEAR_END_PX = 80;

const root = document.documentElement;
// Before the first paint, so that the wrong theme never flashes.
root.dataset.theme = localStorage.getItem("theme") ?? "";

/** @param {string} id */
const byId = (id) => document.getElementById(id);

/**
 * Shows a notice in the footer, or hides it if the text is empty.
 * @param {string} text
 */
function notify(text) {
  const notice = byId("notice");
  if (!notice) return;
  notice.textContent = text;
  notice.hidden = !text;
}

/**
 * A form's fields, as the API takes them.
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} submitter
 * @returns {Record<string, unknown>}
 */
function fieldsOf(form, submitter) {
  /** @type {Record<string, unknown>} */
  const fields = {};
  for (const [name, value] of new FormData(form, submitter)) {
    if (value !== "") fields[name] = value;
  }
  const checkboxes = [...form.querySelectorAll("input")].filter(
    (input) => input.type === "checkbox",
  );
  for (const { name, checked } of checkboxes) {
    if (name === "bases") {
      fields[name] = checkboxes.filter((box) => box.checked).map((box) => box.value);
    } else {
      fields[name] = checked;
    }
  }
  // A preset's own mode holds unless the person picks another.
  const mode = form.querySelector("select[data-if-changed]");
  if (mode instanceof HTMLSelectElement && !mode.dataset.changed) delete fields[mode.name];
  const images = [...form.querySelectorAll("img")].map((image) => image.src);
  if (images.length > 0) fields.images = images;
  return fields;
}

/**
 * Posts a form that has `data-post` to the API, as JSON.
 * @param {SubmitEvent} event
 */
async function submit(event) {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || !form.dataset.post) return;
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  const body = JSON.stringify(fieldsOf(form, event.submitter));
  form.ariaBusy = "true";
  try {
    const response = await fetch(form.dataset.post, { method: "POST", body });
    const answer = await response.json();
    notify(answer.error ?? "");
    if (response.ok) finishSubmit(form, answer);
  } catch (error) {
    notify(String(error));
  } finally {
    form.ariaBusy = "false";
  }
}

/**
 * Does what an accepted form's `data-then` says, and clears its message.
 * @param {HTMLFormElement} form
 * @param {{id?: string, message?: string}} answer
 */
function finishSubmit(form, answer) {
  if (answer.message) sessionStorage.setItem("notice", answer.message);
  if (form.dataset.then === "open") location.href = `/s/${answer.id}`;
  if (form.dataset.then === "reload") location.reload();
  if (form.classList.contains("prompt")) form.remove();
  for (const textarea of form.querySelectorAll("textarea")) {
    textarea.value = "";
    textarea.dispatchEvent(new Event("input"));
  }
  for (const image of form.querySelectorAll("img")) image.remove();
}

/** Copies the heading's status to the open entry of the session list, which is drawn only once. */
function mirrorStatus() {
  const listed = document.querySelector("aside [aria-current] .state");
  const states = [...document.querySelectorAll(".heading .state")];
  const shown = states.find((state) => state.getClientRects().length > 0);
  if (listed && shown) listed.replaceWith(shown.cloneNode(true));
}

/**
 * Keeps a chat up to date from its stream.
 * @param {HTMLElement} cards
 */
function followChat(cards) {
  const main = byId("main");
  if (!main || !cards.dataset.stream) return;
  main.scrollTop = main.scrollHeight;
  // A prompt or a growing message box takes room from the chat, whose end should stay in view.
  let height = main.clientHeight;
  const observer = new ResizeObserver(() => {
    main.scrollTop += Math.max(0, height - main.clientHeight);
    height = main.clientHeight;
  });
  observer.observe(main);

  const stream = new EventSource(cards.dataset.stream);
  stream.onmessage = (event) => {
    const wasAtEnd = main.scrollHeight - main.scrollTop - main.clientHeight < NEAR_END_PX;
    applyPatch(cards, JSON.parse(event.data));
    if (wasAtEnd) main.scrollTop = main.scrollHeight;
  };
}

/**
 * @param {HTMLElement} cards
 * @param {Patch} patch
 */
function applyPatch(cards, patch) {
  const dequeued = patch.remove ? byId(patch.remove) : null;
  const parent = patch.into ? byId(patch.into) : null;
  (parent ?? cards).insertAdjacentHTML("beforeend", patch.html);
  if (dequeued) {
    // Only the queued card was sent with the message's images.
    if (patch.html) cards.lastElementChild?.append(...dequeued.querySelectorAll("img"));
    dequeued.remove();
  }
  const live = byId("live");
  if (live && patch.live !== null) live.innerHTML = patch.live;
  const session = byId("session");
  if (session && patch.status) {
    session.dataset.status = patch.status;
    mirrorStatus();
  }
}

/** @param {HTMLFormElement} form */
function setUpComposer(form) {
  const textarea = form.querySelector("textarea");
  const mode = form.querySelector("select");
  const suggestion = byId("suggestion");
  if (!textarea || !mode || !suggestion) return;
  mode.onchange = () => {
    mode.dataset.changed = "yes";
  };
  textarea.onkeydown = (event) => {
    // Safari ends a composition before the key that confirmed it arrives, and marks that key with 229.
    const isComposing = event.isComposing || event.keyCode === 229;
    if (event.key !== "Enter" || event.shiftKey || isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  };
  textarea.onpaste = (event) => {
    for (const file of event.clipboardData?.files ?? []) {
      if (file.type.startsWith("image/")) attachImage(file);
    }
  };
  let timer = 0;
  textarea.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => suggestMode(textarea, mode, suggestion), SUGGEST_DELAY_MS);
  };
}

/**
 * Adds an image to the message that is being written. A click on it takes it off again.
 * @param {File} file
 */
function attachImage(file) {
  const reader = new FileReader();
  reader.onload = () => {
    const image = new Image();
    image.src = String(reader.result);
    image.alt = file.name;
    image.onclick = () => image.remove();
    byId("attached")?.append(image);
  };
  reader.readAsDataURL(file);
}

/**
 * Offers the mode that the server suggests for the text, unless it is already chosen.
 * @param {HTMLTextAreaElement} textarea
 * @param {HTMLSelectElement} mode
 * @param {HTMLElement} suggestion
 */
async function suggestMode(textarea, mode, suggestion) {
  const query = new URLSearchParams({ text: textarea.value.slice(0, 300) });
  const response = await fetch(`/suggest?${query}`);
  const name = await response.json();
  const option = [...mode.options].find((each) => each.value === name && !each.selected);
  suggestion.hidden = !option;
  suggestion.textContent = `${suggestion.dataset.label}: ${option?.text}`;
  suggestion.onclick = () => {
    mode.value = name;
    mode.dataset.changed = "yes";
    suggestion.hidden = true;
    textarea.focus();
  };
}

/** @param {string} url */
async function fetchPage(url) {
  const response = await fetch(url);
  const html = await response.text();
  return new DOMParser().parseFromString(html, "text/html");
}

/**
 * Puts `fresh` in a region's place. It keeps the keyboard's focus, and how far the graph is scrolled.
 * @param {HTMLElement} region
 * @param {HTMLElement} fresh
 */
function replaceRegion(region, fresh) {
  const focused = region.querySelector(":focus");
  const control = focused?.closest("form") ?? focused;
  const left = region.querySelector(".scroll")?.scrollLeft;
  region.replaceWith(fresh);
  fresh.querySelector(".scroll")?.scrollTo({ left });
  const sameControl = [...fresh.querySelectorAll("a, form")].find((each) =>
    each.isEqualNode(control),
  );
  const target = sameControl?.querySelector("button") ?? sameControl;
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
  mirrorStatus();
}

/** Adds new prompts and removes answered ones. The others are left alone, so that a half-typed answer survives. */
async function refreshPrompts() {
  const prompts = byId("prompts");
  if (!prompts) return;
  const page = await fetchPage("/prompts");
  const waiting = [...page.querySelectorAll("form")];
  for (const form of [...prompts.children]) {
    if (!waiting.some(({ id }) => id === form.id)) form.remove();
  }
  prompts.append(...waiting.filter((form) => !byId(form.id)));
}

/** Fetches the part of the page that has `data-refresh` again. */
async function refreshRegion() {
  const region = byId("refreshed");
  if (!region || !("refresh" in region.dataset)) return;
  const page = await fetchPage(location.href);
  const fresh = page.getElementById("refreshed");
  if (fresh && !fresh.isEqualNode(region)) replaceRegion(region, fresh);
}

async function poll() {
  if (!document.hidden) {
    try {
      await refreshPrompts();
      await refreshRegion();
    } catch {
      // The server may be restarting; the next round tries again.
    }
  }
  setTimeout(poll, POLL_MS);
}

function isDark() {
  if (root.dataset.theme) return root.dataset.theme === "dark";
  return matchMedia("(prefers-color-scheme: dark)").matches;
}

/** The buttons for the theme, the language and, on a narrow screen, the session list. */
function setUpHeader() {
  byId("theme")?.addEventListener("click", () => {
    const theme = isDark() ? "light" : "dark";
    root.dataset.theme = theme;
    localStorage.setItem("theme", theme);
  });
  const language = byId("language");
  language?.addEventListener("click", () => {
    document.cookie = `troupe_lang=${language.getAttribute("value")}; path=/; max-age=31536000; samesite=strict`;
    location.reload();
  });
  const menu = byId("menu");
  menu?.addEventListener("click", () => {
    const isOpen = document.querySelector("aside")?.classList.toggle("open");
    menu.setAttribute("aria-expanded", String(isOpen));
  });
}

document.addEventListener("submit", submit);
document.addEventListener("DOMContentLoaded", () => {
  const cards = byId("cards");
  if (cards) followChat(cards);
  const composer = byId("composer");
  if (composer instanceof HTMLFormElement) setUpComposer(composer);
  setUpHeader();
  notify(sessionStorage.getItem("notice") ?? "");
  sessionStorage.removeItem("notice");
  void poll();
});
