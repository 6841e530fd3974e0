/** Sliders, menus and buttons. Each shows the value that it is given, and keeps none of its own. */

import { html } from "./dom.js";
import { fixed, shortened } from "./format.js";
import { boxShare, resizedBox } from "./pointer.js";
import { amend, set, state } from "./state.js";

const PLAY_INTERVAL = 700; // ms

/**
 * @param {string} name
 * @param {{min: number, max: number, step: number}} range
 * @param {number} value
 * @param {(value: number) => void} changed
 * @param {{label?: string, shown?: string}} [words] in place of its name and its value
 */
export function slider(name, range, value, changed, { label = name, shown = undefined } = {}) {
  const oninput = (/** @type {any} */ event) => changed(event.target.valueAsNumber);
  const text = shown ?? fixed(value, range.step < 1 ? 2 : 0);
  return html(
    "label",
    {},
    html("span", {}, label),
    html("input", { type: "range", "aria-label": name, "aria-valuetext": text, ...range, value, oninput }),
    html("output", { "aria-hidden": true }, text),
  );
}

/** A slider over powers of two, in quarter steps. @type {(name: string, low: number, high: number, value: number, changed: (value: number) => void) => Markup} */
export function factorSlider(name, low, high, value, changed) {
  const range = { min: Math.log2(low), max: Math.log2(high), step: 0.25 };
  const shown = `×${+value.toPrecision(2)}`;
  return slider(name, range, Math.log2(value), (power) => changed(+(2 ** power).toPrecision(4)), { shown });
}

/** The size of a box that can also be dragged out. @type {(name: string, field: "cover" | "hidden") => Markup} */
export const boxSlider = (name, field) =>
  slider(name, { min: 0, max: 1, step: 0.01 }, boxShare(state[field]), (share) =>
    set({ [field]: resizedBox(state[field], share) }),
  );

/** @type {(name: string, options: [string, string][], value: string | null, changed: (value: string) => void, attributes?: Attributes) => Markup} */
export function menu(name, options, value, changed, attributes) {
  const choices = options.map(([value, text]) => html("option", { value }, text));
  const onchange = (/** @type {any} */ event) => changed(event.target.value);
  const select = html("select", { "aria-label": name, value, onchange, ...attributes }, ...choices);
  return html("label", {}, html("span", {}, name), select);
}

/** @type {(name: string, runs: Listed[], value: string | null, changed: (value: string) => void, attributes?: Attributes) => Markup} */
export function runMenu(name, runs, value, changed, attributes) {
  /** @type {[string, string][]} */
  const options = runs.map(({ name, mayDownload }) => [
    name,
    shortened(
      name,
      runs.map((run) => run.name),
      36,
    ) + (mayDownload ? " (downloads a backbone once)" : ""),
  ]);
  return menu(name, options, value, changed, attributes);
}

/** @type {(text: string, onclick: () => void, attributes?: Attributes) => Markup} */
export const button = (text, onclick, attributes) => html("button", { onclick: () => onclick(), ...attributes }, text);

/** @type {(text: string, isChecked: boolean, changed: () => void, attributes?: Attributes) => Markup} */
export const checkbox = (text, isChecked, changed, attributes) =>
  html(
    "label",
    {},
    html("input", { type: "checkbox", checked: isChecked ? "" : null, onchange: changed, ...attributes }),
    text,
  );

let playing = 0;

/** Steps a field from `first` to `last`, until the user does anything else. @type {(field: "stage" | "step" | "iteration", first: number, last: number) => Markup} */
export function playButton(field, first, last) {
  return button("Play", () => {
    clearInterval(playing);
    set({ [field]: first });
    let [value, expected] = [first, state];
    playing = setInterval(() => {
      if (state !== expected || ++value > last) return clearInterval(playing);
      amend({ [field]: value, node: null });
      expected = state;
    }, PLAY_INTERVAL);
  });
}
