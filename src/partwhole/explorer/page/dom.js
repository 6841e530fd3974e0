/** Describing elements, and updating the page to match. Text only ever becomes text nodes. */

const SVG = "http://www.w3.org/2000/svg";

/** What each element was last made to match. @type {WeakMap<Node, Markup>} */
const described = new WeakMap();

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => Markup} */
export const html = (tag, attributes = {}, ...children) => ({ tag, attributes, children });

/** @type {typeof html} */
export const svg = (tag, attributes = {}, ...children) => ({ tag, attributes, children, isSvg: true });

/** @type {(id: string) => any} */
export const byId = (id) => document.getElementById(id);

/** @type {(element: Element, name: string, value: Attributes[string]) => void} */
function assign(element, name, value) {
  if (name.startsWith("on")) Object.assign(element, { [name]: value ?? null });
  else if (value == null) element.removeAttribute(name);
  else element.setAttribute(name, String(value));
}

/** @type {(element: Element, markup: Markup) => Element} */
function matched(element, markup) {
  const [before, { attributes, children }] = [described.get(element)?.attributes ?? {}, markup];
  for (const name in before) if (!(name in attributes)) assign(element, name, null);
  for (const name in attributes) if (attributes[name] !== before[name]) assign(element, name, attributes[name]);
  described.set(element, markup);
  update(element, children);
  // Once the user has touched a control, its attributes no longer say what it shows.
  const { value, checked } = attributes;
  if (element instanceof HTMLInputElement) element.checked = checked != null;
  const isControl = element instanceof HTMLInputElement || element instanceof HTMLSelectElement;
  if (isControl && value != null && element.value !== String(value)) element.value = String(value);
  return element;
}

/** @type {(wanted: Markup | string) => Node} */
function created(wanted) {
  if (typeof wanted === "string") return new Text(wanted);
  return matched(wanted.isSvg ? document.createElementNS(SVG, wanted.tag) : document.createElement(wanted.tag), wanted);
}

/**
 * Make `parent`'s children like `wanted`. Elements stay where they can, so that focus and drags survive.
 * @type {(parent: Element, wanted: Child[]) => void}
 */
export function update(parent, wanted) {
  let old = parent.firstChild;
  for (const child of wanted) {
    if (!child) continue;
    const next = old?.nextSibling ?? null;
    if (!old) parent.append(created(child));
    else if (typeof child === "string" && old instanceof Text) {
      if (old.data !== child) old.data = child;
    } else if (typeof child !== "string" && old instanceof Element && old.localName === child.tag) matched(old, child);
    else old.replaceWith(created(child));
    old = next;
  }
  while (old) {
    const next = old.nextSibling;
    old.remove();
    old = next;
  }
}

/** @type {(text?: string | null) => void} */
export function say(text) {
  Object.assign(byId("message"), { textContent: text ?? "", hidden: !text });
}
