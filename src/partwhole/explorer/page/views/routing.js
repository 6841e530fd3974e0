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

const [WIDTH, HEIGHT, ROW, SHADES] = [350, 372, 34, 12];

/** @type {(answer: Answer, ask: Stage["ask"]) => SVGElement} */
function network({ classes, parts, couplings, even, strongest, whole, part, litByPart, step, iterations }, ask) {
  const [left, right] = [14, WIDTH - 124];
  const heightOf = (/** @type {number} */ index, /** @type {number} */ count) => (HEIGHT * (index + 0.5)) / count;
  // Lines of one look share a path, since hundreds of elements are slow to update.
  const paths = Array(2 * (SHADES + 1)).fill("");
  parts.forEach((child, i) =>
    classes.forEach((parent, j) => {
      const [from, to, middle] = [heightOf(i, parts.length), heightOf(j, classes.length), (left + right) / 2];
      // Differences are small, so a line shows how far its coupling has risen from a little under even.
      const rise = (at(couplings, i).values[j] - 0.75 * even) / (Math.max(strongest, 1.5 * even) - 0.75 * even);
      const isLit = litByPart ? child.id === part : parent.id === whole;
      const look = Math.round(SHADES * Math.max(rise, 0)) + (isLit ? SHADES + 1 : 0);
      paths[look] += `M${left} ${from}C${middle} ${from} ${middle} ${to} ${right} ${to}`;
    }),
  );
  const lines = paths.map((d, look) => {
    const [isLit, strength] = [look > SHADES, (look % (SHADES + 1)) / SHADES];
    return svg("path", {
      d,
      fill: "none",
      stroke: isLit ? NOTICE : QUIET,
      "stroke-width": 0.4 + 2.6 * strength,
      "stroke-opacity": isLit ? 0.35 + 0.6 * strength : 0.12 + 0.5 * strength,
    });
  });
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
      svg("title", {}, name),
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
  const vectors = classes.flatMap((_, j) => [at(votes, j), at(poses, j)]);
  const [peaks, dim] = [vectors.map(peak), votes.shape[1]];
  const paint = (/** @type {number} */ k) =>
    signed(vectors[Math.floor(k / dim)].values[k % dim] / peaks[Math.floor(k / dim)]);
  const strips = raster([vectors.length, dim], paint, { x: 72, y: 22, width: 112, height: ROW * classes.length });
  const rows = classes.map(({ name }, j) => {
    const y = 26 + ROW * j;
    return svg(
      "g",
      { "data-vote": name },
      svg("path", { d: `M72 ${y - 8}h112v8H72zM72 ${y + 12}h112v2H72zM72 ${y + 26}h112v5H72z`, fill: "var(--card)" }),
      svg("line", { x1: 0, x2: 320, y1: y - 4, y2: y - 4, stroke: LINE }),
      svg("title", {}, name),
      text(0, y + 13, clipped(name, 8)),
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
  return figure(`The votes of ${parts[index].name}`, 320, HEIGHT, strips, ...rows, ...headings);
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
      const background = dimmed(image);
      const title = litByPart
        ? `What ${parts.find(({ id }) => id === part)?.name} sees`
        : `The parts of ${classes.find(({ id }) => id === whole)?.name}`;
      const lit = pictureFigure(title, image.shape, (pixel) =>
        mix(background(pixel), WARM, Math.sqrt(glow.values[pixel])),
      );
      return [lit, network(answer, ask), ballot(answer)];
    };
  },
};
