// The box in which a message is written.

import { setText } from "./forms.js";
import { byId } from "./page.js";

const SUGGEST_DELAY_MS = 250;

/** @param {KeyboardEvent} event */
export function isPlainEnter(event) {
  // Safari ends a composition before the key that confirmed it arrives, and marks that key with 229.
  const isComposing = event.isComposing || event.keyCode === 229;
  return event.key === "Enter" && !event.shiftKey && !isComposing;
}

/**
 * Adds to the message that is being written, and says whether the page has one.
 * @param {string} text
 */
export function addToMessage(text) {
  const textarea = byId("composer")?.querySelector("textarea");
  if (textarea) setText(textarea, [textarea.value, text].filter(Boolean).join("\n"));
  return Boolean(textarea);
}

/**
 * Adds an image to that message. A click on it takes it off again.
 * @param {string} dataUrl
 * @param {string} name
 */
export function attachImage(dataUrl, name) {
  const image = new Image();
  image.src = dataUrl;
  image.alt = name;
  image.onclick = () => image.remove();
  byId("attached")?.append(image);
}

/**
 * Offers the mode that the server suggests for the text, unless it is already chosen.
 * @param {HTMLTextAreaElement} textarea
 * @param {HTMLSelectElement} mode
 * @param {HTMLElement} suggestion
 */
async function suggestMode(textarea, mode, suggestion) {
  const query = new URLSearchParams({ text: textarea.value.slice(0, 300) });
  const asked = fetch(`/suggest?${query}`).then((response) => response.json());
  const name = await asked.catch(() => null);
  const option = [...mode.options].find((each) => each.value === name && !each.selected);
  suggestion.hidden = !option;
  suggestion.textContent = `${suggestion.dataset.label}: ${option?.text}`;
  suggestion.onclick = () => {
    mode.value = name;
    mode.dispatchEvent(new Event("change"));
    suggestion.hidden = true;
    textarea.focus();
  };
}

/**
 * Shows the mode and the model of the preset that is picked. A mode that the person has picked stays.
 * @param {HTMLFormElement} form
 * @param {HTMLSelectElement} mode
 */
function followPreset(form, mode) {
  const preset = form.elements.namedItem("preset");
  const model = form.elements.namedItem("model");
  if (!(preset instanceof HTMLSelectElement && model instanceof HTMLInputElement)) return;
  const showModel = () => {
    model.placeholder = preset.selectedOptions[0]?.dataset.model || (model.dataset.usual ?? "");
  };
  let isModePicked = false;
  mode.onchange = () => (isModePicked = true);
  preset.onchange = () => {
    if (!isModePicked) mode.value = preset.selectedOptions[0].dataset.mode ?? mode.value;
    showModel();
  };
  // Back brings the person's choices back, with no event of theirs.
  addEventListener("pageshow", () => setTimeout(showModel));
}

export function setUpComposer() {
  const form = byId("composer");
  const textarea = form?.querySelector("textarea");
  const mode = form?.querySelector("select");
  const suggestion = byId("suggestion");
  if (!(form instanceof HTMLFormElement) || !textarea) return;
  form.onkeydown = (event) => {
    if (!isPlainEnter(event) || event.target instanceof HTMLButtonElement) return;
    event.preventDefault();
    form.requestSubmit();
  };
  textarea.onpaste = (event) => {
    for (const file of event.clipboardData?.files ?? []) {
      if (!file.type.startsWith("image/")) continue;
      const reader = new FileReader();
      reader.onload = () => attachImage(String(reader.result), file.name);
      reader.readAsDataURL(file);
    }
  };
  // A task's or a child's session has no choices of its own.
  if (!mode || !suggestion) return;
  followPreset(form, mode);
  let timer = 0;
  textarea.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => suggestMode(textarea, mode, suggestion), SUGGEST_DELAY_MS);
  };
}
