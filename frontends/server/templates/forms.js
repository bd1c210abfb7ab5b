// Posts each form that has `data-post` to the API, as JSON, and keeps what is typed until the server has it.

import { byId, notify, refreshMain, refreshSources } from "./page.js";

/** @typedef {HTMLInputElement | HTMLTextAreaElement} TextField */
/** @typedef {{id?: string, message?: string, error?: string}} Answer */

/**
 * @param {Element} field
 * @returns {field is TextField}
 */
const isText = (field) => field instanceof HTMLInputElement || field instanceof HTMLTextAreaElement;

/** @param {ParentNode} root */
export const draftFields = (root) => [...root.querySelectorAll("[data-draft]")].filter(isText);

/** @param {TextField} field */
function draftKey({ form, name }) {
  return ["draft", form?.dataset.post, form?.dataset.fields, name].join(" ");
}

/** @param {TextField} field */
function saveDraft(field) {
  if (field.value === field.defaultValue) localStorage.removeItem(draftKey(field));
  else localStorage.setItem(draftKey(field), field.value);
}

/**
 * @param {TextField} field
 * @param {string} text
 */
export function setText(field, text) {
  field.value = text;
  field.dispatchEvent(new Event("input", { bubbles: true }));
}

/** @param {ParentNode} root */
export function restoreDrafts(root) {
  for (const field of draftFields(root)) {
    if (field.value !== field.defaultValue) continue;
    const draft = localStorage.getItem(draftKey(field));
    if (draft !== null) field.value = draft;
  }
}

/** @param {Element | RadioNodeList | null} field */
function isChanged(field) {
  if (field instanceof HTMLSelectElement) {
    const first = [...field.options].findIndex((option) => option.defaultSelected);
    return field.selectedIndex !== Math.max(first, 0);
  }
  return field instanceof Element && isText(field) && field.value !== field.defaultValue;
}

/**
 * A form's fields, as the API takes them. With `data-changed-only` those are the changed ones, and else those that are not empty.
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} submitter
 * @returns {Record<string, unknown>}
 */
function fieldsOf(form, submitter) {
  const fields = JSON.parse(form.dataset.fields ?? "{}");
  for (const [name, value] of new FormData(form, submitter)) {
    const field = form.elements.namedItem(name);
    if ("changedOnly" in form.dataset ? !isChanged(field) : value === "") continue;
    const isNumber = field instanceof HTMLInputElement && field.type === "number";
    fields[name] = isNumber ? Number(value) : value;
  }
  const inputs = [...form.querySelectorAll("input")];
  const checkboxes = inputs.filter((input) => input.type === "checkbox");
  for (const { name, checked } of checkboxes) {
    const chosen = checkboxes.filter((box) => box.checked).map((box) => box.value);
    fields[name] = name === "bases" ? chosen : checked;
  }
  // An emptied box shows the usual model, so the session must not keep the one that it had.
  for (const input of inputs.filter((input) => "usual" in input.dataset)) {
    if (input.value) input.defaultValue = input.value;
    else if (input.defaultValue && input.placeholder) fields[input.name] = input.placeholder;
  }
  const images = [...form.querySelectorAll("img")].map((image) => image.src);
  if (images.length > 0) fields.images = images;
  const other = byId(form.dataset.adds ?? "");
  if (other instanceof HTMLFormElement) {
    const { mode, model, bases } = fieldsOf(other, null);
    Object.assign(fields, { mode, model, bases });
  }
  return fields;
}

/** @param {SubmitEvent} event */
async function submit(event) {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || !form.dataset.post) return;
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  const body = JSON.stringify(fieldsOf(form, event.submitter));
  const sent = new Map(draftFields(form).map((field) => [field, field.value]));
  const images = [...form.querySelectorAll("img")];
  form.ariaBusy = "true";
  try {
    const headers = { "x-troupe-language": document.documentElement.lang };
    const response = await fetch(form.dataset.post, { method: "POST", headers, body });
    /** @type {Answer} */
    const answer = await response.json();
    notify(answer.error ?? answer.message ?? "");
    if (!response.ok) return;
    for (const image of images) image.remove();
    await finish(form, answer, sent);
  } catch {
    notify(byId("offline")?.textContent ?? "");
  } finally {
    form.ariaBusy = "false";
  }
}

/**
 * Clears what an accepted form has sent, and does what its `data-then` says.
 * @param {HTMLFormElement} form
 * @param {Answer} answer
 * @param {Map<TextField, string>} sent
 */
async function finish(form, answer, sent) {
  for (const [field, text] of sent) {
    // More may have been typed meanwhile.
    if (field.value.startsWith(text)) setText(field, field.value.slice(text.length));
    if (field.value === "") localStorage.removeItem(draftKey(field));
  }
  switch (form.dataset.then) {
    case "open":
      sessionStorage.setItem("notice", answer.message ?? "");
      location.href = `/s/${answer.id}`;
      break;
    case "remove":
      form.remove();
      break;
    case "refresh":
      await refreshMain();
      form.reset();
      await refreshSources();
  }
}

export function setUpForms() {
  document.addEventListener("submit", submit);
  document.addEventListener("input", ({ target }) => {
    if (target instanceof Element && isText(target) && "draft" in target.dataset) saveDraft(target);
  });
  // What has come under the pointer since the first click of two was not aimed at.
  document.addEventListener("click", (event) => {
    const button =
      event.target instanceof Element && event.target.closest("form[data-post] button");
    if (button && event.detail > 1) event.preventDefault();
  });
  document.addEventListener("refreshed", () => restoreDrafts(document));
  restoreDrafts(document);
  notify(sessionStorage.getItem("notice") ?? "");
  sessionStorage.removeItem("notice");
}
