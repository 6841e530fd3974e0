import { slider } from "../controls.js";
import { svg } from "../dom.js";
import { QUIET, figure, fitted, pictureFigure, raster, text } from "../figures.js";
import { clamped, fixed } from "../format.js";
import { at, peak, plain, signed } from "../pixels.js";
import { drags } from "../pointer.js";
import { set, state } from "../state.js";

/** @typedef {{drawn: Grid, capsules: {id: number, presence: number}[], contributions: Grid}} Result */

const [ACROSS, CELL] = [5, 82];

/** @type {(result: Result) => Markup} */
function sheet({ capsules, contributions }) {
  const [size, most] = [fitted(contributions.shape, CELL - 6), 0.6 * peak(contributions)];
  const cells = capsules.map(({ id, presence }, k) => {
    const { shape, values } = at(contributions, k);
    return svg(
      "g",
      {
        "data-capsule": id,
        transform: `translate(${(k % ACROSS) * CELL} ${Math.floor(k / ACROSS) * (size.height + 22)})`,
      },
      raster(shape, (pixel) => signed(values[pixel] / most), size),
      text(0, size.height + 9, `${id}: ${fixed(presence)}`, { fill: QUIET, "font-size": 11 }),
    );
  });
  return figure(
    "What each capsule draws, and its presence",
    ACROSS * CELL,
    Math.ceil(cells.length / ACROSS) * (size.height + 22),
    ...cells,
  );
}

/** Each motion's slider, with its value. @type {(from: State, run: Run) => {name: string, range: {min: number, max: number, step: number}, value: number}[]} */
const slidersOf = (from, run) =>
  Object.entries(run.motions).map(([name, most], k) => ({
    name,
    range: { min: -most, max: most, step: most < 1 ? 0.01 : most < 10 ? 0.25 : 1 },
    value: clamped(from.motion[k] ?? 0, -most, most),
  }));

/** The first two motions follow the pointer: pixel for pixel, or half a turn across the picture. @param {Run} run */
const dragging = (run) =>
  drags((from) => {
    const [sliders, [, height, width]] = [slidersOf(state, run), run.shape];
    const gains = "azimuth" in run.motions ? [180, 180] : [width, height];
    return (to) => {
      const motion = sliders.map(({ range: { min, max, step }, value }, k) =>
        k < 2 ? clamped(step * Math.round((value + gains[k] * (to[k] - from[k])) / step), min, max) : value,
      );
      set({ motion });
    };
  });

/** @type {View} */
export const motion = {
  title: "Pose",
  caption: () => [
    "The motion is applied to each capsule's pose, never to the pixels, and the capsules then draw the result. Drag that, or use the sliders. A capsule adds light where it is orange, and takes it away where it is blue.",
  ],
  options: ({ state, run }) => ({
    motion: Object.fromEntries(slidersOf(state, run).map(({ name, value }) => [name, value])),
  }),
  controls: ({ state, run }) =>
    slidersOf(state, run).map(({ name, range, value }, index, all) => {
      const changed = (/** @type {number} */ amount) =>
        set({ motion: all.map((each, k) => (k === index ? amount : each.value)) });
      return slider(`capsules' ${name}`, range, value, changed, { label: name });
    }),
  figures: ({ result, run }) => [
    pictureFigure("After the motion", run.shape, plain(result.drawn), dragging(run)),
    sheet(result),
  ],
};
