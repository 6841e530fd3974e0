/** The input, and all that can be done to it: sliders, dragging, drawing and files. */

import { call } from "./api.js";
import { boxBetween, byId, drags, middleBox, say, slider } from "./dom.js";
import { painted, plain } from "./pixels.js";

const UNCHANGED = { right: 0, down: 0, rotation: 0, scale: 1, shear: 0, apart: 0, second: null, cover: null };
const PEN = 1 / 24; // its radius, as a share of the image's side

/** @param {Run} run @param {number} number @param {number} maxBytes @param {() => void} changed */
export function openInput(run, number, maxBytes, changed) {
  const background = Number(run.light);
  const blank = () => ({
    shape: run.shape,
    values: new Float32Array(run.shape.reduce((a, b) => a * b)).fill(background),
  });
  /** @type {Record<string, any>} */
  let input = { ...UNCHANGED, image: blank() };
  let [seen, isOpen, choices, names] = [input.image, true, 0, [""]];

  const ranges = { ...run.changes, apart: run.changes.right };
  const sliders = new Map(
    Object.entries(ranges).map(([name, [min, max]]) => {
      const range = { min, max, step: ["scale", "shear"].includes(name) ? 0.01 : 1, value: input[name] };
      return [name, slider(name, range, (value) => edit({ [name]: value }))];
    }),
  );
  const cover = slider("cover", { min: 0, max: 1, step: 0.01, value: 0 }, (share) =>
    edit({ cover: middleBox(input.image.shape, share) }),
  );
  byId("changes").replaceChildren(...sliders.values(), cover);

  function markChosen() {
    const shown = names.slice(0, input.second ? 2 : 1);
    for (const each of byId("thumbnails").children) each.setAttribute("aria-pressed", shown.includes(each.title));
  }

  /** @param {object} fields */
  function edit(fields) {
    input = { ...input, ...fields };
    for (const [name, each] of sliders)
      Object.assign(each, { hidden: name === "apart" && !input.second }).set(input[name]);
    if (!input.cover) cover.set(0);
    byId("chosen").textContent = names.slice(0, input.second ? 2 : 1).join(", under ");
    markChosen();
    changed();
  }

  /** @type {(image: Grid, name: string) => void} */
  function choose(image, name) {
    choices++;
    const isSecond = byId("overlay").checked;
    byId("overlay").checked = false;
    names = isSecond ? [names[0], name] : [name];
    const apart = Math.round(image.shape[2] / 9);
    edit(isSecond ? { second: image, apart, right: -apart, down: -apart } : { ...UNCHANGED, image });
  }

  /** @type {(from: number[], to: number[]) => void} */
  function stroke(from, to) {
    const { shape, values } = input.image;
    const [, height, width] = shape;
    const [down, right, radius] = [to[0] - from[0], to[1] - from[1], Math.max(PEN * Math.max(height, width), 0.7)];
    const drawn = values.map((/** @type {number} */ value, /** @type {number} */ index) => {
      const [y, x] = [(Math.floor(index / width) % height) + 0.5 - from[0], (index % width) + 0.5 - from[1]];
      const along = Math.min(Math.max((y * down + x * right) / (down * down + right * right || 1), 0), 1);
      const ink = Math.min(Math.max(radius + 0.5 - Math.hypot(y - along * down, x - along * right), 0), 1);
      return background ? Math.min(value, 1 - ink) : Math.max(value, ink);
    });
    edit({ image: { shape, values: drawn } });
  }

  let [start, last] = [input, [0, 0]];
  const dragging = drags(
    () => input.image.shape,
    (from, to, isFirst) => {
      const tool = byId("edits").querySelector(":checked").value;
      if (isFirst) [start, last] = [input, from];
      if (tool === "cover") edit({ cover: boxBetween(from, to) });
      if (tool === "move")
        edit({ down: Math.round(start.down + to[0] - from[0]), right: Math.round(start.right + to[1] - from[1]) });
      if (tool === "draw") {
        // The pen draws on what is seen, so the changes so far become part of the image.
        if (isFirst && Object.entries(UNCHANGED).some(([name, value]) => input[name] !== value))
          input = { ...UNCHANGED, image: seen };
        choices++;
        names = ["Your drawing"];
        stroke(last, to);
      }
      last = to;
    },
  );
  Object.assign(byId("canvas"), dragging);

  /** @param {File | undefined} file */
  async function upload(file) {
    if (!file) return;
    const turn = ++choices;
    try {
      if (file.size > maxBytes)
        throw new Error(`The file is over the limit of ${maxBytes / 2 ** 20} MB; shrink it first.`);
      const { picture, note } = await call(`runs/${number}/upload`, file);
      if (!isOpen || turn !== choices) return;
      choose(picture, file.name);
      say(note);
    } catch (error) {
      say(`${file.name}: ${/** @type {Error} */ (error).message}`);
    }
  }

  byId("reset").onclick = () => edit(UNCHANGED);
  byId("clear").onclick = () => {
    byId("overlay").checked = false;
    byId("edits").querySelector("[value=draw]").checked = true;
    choose(blank(), "Draw on the square");
  };
  byId("open").onclick = () => byId("file").click();
  byId("file").onchange = () => upload(byId("file").files[0]).finally(() => (byId("file").value = ""));
  document.ondragover =
    document.ondragleave =
    document.ondrop =
      (event) => {
        event.preventDefault();
        document.body.classList.toggle("dropping", event.type === "dragover");
        if (event.type === "drop") upload(event.dataTransfer?.files[0]);
      };
  byId("chosen").textContent = "";
  for (const [name, each] of sliders) each.hidden = name === "apart";

  return {
    choose,
    markChosen,
    current: () => input,
    isUntouched: () => !choices,
    close: () => (isOpen = false),
    /** @param {Grid} image as the server edited it */
    show(image) {
      seen = image;
      painted(image.shape, plain(image), byId("canvas"));
    },
  };
}
