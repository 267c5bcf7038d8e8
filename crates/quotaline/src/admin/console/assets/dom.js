// Builds elements. A string always becomes text: nothing in the console parses markup.

/** @typedef {Node | string | false | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes A function listens to the event of its name.
 * @param {...(Child | Child[])} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(assign(document.createElement(tag), attributes), ...children);
}

/** @param {keyof SVGElementTagNameMap} tag @param {Attributes} attributes */
export function svg(tag, attributes) {
  return assign(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
}

/** @template {Element} E @param {E} element @param {Attributes} attributes */
export function assign(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value === false || value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  return element;
}

/** @template {Element} E @param {E} element @param {...(Child | Child[])} children */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter((child) => child !== false && child !== undefined));
  return element;
}

/**
 * Like `fill`, for what changes by itself. It leaves alone what is the same, and what the user has selected
 * or has reached with the keyboard.
 * @param {Element} element
 * @param {...(Child | Child[])} children
 */
export function refresh(element, ...children) {
  const selection = getSelection();
  const isSelected = selection && !selection.isCollapsed && element.contains(selection.anchorNode);
  if (isSelected || element.querySelector(":focus-visible")) return;
  const next = fill(/** @type {Element} */ (element.cloneNode()), ...children);
  if (!next.isEqualNode(element)) element.replaceChildren(...next.childNodes);
}

/** One of the elements of index.html. @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {() => unknown} submit @param {Attributes} attributes @param {...(Child | Child[])} children */
export function form(submit, attributes, ...children) {
  const element = h("form", attributes, ...children);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });
  return element;
}
