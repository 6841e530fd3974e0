import { menu } from "../dom.js";
import { clipped, islandFigure, pictureFigure, scoreFigure, wholeFigures } from "../figures.js";
import { plain } from "../pixels.js";

/** @type {(name: string, verdict: Verdict) => SVGElement[]} */
function side(name, verdict) {
  const { image, scores, levels, drawn } = verdict;
  const prefix = `${clipped(name.split(/[\\/]/).filter(Boolean).at(-1) ?? name, 16)}: `;
  if (scores) return [scoreFigure(`${prefix}scores`, verdict), ...wholeFigures(verdict, prefix).slice(0, 1)];
  if (levels) return levels.slice(0, 2).map((level) => islandFigure(image, level, prefix));
  return drawn ? [pictureFigure(`${prefix}redrawn`, drawn.shape, plain(drawn))] : [];
}

/** @type {View} */
export const compare = {
  title: "Compare",
  caption:
    "Two runs on the same input, each at its own size. Name several runs after partwhole explore to have them here.",
  open({ runs, number, controls, ask }) {
    let other = (number + 1) % runs.length;
    const choice = menu(
      "Against",
      runs.map(({ name }, index) => [index, name]),
      (value) => ask({ other: (other = Number(value)) }),
    );
    choice.select.value = String(other);
    controls.append(choice);
    ask({ other });
    return (/** @type {{sides: Verdict[], other: number}} */ answer) =>
      [number, answer.other].flatMap((run, k) => side(runs[run].name, answer.sides[k]));
  },
};
