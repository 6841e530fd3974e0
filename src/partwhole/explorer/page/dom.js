/** Making and updating elements. Text only ever becomes text nodes. */

/** @type {WeakMap<Element, Attributes>} */
const given = new WeakMap();

/** @type {(element: Element, attributes: Attributes) => void} */
function assign(element, attributes) {
  const before = given.get(element) ?? {};
  for (const name of Object.keys({ ...before, ...attributes })) {
    const value = attributes[name];
    if (value === before[name]) continue;
    if (name.startsWith("on")) Object.assign(element, { [name]: value ?? null });
    else if (value == null) element.removeAttribute(name);
    else element.setAttribute(name, String(value));
  }
  given.set(element, attributes);
}

/** @type {(element: any, attributes: Attributes, children: Child[]) => any} */
function filled(element, attributes, children) {
  assign(element, attributes);
  element.append(...children.filter(Boolean));
  return element;
}

/** @type {<K extends keyof HTMLElementTagNameMap>(tag: K, attributes?: Attributes, ...children: Child[]) => HTMLElementTagNameMap[K]} */
export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(id: string) => any} */
export const byId = (id) => document.getElementById(id);

/**
 * Make `parent`'s children like `wanted`. Elements stay where they can, so that focus and drags survive.
 * @type {(parent: Element, wanted: Node[]) => void}
 */
export function update(parent, wanted) {
  const present = [...parent.childNodes];
  wanted.forEach((fresh, index) => {
    const old = present[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old instanceof Element && fresh instanceof Element) {
      assign(old, given.get(fresh) ?? {});
      update(old, [...fresh.childNodes]);
    } else old.nodeValue = fresh.nodeValue;
  });
  for (const extra of present.slice(wanted.length)) extra.remove();
}

/** @type {(text?: string | null) => void} */
export function say(text) {
  Object.assign(byId("message"), { textContent: text ?? "", hidden: !text });
}

/**
 * A labelled slider. `set` moves it without telling `changed`.
 * @param {string} name
 * @param {{min: number, max: number, step: number, value: number}} range
 * @param {(value: number) => void} changed
 */
export function slider(name, range, changed, label = name) {
  const output = html("output", { "aria-hidden": true });
  const input = html("input", { type: "range", "aria-label": name, ...range });
  const set = (/** @type {number} */ value) => {
    input.valueAsNumber = value;
    output.value = input.valueAsNumber.toFixed(range.step < 1 ? 2 : 0);
  };
  input.oninput = () => {
    set(input.valueAsNumber);
    changed(input.valueAsNumber);
  };
  set(range.value);
  return Object.assign(html("label", {}, html("span", {}, label), input, output), { set, input });
}

/** @type {(name: string, options: [string | number, string][], changed: (value: string) => void) => HTMLLabelElement & {select: HTMLSelectElement}} */
export function menu(name, options, changed) {
  const choices = options.map(([value, text]) => html("option", { value }, text));
  const select = html("select", { "aria-label": name, onchange: () => changed(select.value) }, ...choices);
  return Object.assign(html("label", {}, html("span", {}, name), select), { select });
}

/**
 * Where the pointer is on a picture of `shape`, as a row and a column with fractions.
 * @type {(event: PointerEvent, shape: number[]) => [number, number]}
 */
export function placeOf(event, shape) {
  const frame = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
  const [height, width] = shape.slice(-2);
  const within = (/** @type {number} */ share) => Math.min(Math.max(share, 0), 0.9999);
  return [
    within((event.clientY - frame.top) / frame.height) * height,
    within((event.clientX - frame.left) / frame.width) * width,
  ];
}

/**
 * Handlers that report a drag over a picture, from its first place to each next one.
 * @type {(shape: () => number[], moved: (from: number[], to: number[], isFirst: boolean) => void) => Attributes}
 */
export function drags(shape, moved) {
  /** @type {number[] | null} */
  let from = null;
  return {
    "data-drags": "",
    onpointerdown(event) {
      event.currentTarget.setPointerCapture(event.pointerId);
      from = placeOf(event, shape());
      moved(from, from, true);
    },
    onpointermove: (event) => from && moved(from, placeOf(event, shape()), false),
    onpointerup: () => (from = null),
    onpointercancel: () => (from = null),
  };
}

/** @type {(from: number[], to: number[]) => Box} */
export function boxBetween(from, to) {
  const [[top, bottom], [left, right]] = [0, 1].map((k) => [from[k], to[k]].map(Math.floor).sort((a, b) => a - b));
  return [top, left, bottom + 1, right + 1];
}

/** A box of `share` of each side, in the middle. @type {(shape: number[], share: number) => Box | null} */
export function middleBox(shape, share) {
  const [height, width] = shape.slice(-2);
  const [top, left] = [height, width].map((side) => Math.round((side * (1 - share)) / 2));
  return share ? [top, left, height - top, width - left] : null;
}
