/** The input, and all that can be done to it. */

import { boxSlider, button, checkbox, slider } from "./controls.js";
import { byId, html } from "./dom.js";
import { clamped } from "./format.js";
import { galleryName, pathOf } from "./loading.js";
import { pictureOf } from "./pixels.js";
import { beforeMotion, boxBetween, drags } from "./pointer.js";
import { canUndo, reset, set, state, undo } from "./state.js";

const TOOLS = { move: "move", cover: "cover", mark: "draw on it", draw: "draw anew" };
const MIN_STROKE_STEP = 0.012; // between the stored points of a stroke, which the address has to hold

/** What a drag does with the chosen tool. @type {(input: Input) => (from: Point) => (to: Point) => void} */
const dragWithTool =
  ({ size, ranges }) =>
  (from) => {
    const start = state;
    if (start.tool === "cover") return (to) => set({ cover: boxBetween(from, to) });
    if (start.tool === "move")
      return (to) =>
        set({
          right: clamped(Math.round(start.right + (to[0] - from[0]) * size[1]), ...ranges.right),
          down: clamped(Math.round(start.down + (to[1] - from[1]) * size[0]), ...ranges.down),
        });
    /** @type {Point[]} */
    let places = [];
    return (to) => {
      const last = places.at(-1);
      if (last && Math.hypot(to[0] - last[0], to[1] - last[1]) < MIN_STROKE_STEP) return;
      places = [...places, to];
      set({ strokes: [...start.strokes, places.map((place) => beforeMotion(place, start, size))] });
    };
  };

const startDrawing = () => set({ image: "blank", tool: "draw" });

function tools() {
  const choices = Object.entries(TOOLS).map(([tool, text]) => {
    const choose = tool === "draw" && state.image !== "blank" ? startDrawing : () => set({ tool });
    return checkbox(text, state.tool === tool, choose, { type: "radio", name: "tool", value: tool });
  });
  return html(
    "div",
    { id: "tools" },
    html("fieldset", { class: "choice" }, html("legend", {}, "Drag to"), ...choices),
    html(
      "div",
      { class: "row" },
      button("Undo", undo, { id: "undo", disabled: canUndo() ? null : "" }),
      button("Reset", reset, { id: "reset" }),
      button("Blank", startDrawing, { id: "clear" }),
      button("Open…", () => byId("file").click(), { id: "open" }),
    ),
  );
}

/** @param {Input} input */
function sliders({ ranges }) {
  const all = Object.entries(state.second ? { ...ranges, apart: ranges.right } : ranges);
  const changes = all.map(([name, [min, max]]) => {
    const step = ["scale", "shear"].includes(name) ? 0.01 : 1;
    return slider(name, { min, max, step }, /** @type {any} */ (state)[name], (value) => set({ [name]: value }));
  });
  return [...changes, boxSlider("cover", "cover")];
}

/** The file at its own resolution, if the model sees it at another. @param {Answer} answer */
function original({ input: { size, originalSize }, state: asked }) {
  if (!originalSize || String(originalSize) === String(size)) return null;
  const src = `api/${pathOf(galleryName(asked))}/images/${asked.image}?full`;
  const caption = `The original, ${originalSize[1]}×${originalSize[0]}. The model sees ${size[1]}×${size[0]}.`;
  const link = html("a", { href: src, target: "_blank" }, html("img", { src, alt: "The original image" }));
  return html("figure", { id: "original" }, link, html("figcaption", { class: "quiet" }, caption));
}

/** The picture and its name both come from the answer, so that they always go together. @type {(answer?: Answer) => Child[]} */
export function inputPanel(answer) {
  const input = answer?.input;
  const picture = input
    ? html("img", {
        id: "canvas",
        alt: "The image that the model sees",
        src: pictureOf(input),
        class: Math.max(...input.size) <= 232 ? "pixels" : null,
        draggable: false,
        ...drags(dragWithTool(input)),
      })
    : html("div", { id: "placeholder" });
  return [
    html("div", { id: "easel" }, picture, html("p", { id: "chosen", class: "quiet" }, answer?.name), tools()),
    html(
      "div",
      { id: "edits" },
      html("div", { class: "sliders" }, ...(input ? sliders(input) : [])),
      input?.note && html("p", { id: "reading", class: "warning" }, input.note),
      answer && original(answer),
    ),
  ];
}
