// Finding and making elements. Strings always become text, never markup.

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} [within]
 * @returns {T}
 */
export function find(selector, type, within = document) {
  const found = within.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} ${selector}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} [attributes]
 * @param {(Node | string)[]} children
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** @param {string} symbol One in index.html. */
export function icon(symbol) {
  const namespace = "http://www.w3.org/2000/svg";
  const picture = document.createElementNS(namespace, "svg");
  picture.ariaHidden = "true";
  picture.append(document.createElementNS(namespace, "use"));
  setIcon(picture, symbol);
  return picture;
}

/**
 * @param {string} symbol
 * @param {string} label
 * @param {(button: HTMLButtonElement) => unknown} action
 */
export function iconButton(symbol, label, action) {
  const button = element("button", { type: "button", class: "icon", title: label, "aria-label": label }, icon(symbol));
  button.addEventListener("click", () => action(button));
  return button;
}

/**
 * @param {Element} holder
 * @param {string} symbol
 */
export function setIcon(holder, symbol) {
  find("use", SVGElement, holder).setAttribute("href", `#icon-${symbol}`);
}

/**
 * Leaves equal text alone, so that it stays selected and a screen reader does not repeat it.
 * @param {Element} target
 * @param {string} text
 */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/**
 * Makes `wanted` the children of `parent`. Those that stay are not moved, and so keep the focus and the selection.
 * @param {Element} parent
 * @param {Element[]} wanted
 */
export function setChildren(parent, wanted) {
  const staying = new Set(wanted);
  for (const child of [...parent.children]) if (!staying.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}
