import { boxBetween, drags, html, middleBox, placeOf, slider } from "../dom.js";
import { frame, islandFigure, pictureFigure } from "../figures.js";
import { WARM, at, dimmed, mix, plain } from "../pixels.js";

/** @typedef {{image: Grid, levels: Level[], filled: Grid, agreement?: Grid, warning: string | null}} Answer */

/** @type {Record<string, number[]>} */
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

/** @type {View} */
export const islands = {
  title: "Islands",
  caption:
    "Columns whose vectors agree form an island: a part at one level, a whole at the next. Step through the settling. Click a column, or use the arrow keys, to see which agree with it. Drag over the plain picture to hide a region, all of which then gets columns.",
  open({ runs, number, controls, ask, input }) {
    const shape = () => input().image.shape;
    const { steps } = runs[number];
    /** @type {Box | null} */
    let hidden = null;
    /** @type {number[] | null} */
    let pixel = null;
    const hide = (/** @type {Box | null} */ box) => ask({ hidden: (hidden = box) });
    const choose = (/** @type {number[]} */ place) => ask({ pixel: (pixel = place.map(Math.floor)) });

    const scrubber = slider("step", { min: 1, max: Math.min(2 * steps, 1000), step: 1, value: steps }, (step) =>
      ask({ step }),
    );
    const hideSlider = slider("hide", { min: 0, max: 0.6, step: 0.01, value: 0 }, (share) =>
      hide(middleBox(shape(), share)),
    );
    const onclick = () => {
      hideSlider.set(0);
      hide(null);
    };
    const notice = html("p", { class: "notice" });
    controls.append(scrubber, hideSlider, html("button", { onclick }, "Hide nothing"), notice);

    const hiding = drags(shape, (from, to) => hide(boxBetween(from, to)));
    const choosing = {
      tabindex: 0,
      role: "application",
      "aria-label": "Choose a column with the arrow keys",
      onpointerdown: (/** @type {PointerEvent} */ event) => choose(placeOf(event, shape())),
      onkeydown(/** @type {KeyboardEvent} */ event) {
        if (!(event.key in ARROWS)) return;
        event.preventDefault();
        /** @type {number[]} */
        const sides = shape().slice(1);
        choose(
          sides.map((side, k) => Math.min(Math.max((pixel?.[k] ?? side / 2) + ARROWS[event.key][k], 0), side - 1)),
        );
      },
    };

    return (/** @type {Answer} */ { image, levels, filled, agreement, warning }) => {
      // An empty notice keeps its line, so that the pictures stay under the pointer.
      notice.textContent = agreement?.values.every((value) => !value)
        ? "The background has no columns; choose some ink."
        : warning;
      const mark = () => pixel && frame(image.shape, [...pixel, pixel[0] + 1, pixel[1] + 1]);
      const background = dimmed(filled);
      const agreeing = levels.flatMap(({ name }, k) => {
        if (!agreement) return [];
        const paint = (/** @type {number} */ place) =>
          mix(background(place), WARM, Math.max(at(agreement, k).values[place], 0) ** 2);
        return pictureFigure(`Agreement: ${name}`, image.shape, paint, choosing, mark());
      });
      return [
        ...levels.map((level) => islandFigure(filled, level, "", choosing, mark())),
        pictureFigure(
          hidden ? "Hidden, and filled in" : "Drag to hide a region",
          image.shape,
          plain(filled),
          hiding,
          hidden && frame(image.shape, hidden, "#e69f00"),
        ),
        ...agreeing,
      ];
    };
  },
};
