// The workbench's only script. All HTML that it inserts was rendered, and escaped, by the server.

/** @typedef {{html: string, into: ?string, remove: ?string, live: ?string, status: ?string}} Patch */

const POLL_MS = 1000;
const root = document.documentElement;
// Before the first paint, so that the wrong theme never flashes.
root.dataset.theme = localStorage.getItem("theme") ?? "";

/** @param {string} id */
const byId = (id) => document.getElementById(id);

/** @param {string} text */
function notify(text) {
  const notice = byId("notice");
  if (notice) Object.assign(notice, { textContent: text, hidden: !text });
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} submitter
 * @returns {Record<string, unknown>}
 */
function fieldsOf(form, submitter) {
  /** @type {Record<string, unknown>} */
  const fields = {};
  for (const [name, value] of new FormData(form, submitter)) if (value !== "") fields[name] = value;
  const boxes = [...form.querySelectorAll("input")].filter((input) => input.type === "checkbox");
  for (const { name, checked } of boxes) {
    fields[name] = name === "bases" ? boxes.filter((box) => box.checked).map((box) => box.value) : checked;
  }
  // A preset's own mode holds unless the person picks another.
  const mode = form.querySelector("select[data-if-changed]");
  if (mode instanceof HTMLSelectElement && !mode.dataset.changed) delete fields[mode.name];
  const images = [...form.querySelectorAll("img")].map((image) => image.src);
  return images.length ? { ...fields, images } : fields;
}

/** @param {SubmitEvent} event */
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
    if (!response.ok) return;
    if (answer.message) sessionStorage.setItem("notice", answer.message);
    if (form.dataset.then === "open") location.href = `/s/${answer.id}`;
    if (form.dataset.then === "reload") location.reload();
    if (form.classList.contains("prompt")) form.remove();
    for (const box of form.querySelectorAll("textarea")) {
      box.value = "";
      box.dispatchEvent(new Event("input"));
    }
    form.querySelectorAll("img").forEach((image) => image.remove());
  } catch (error) {
    notify(String(error));
  } finally {
    form.ariaBusy = "false";
  }
}

/** The session list is drawn once, so its open entry follows the heading. */
function mirrorStatus() {
  const listed = document.querySelector("aside [aria-current] .state");
  const shown = [...document.querySelectorAll(".heading .state")].find((state) => state.getClientRects().length);
  if (listed && shown) listed.replaceWith(shown.cloneNode(true));
}

/** @param {HTMLElement} cards */
function followChat(cards) {
  const main = byId("main");
  if (!main || !cards.dataset.stream) return;
  main.scrollTop = main.scrollHeight;
  // A prompt or a growing message box takes room from the chat, whose end should stay in view.
  let height = main.clientHeight;
  new ResizeObserver(() => {
    main.scrollTop += Math.max(0, height - main.clientHeight);
    height = main.clientHeight;
  }).observe(main);
  new EventSource(cards.dataset.stream).onmessage = (event) => {
    /** @type {Patch} */
    const patch = JSON.parse(event.data);
    const atEnd = main.scrollHeight - main.scrollTop - main.clientHeight < 80;
    const delivered = patch.remove ? byId(patch.remove) : null;
    ((patch.into && byId(patch.into)) || cards).insertAdjacentHTML("beforeend", patch.html);
    if (patch.html) cards.lastElementChild?.append(...(delivered?.querySelectorAll("img") ?? []));
    delivered?.remove();
    const [live, session] = [byId("live"), byId("session")];
    if (live && patch.live !== null) live.innerHTML = patch.live;
    if (session && patch.status) {
      session.dataset.status = patch.status;
      mirrorStatus();
    }
    if (atEnd) main.scrollTop = main.scrollHeight;
  };
}

/** @param {HTMLFormElement} form */
function setUpComposer(form) {
  const [box, mode, suggestion] = [form.querySelector("textarea"), form.querySelector("select"), byId("suggestion")];
  if (!box || !mode || !suggestion) return;
  mode.onchange = () => (mode.dataset.changed = "yes");
  box.onkeydown = (event) => {
    // Safari ends a composition before the key that confirmed it arrives, and marks that key with 229.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    form.requestSubmit();
  };
  box.onpaste = (event) => {
    for (const file of event.clipboardData?.files ?? []) {
      const reader = new FileReader();
      reader.onload = () => {
        const image = Object.assign(new Image(), { src: String(reader.result), alt: file.name });
        image.onclick = () => image.remove();
        byId("attached")?.append(image);
      };
      if (file.type.startsWith("image/")) reader.readAsDataURL(file);
    }
  };
  let timer = 0;
  box.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(async () => {
      const name = await (await fetch(`/suggest?${new URLSearchParams({ text: box.value.slice(0, 300) })}`)).json();
      const option = [...mode.options].find((each) => each.value === name && !each.selected);
      suggestion.hidden = !option;
      suggestion.textContent = `${suggestion.dataset.label}: ${option?.text}`;
      suggestion.onclick = () => {
        [mode.value, mode.dataset.changed, suggestion.hidden] = [name, "yes", true];
        box.focus();
      };
    }, 250);
  };
}

/** @param {string} url */
const fetchPage = async (url) => new DOMParser().parseFromString(await (await fetch(url)).text(), "text/html");

/**
 * Keeps the keyboard's place, and how far the graph is scrolled.
 * @param {HTMLElement} region
 * @param {HTMLElement} fresh
 */
function swap(region, fresh) {
  const focused = region.querySelector(":focus");
  const control = focused?.closest("form") ?? focused;
  const left = region.querySelector(".scroll")?.scrollLeft;
  region.replaceWith(fresh);
  fresh.querySelector(".scroll")?.scrollTo({ left });
  const twin = [...fresh.querySelectorAll("a, form")].find((each) => each.isEqualNode(control));
  const target = twin?.querySelector("button") ?? twin;
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
  mirrorStatus();
}

/** Prompts that are still waiting are left alone, so that a half-typed answer survives. */
async function refresh() {
  const [prompts, region] = [byId("prompts"), byId("refreshed")];
  if (prompts) {
    const waiting = [...(await fetchPage("/prompts")).querySelectorAll("form")];
    [...prompts.children].filter((form) => !waiting.some(({ id }) => id === form.id)).forEach((form) => form.remove());
    prompts.append(...waiting.filter((form) => !byId(form.id)));
  }
  if (region && "refresh" in region.dataset) {
    const fresh = (await fetchPage(location.href)).getElementById("refreshed");
    if (fresh && !fresh.isEqualNode(region)) swap(region, fresh);
  }
}

async function poll() {
  // The server may be restarting; the next round tries again.
  if (!document.hidden) await refresh().catch(() => {});
  setTimeout(poll, POLL_MS);
}

document.addEventListener("submit", submit);
document.addEventListener("DOMContentLoaded", () => {
  const [cards, composer, language] = [byId("cards"), byId("composer"), byId("language")];
  if (cards) followChat(cards);
  if (composer instanceof HTMLFormElement) setUpComposer(composer);
  byId("theme")?.addEventListener("click", () => {
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.setItem("theme", (root.dataset.theme = dark ? "light" : "dark"));
  });
  language?.addEventListener("click", () => {
    document.cookie = `troupe_lang=${language.getAttribute("value")}; path=/; max-age=31536000; samesite=strict`;
    location.reload();
  });
  byId("menu")?.addEventListener("click", () => {
    byId("menu")?.setAttribute("aria-expanded", String(document.querySelector("aside")?.classList.toggle("open")));
  });
  notify(sessionStorage.getItem("notice") ?? "");
  sessionStorage.removeItem("notice");
  void poll();
});
