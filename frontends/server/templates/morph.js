// Brings part of a page up to date in place, so that a click, a selection, the focus and typed text all hold.
// An element with `data-own` is filled by a script, and one with `data-local` was added by one. Both are left alone.

/** @param {Node} node */
const isLocal = (node) => node instanceof Element && node.hasAttribute("data-local");

/**
 * Nodes with the same key are paired in order.
 * @param {Node} node
 */
function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const names = ["id", "data-post", "data-fields", "data-path", "name"];
  const telling = names.map((name) => node.getAttribute(name));
  return [node.nodeName, ...telling, node.id ? "" : node.classList[0]].join("\n");
}

/**
 * @param {Node} node
 * @param {Node} fresh
 */
function update(node, fresh) {
  if (!(node instanceof Element && fresh instanceof Element)) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  if (node.hasAttribute("data-own") || node.isEqualNode(fresh)) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    // These are the person's doing.
    if (name === "open" || name === "aria-busy") continue;
    const value = fresh.getAttribute(name);
    if (value === null) node.removeAttribute(name);
    else if (value !== node.getAttribute(name)) node.setAttribute(name, value);
  }
  morph(node, fresh);
}

/**
 * Makes the children of `parent` like those of `fresh`, which is used up.
 * @param {Element} parent
 * @param {ParentNode} fresh
 */
export function morph(parent, fresh) {
  const present = [...parent.childNodes].filter((node) => !isLocal(node));
  const unpaired = Map.groupBy(present, keyOf);
  const pairs = [...fresh.childNodes].map((wanted) => ({
    wanted,
    node: unpaired.get(keyOf(wanted))?.shift(),
  }));
  for (const node of [...unpaired.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const { wanted, node = wanted } of pairs) {
    // Text gives way, since an element that is moved loses the focus.
    while (
      next &&
      next !== node &&
      (isLocal(next) || (node instanceof Element && next instanceof Text))
    ) {
      next = next.nextSibling;
    }
    if (next === node) next = node.nextSibling;
    else parent.insertBefore(node, next);
    if (node !== wanted) update(node, wanted);
  }
}

/** @param {string} html Rendered, and escaped, by the server. */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}
