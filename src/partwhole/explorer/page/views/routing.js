import { playButton, slider } from "../controls.js";
import { svg } from "../dom.js";
import { ACCENT, INK, LETTER, LINE, NOTICE, QUIET, figure, pictureFigure, raster, text } from "../figures.js";
import { fixed, shortened } from "../format.js";
import { WARM, at, dimmed, mix, peak, signed } from "../pixels.js";
import { pinnable } from "../pointer.js";
import { set } from "../state.js";

/**
 * @typedef {object} Result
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
 * @property {number} presence of the whole or the part that is lit
 * @property {Grid} glow with a peak of 1
 * @property {Grid} votes the part's, (classes, dim)
 * @property {Grid} poses the classes' own
 * @property {Grid} agreement
 */

const [HEIGHT, ROW, SHADES, MAX_LETTERS] = [396, 34, 12, 18];

/** The classes' names, short but distinct, and the room that they need. @param {Scored[]} classes */
function labelsOf(classes) {
  const all = classes.map(({ name }) => name);
  const names = all.map((name) => shortened(name, all, MAX_LETTERS));
  return { names, room: LETTER * Math.max(8, ...names.map((name) => [...name].length)) + 10 };
}

/** @type {(result: Result) => Markup} */
function network({ classes, parts, couplings, even, strongest, whole, part, litByPart, step, iterations }) {
  const [left, right, { names, room }] = [14, 226, labelsOf(classes)];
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
        ...pinnable(`Part ${name}`, { part: id, lit: "part" }, id === part),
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
        ...pinnable(`Whole ${name}`, { whole: id, lit: "whole" }, isLit),
        transform: `translate(${right} ${heightOf(j, classes.length)})`,
      },
      svg("rect", { x: -16, y: -16, width: room + 68, height: 32, fill: "transparent" }),
      svg("circle", { r: 3 + 12 * score, fill: isLit ? NOTICE : ACCENT }),
      svg("title", {}, name),
      text(20, 0, names[j], { "font-weight": isLit ? 700 : 400 }),
      text(room + 50, 0, fixed(score), { fill: QUIET, "text-anchor": "end" }),
    );
  });
  return figure(
    `Parts to wholes, iteration ${step} of ${iterations}`,
    right + room + 54,
    HEIGHT,
    ...lines,
    ...children,
    ...parents,
  );
}

/** @type {(result: Result) => Markup} */
function ballot({ classes, parts, part, couplings, votes, poses, agreement }) {
  const index = parts.findIndex(({ id }) => id === part);
  const vectors = classes.flatMap((_, j) => [at(votes, j), at(poses, j)]);
  const [peaks, dim] = [vectors.map(peak), votes.shape[1]];
  const paint = (/** @type {number} */ k) =>
    signed(vectors[Math.floor(k / dim)].values[k % dim] / peaks[Math.floor(k / dim)]);
  const { names, room } = labelsOf(classes);
  const [cosine, coupling] = [room + 172, room + 246];
  const strips = raster([vectors.length, dim], paint, { x: room, y: 22, width: 112, height: ROW * classes.length });
  const rows = classes.map(({ name }, j) => {
    const y = 26 + ROW * j;
    const gaps = [
      [-8, 8],
      [12, 2],
      [26, 5],
    ].map(([top, height]) => `M${room} ${y + top}h112v${height}h-112z`);
    return svg(
      "g",
      { "data-vote": name },
      svg("path", { d: gaps.join(""), fill: "var(--card)" }),
      svg("line", { x1: 0, x2: coupling, y1: y - 4, y2: y - 4, stroke: LINE }),
      svg("title", {}, name),
      text(0, y + 13, names[j]),
      text(cosine, y + 13, fixed(agreement.values[j]), { "text-anchor": "end" }),
      text(coupling, y + 13, fixed(at(couplings, index).values[j], 3), { "text-anchor": "end" }),
    );
  });
  const small = { fill: QUIET, "font-size": 12, "text-anchor": "end" };
  const headings = [
    text(room + 112, 8, "vote over whole", small),
    text(cosine, 8, "cosine", small),
    text(coupling, 8, "coupling", small),
  ];
  return figure(`The votes of ${parts[index].name}`, coupling + 2, HEIGHT + 4, strips, ...rows, ...headings);
}

/** @type {View} */
export const routing = {
  title: "Routing",
  caption: () => [
    "Each part votes for every whole's pose, and sends more of its output where its vote agrees. Step through the iterations. Point at a whole to light up its parts, as brightly as it is present, or at a part to see its votes. A click pins it, and Escape lets go.",
  ],
  options: ({ state: { iteration, whole, part, lit } }) => ({
    step: iteration,
    whole,
    part,
    show_part: lit === "part",
  }),
  controls({ state, answer }) {
    const max = answer?.result?.iterations ?? 1;
    const iteration = Math.min(state.iteration || max, max);
    const steps = slider("iteration", { min: 1, max, step: 1 }, iteration, (iteration) => set({ iteration }));
    return max > 1 ? [steps, playButton("iteration", 1, max)] : [];
  },
  figures({ input: { image }, result }) {
    const { glow, presence, classes, parts, whole, part, litByPart } = /** @type {Result} */ (result);
    const name = labelsOf(classes).names[classes.findIndex(({ id }) => id === whole)];
    const title = litByPart ? `What ${parts.find(({ id }) => id === part)?.name} sees` : `The parts of ${name}`;
    const background = dimmed(image);
    const lit = pictureFigure(title, image.shape, (pixel) =>
      mix(background(pixel), WARM, presence * Math.sqrt(glow.values[pixel])),
    );
    return [lit, network(result), ballot(result)];
  },
};
