import { drags, slider, svg } from "../dom.js";
import { QUIET, figure, fitted, pictureFigure, raster, text } from "../figures.js";
import { at, peak, plain, signed } from "../pixels.js";

/** @typedef {{image: Grid, drawn: Grid, capsules: {id: number, presence: number}[], contributions: Grid}} Answer */

const [ACROSS, CELL] = [5, 82];

/** @type {(answer: Answer) => SVGElement} */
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
      text(0, size.height + 9, `${id}: ${presence.toFixed(2)}`, { fill: QUIET, "font-size": 11 }),
    );
  });
  return figure(
    "What each capsule draws, and its presence",
    ACROSS * CELL,
    Math.ceil(cells.length / ACROSS) * (size.height + 22),
    ...cells,
  );
}

/** @type {View} */
export const motion = {
  title: "Pose",
  caption:
    "The motion is applied to each capsule's pose, never to the pixels, and the capsules then draw the result. Drag that, or use the sliders. A capsule adds light where it is orange, and takes it away where it is blue.",
  open({ runs, number, controls, ask }) {
    const { motions, shape } = runs[number];
    const send = () =>
      ask({ motion: Object.fromEntries([...sliders].map(([name, each]) => [name, each.input.valueAsNumber])) });
    const sliders = new Map(
      Object.entries(motions).map(([name, most]) => {
        const range = { min: -most, max: most, step: most < 1 ? 0.01 : most < 10 ? 0.25 : 1, value: 0 };
        return [name, slider(`capsules' ${name}`, range, send, name)];
      }),
    );
    controls.append(...sliders.values());

    // The first two motions follow the pointer: pixel for pixel, or half a turn across the picture.
    const [across, down] = sliders.values();
    const gain = "azimuth" in motions ? 180 / shape[2] : 1;
    let start = [0, 0];
    const dragging = drags(
      () => shape,
      (from, to, isFirst) => {
        if (isFirst) start = [down, across].map((each) => each.input.valueAsNumber);
        [down, across].forEach((each, k) => each.set(start[k] + gain * (to[k] - from[k])));
        send();
      },
    );
    return (/** @type {Answer} */ answer) => [
      pictureFigure("After the motion", shape, plain(answer.drawn), dragging),
      sheet(answer),
    ];
  },
};
