import { boxSlider, playButton, slider } from "../controls.js";
import { fitted, outline, pane, pictureFigure } from "../figures.js";
import { clamped } from "../format.js";
import { WARM, at, css, dimmed, mix, plain } from "../pixels.js";
import { ARROWS, boxBetween, drags, placeOf, rounded } from "../pointer.js";
import { levelTitle, regionFigure } from "../regions.js";
import { set, state } from "../state.js";

/** @typedef {{levels: Level[], filled: Grid, isFilled: boolean, agreement?: Grid, warning: string | null}} Result */

const CANNOT_FILL =
  "This run cannot fill in that region: its guess is far from what is hidden, so the region is left blank.";

/** Up to twice the steps that the run takes, to show whether it stays settled. @param {Context} context */
export const stepSlider = ({ state, run }) =>
  slider("step", { min: 1, max: Math.min(2 * run.steps, 1000), step: 1 }, state.step ?? run.steps, (step) =>
    set({ step }),
  );

/** Choosing a column by a click or by the arrow keys. @type {(size: number[]) => Attributes} */
function choosingColumn([height, width]) {
  /** @type {(place: Point, move: Point) => void} */
  const choose = (place, move) => {
    const centre = [width, height].map(
      (side, k) => (clamped(Math.floor(place[k] * side) + move[k], 0, side - 1) + 0.5) / side,
    );
    set({ column: rounded(centre) });
  };
  return {
    tabindex: 0,
    role: "application",
    "aria-label": "Choose a column with the arrow keys",
    onpointerdown: (event) => choose(placeOf(event), [0, 0]),
    onkeydown(event) {
      if (!(event.key in ARROWS)) return;
      event.preventDefault();
      choose(state.column ?? [0.5, 0.5], ARROWS[event.key]);
    },
  };
}

/** @type {View} */
export const islands = {
  title: "Islands",
  caption: () => [
    "A column is the stack of vectors at one place, and columns whose vectors agree form an island: a part at one level, a whole at the next. Step through the settling. Click a column, or use the arrow keys, to see which agree with it. Drag over the plain picture to hide a region, and see whether the run can fill it in.",
  ],
  options: ({ state: { step, column, hidden } }) => ({ step, column, hidden }),
  controls: (context) => [stepSlider(context), playButton("step", 1, context.run.steps), boxSlider("hide", "hidden")],
  notice({ result }) {
    const { isFilled, agreement, warning } = /** @type {Result} */ (result);
    if (!isFilled) return CANNOT_FILL;
    return agreement?.values.every((value) => !value) ? "The background has no columns; choose some ink." : warning;
  },
  figures({ input, result, state: { column, hidden } }) {
    const { levels, filled, isFilled, agreement } = /** @type {Result} */ (result);
    const [[height, width], size, handlers] = [input.size, fitted(input.size), choosingColumn(input.size)];
    const mark = () => {
      const [x, y] = column ?? [];
      return column && outline(size, [y - 0.5 / height, x - 0.5 / width, y + 0.5 / height, x + 0.5 / width]);
    };
    const background = dimmed(filled);
    const agreeing = levels.map(({ name }, k) => {
      if (!agreement) return null;
      const { values } = at(agreement, k);
      const paint = (/** @type {number} */ pixel) => mix(background(pixel), WARM, Math.max(values[pixel], 0) ** 2);
      return pictureFigure(`Agreement: ${name}`, filled.shape, paint, {}, mark(), pane(size, handlers));
    });
    const hiding = pictureFigure(
      !hidden ? "Drag to hide a region" : isFilled ? "Hidden, and filled in" : "Hidden, and left blank",
      filled.shape,
      plain(filled),
      drags((from) => (to) => set({ hidden: boxBetween(from, to) })),
      hidden && outline(size, hidden, css(WARM)),
    );
    const regions = levels.map((level) =>
      regionFigure(levelTitle(level, "island"), input, level.labels, { image: filled, handlers }, mark),
    );
    return [...regions, hiding, ...agreeing];
  },
};
