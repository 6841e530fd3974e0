import { slider, svg } from "../dom.js";
import {
  ACCENT,
  INK,
  LINE,
  NOTICE,
  QUIET,
  clipped,
  figure,
  pictureFigure,
  pointable,
  raster,
  text,
} from "../figures.js";
import { WARM, at, dimmed, mix, peak, signed } from "../pixels.js";

/**
 * @typedef {object} Answer
 * @property {Grid} image
 * @property {number} iterations
 * @property {number} step
 * @property {Scored[]} classes
 * @property {{id: number, name: string, presence: number}[]} parts
 * @property {Grid} couplings (parts, classes)
 * @property {number} even the coupling that all start from
 * @property {number} strongest in any iteration
 * @property {number} whole
 * @property {number} part
 * @property {boolean} litByPart
 * @property {Grid} glow
 * @property {Grid} votes the part's, (classes, dim)
 * @property {Grid} poses the classes' own
 * @property {Grid} agreement
 */

const [WIDTH, HEIGHT] = [350, 372];

/** @type {(answer: Answer, ask: Stage["ask"]) => SVGElement} */
function network({ classes, parts, couplings, even, strongest, whole, part, litByPart, step, iterations }, ask) {
  const [left, right] = [14, WIDTH - 124];
  const heightOf = (/** @type {number} */ index, /** @type {number} */ count) => (HEIGHT * (index + 0.5)) / count;
  const lines = parts.flatMap((child, i) =>
    classes.map((parent, j) => {
      const [from, to, middle] = [heightOf(i, parts.length), heightOf(j, classes.length), (left + right) / 2];
      // Differences are small, so a line shows how far its coupling has risen from a little under even.
      const strength = Math.max(
        (at(couplings, i).values[j] - 0.75 * even) / (Math.max(strongest, 1.5 * even) - 0.75 * even),
        0,
      );
      const isLit = litByPart ? child.id === part : parent.id === whole;
      const look = {
        stroke: isLit ? NOTICE : QUIET,
        "stroke-width": 0.4 + 2.6 * strength,
        opacity: isLit ? 0.35 + 0.6 * strength : 0.06 + 0.5 * strength,
      };
      return svg("path", {
        d: `M${left} ${from}C${middle} ${from} ${middle} ${to} ${right} ${to}`,
        fill: "none",
        ...look,
      });
    }),
  );
  const children = parts.map(({ id, name, presence }, i) =>
    svg(
      "g",
      {
        ...pointable(`Part ${name}`, () => ask({ part: id })),
        transform: `translate(${left} ${heightOf(i, parts.length)})`,
      },
      svg("rect", { x: -14, y: -6, width: 34, height: 12, fill: "transparent" }),
      svg("circle", { r: 2 + 3.5 * presence, fill: id === part ? NOTICE : ACCENT, stroke: id === part ? INK : null }),
    ),
  );
  const parents = classes.map(({ id, name, score }, j) => {
    const isLit = id === whole && !litByPart;
    return svg(
      "g",
      {
        ...pointable(`Whole ${name}`, () => ask({ whole: id, part: null })),
        transform: `translate(${right} ${heightOf(j, classes.length)})`,
      },
      svg("rect", { x: -16, y: -16, width: 138, height: 32, fill: "transparent" }),
      svg("circle", { r: 3 + 12 * score, fill: isLit ? NOTICE : ACCENT }),
      text(20, 0, clipped(name, 8), { "font-weight": isLit ? 700 : 400 }),
      text(120, 0, score.toFixed(2), { fill: QUIET, "text-anchor": "end" }),
    );
  });
  return figure(
    `Parts to wholes, iteration ${step} of ${iterations}`,
    WIDTH,
    HEIGHT,
    ...lines,
    ...children,
    ...parents,
  );
}

/** @type {(answer: Answer) => SVGElement} */
function ballot({ classes, parts, part, couplings, votes, poses, agreement }) {
  const index = parts.findIndex(({ id }) => id === part);
  const strip = (/** @type {Grid} */ vector, /** @type {number} */ y) => {
    const most = peak(vector);
    return raster([1, vector.values.length], (k) => signed(vector.values[k] / most), {
      x: 72,
      y,
      width: 112,
      height: 12,
    });
  };
  const rows = classes.map(({ name }, j) => {
    const y = 26 + 34.5 * j;
    return svg(
      "g",
      { "data-vote": name },
      svg("line", { x1: 0, x2: 320, y1: y - 4, y2: y - 4, stroke: LINE }),
      text(0, y + 13, clipped(name, 8)),
      strip(at(votes, j), y),
      strip(at(poses, j), y + 14),
      text(244, y + 13, agreement.values[j].toFixed(2), { "text-anchor": "end" }),
      text(318, y + 13, at(couplings, index).values[j].toFixed(3), { "text-anchor": "end" }),
    );
  });
  const heading = { fill: QUIET, "font-size": 12, "text-anchor": "end" };
  const headings = [
    text(184, 8, "vote over whole", heading),
    text(244, 8, "cosine", heading),
    text(318, 8, "coupling", heading),
  ];
  return figure(`The votes of ${parts[index].name}`, 320, HEIGHT, ...headings, ...rows);
}

/** @type {View} */
export const routing = {
  title: "Routing",
  caption:
    "Each part votes for every whole's pose, and sends more of its output where its vote agrees. Step through the iterations. Point at a whole to light up its parts, or at a part to see its votes.",
  open({ controls, ask }) {
    const steps = slider("iteration", { min: 1, max: 100, step: 1, value: 100 }, (step) => ask({ step }));
    controls.append(Object.assign(steps, { hidden: true }));
    return (/** @type {Answer} */ answer) => {
      const { image, glow, iterations, classes, parts, whole, part, litByPart } = answer;
      Object.assign(steps, { hidden: iterations < 2 }).input.max = String(iterations);
      steps.set(steps.input.valueAsNumber);
      const ground = dimmed(image);
      const title = litByPart
        ? `What ${parts.find(({ id }) => id === part)?.name} sees`
        : `The parts of ${classes.find(({ id }) => id === whole)?.name}`;
      const lit = pictureFigure(title, image.shape, (pixel) => mix(ground(pixel), WARM, Math.sqrt(glow.values[pixel])));
      return [lit, network(answer, ask), ballot(answer)];
    };
  },
};
