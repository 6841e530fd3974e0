import { menu } from "../dom.js";
import { clipped, islandFigure, pictureFigure, scoreFigure, wholeFigures } from "../figures.js";
import { plain } from "../pixels.js";

/** A run's last folder, or the last in which its path differs from the other's. @type {(own: string, other: string) => string} */
function shortName(own, other) {
  const [ours, theirs] = [own, other].map((path) => path.split(/[\\/]/).filter(Boolean).reverse());
  return ours.find((folder, k) => folder !== theirs[k]) ?? ours[0];
}

/** @type {(name: string, summary: Summary) => SVGElement[]} */
function side(name, summary) {
  const { image, scores, levels, drawn } = summary;
  const prefix = `${clipped(name, 16)}: `;
  if (scores) return [scoreFigure(`${prefix}scores`, summary), ...wholeFigures(summary, prefix).slice(0, 1)];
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
    return (/** @type {{sides: Summary[], other: number}} */ answer) => {
      const names = [number, answer.other].map((run) => runs[run].name);
      return names.flatMap((name, k) => side(shortName(name, names[1 - k]), answer.sides[k]));
    };
  },
};
