/** Instances and their parts' votes, drawn over a scene. A frame is x, y, angle and scale, in the image's pixels. */

import { svg } from "./dom.js";
import { LETTER, backdrop, text } from "./figures.js";
import { clamped, fixed, shortened } from "./format.js";
import { at, cached } from "./pixels.js";

// Bright enough for black text, and for lines on any photograph, which get a dark outline.
const CLASS_COLOURS = ["#00e5ff", "#ffd600", "#76ff03", "#ff9ee0", "#ffab40", "#b388ff", "#64ffda", "#82b1ff"];
export const [AGREES, DISAGREES, UNROUTED] = ["#56b4e9", "#ff5a1f", "#ffd600"];
const SHADES = 5;

/** @typedef {{left: number, top: number, zoom: number, width: number, height: number}} Viewport of the image, as a figure shows it */
/** @typedef {{frame: ArrayLike<number>, label: number, prior: number, assignment: number}} Hypothesis */
/** @typedef {{position: Point, hypotheses: Hypothesis[], agreement: number}} Voter */

/** @param {number} index */
export const classColour = (index) => CLASS_COLOURS[index % CLASS_COLOURS.length];
/** @param {Instance} instance */
export const frameOf = ({ x, y, angle, scale }) => [x, y, angle, scale];
/** The longer side of its box, in pixels. @param {Instance} instance */
export const sideOf = ({ scale, size }) => scale * Math.max(...size);

/** Each one's hypotheses are the likeliest first. @type {(votes: Votes) => Voter[]} */
export const votersOf = cached(({ positions, frames, labels, priors, assignments }) =>
  Array.from({ length: positions.shape[0] }, (_, v) => {
    const count = priors.shape[1];
    const hypotheses = Array.from({ length: count }, (_, h) => {
      const k = v * count + h;
      const frame = frames.values.subarray(4 * k, 4 * k + 4);
      return { frame, label: labels.values[k], prior: priors.values[k], assignment: assignments.values[k] };
    }).sort((a, b) => b.prior - a.prior);
    const agreement = hypotheses.reduce((sum, { assignment }) => sum + assignment, 0);
    return { position: [...at(positions, v).values], hypotheses, agreement };
  }),
);

/** A point of the upright object, on the figure. @type {(viewport: Viewport, frame: ArrayLike<number>, right?: number, down?: number) => Point} */
function placed({ left, top, zoom }, frame, right = 0, down = 0) {
  const [angle, scale] = [((frame[2] ?? 0) * Math.PI) / 180, frame[3] ?? 1];
  const [cos, sin] = [scale * Math.cos(angle), scale * Math.sin(angle)];
  const [x, y] = [frame[0] + cos * right + sin * down, frame[1] - sin * right + cos * down];
  return [Math.round(4 * zoom * (x - left)) / 4, Math.round(4 * zoom * (y - top)) / 4];
}

/** An arrow from a frame's centre towards the object's top. @type {(viewport: Viewport, frame: ArrayLike<number>, length: number, start?: number) => string} */
function arrow(viewport, frame, length, start = 0) {
  const head = Math.min(0.3 * length, 6 / viewport.zoom / frame[3]);
  const [tail, tip, left, right] = [
    [0, -start],
    [0, -length],
    [-0.6 * head, head - length],
    [0.6 * head, head - length],
  ].map(([x, y]) => placed(viewport, frame, x, y));
  return `M${tail}L${tip}M${left}L${tip}L${right}`;
}

/** A box with an arrow on its top side. @type {(viewport: Viewport, frame: ArrayLike<number>, size: number[], stroke: string, look?: Attributes) => Markup} */
export function frameMark(viewport, frame, [width, height], stroke, look) {
  const corners = [-1, 1, 1, -1].map((sign, k) =>
    placed(viewport, frame, (sign * width) / 2, ((k < 2 ? -1 : 1) * height) / 2),
  );
  const d = `M${corners.join("L")}Z${arrow(viewport, frame, height / 2 + 0.14 * Math.max(width, height), height / 2)}`;
  const lines = [
    svg("path", { d, stroke: "#000", "stroke-opacity": 0.5, "stroke-width": 4 }),
    svg("path", { d, stroke }),
  ];
  return svg("g", { fill: "none", "stroke-width": 2, "stroke-linejoin": "round", ...look }, ...lines);
}

/** Its class and score on a plate, above its centre. @type {(viewport: Viewport, instance: Instance, names: string[], attributes?: Attributes) => Markup} */
export function tag(viewport, instance, names, attributes) {
  const words = `${shortened(instance.label, names, 16)}: ${fixed(instance.score)}`;
  const [[x, y], width] = [
    placed(viewport, [instance.x, instance.y], 0, -0.5 * sideOf(instance)),
    0.9 * LETTER * words.length + 8,
  ];
  const [left, top] = [clamped(x - width / 2, 0, viewport.width - width), clamped(y - 17, 0, viewport.height - 17)];
  return svg(
    "g",
    attributes,
    svg("rect", { x: left, y: top, width, height: 17, rx: 3, fill: classColour(instance.class) }),
    text(left + width / 2, top + 9, words, { fill: "#000", "font-size": 12, "text-anchor": "middle" }),
  );
}

/** Dots at the voters: of one colour before routing, and then by whether they agree with the whole. @type {(viewport: Viewport, voters: Voter[], isRouted: boolean, radius: number) => Markup[]} */
export function voterMarks(viewport, voters, isRouted, radius) {
  return (isRouted ? [AGREES, DISAGREES] : [UNROUTED]).map((fill, k) => {
    const own = voters.filter(({ agreement }) => !isRouted || agreement < 0.5 === (k === 1));
    // Those that disagree are diamonds, so that they differ by more than colour.
    const shape = k
      ? `m${-1.4 * radius} 0l${1.4 * radius} ${-1.4 * radius} ${1.4 * radius} ${1.4 * radius} ${-1.4 * radius} ${1.4 * radius}z`
      : `m${-radius} 0a${radius} ${radius} 0 1 0 0-0.01z`;
    const d = own.map(({ position }) => `M${placed(viewport, position)}${shape}`).join("");
    return svg("path", { d, fill, stroke: "#000", "stroke-width": 0.7, "data-voters": own.length });
  });
}

/**
 * A line from each voter to where a hypothesis puts the whole's centre, and there an arrow for its angle. Before
 * routing each is as strong as its prior. After it, a voter that agrees shows the hypotheses that routing assigned,
 * and one that does not shows its likeliest.
 * @type {(viewport: Viewport, voters: Voter[], isRouted: boolean, side: number) => Markup[]}
 */
export function voteMarks(viewport, voters, isRouted, side) {
  // Lines of one look share a path, since hundreds of elements are slow to update.
  /** @type {Map<string, string[]>} */
  const paths = new Map();
  for (const { position, hypotheses, agreement } of voters) {
    const isOutlier = isRouted && agreement < 0.5;
    for (const { frame, prior, assignment } of isOutlier ? hypotheses.slice(0, 1) : hypotheses) {
      const shade = Math.round(SHADES * Math.sqrt(isRouted && !isOutlier ? assignment : prior));
      if (shade < 1) continue;
      const look = `${isOutlier ? DISAGREES : isRouted ? AGREES : UNROUTED} ${shade / SHADES}`;
      const [lines, arrows] = paths.get(look) ?? ["", ""];
      const line = `M${placed(viewport, position)}L${placed(viewport, frame)}`;
      paths.set(look, [lines + line, arrows + arrow(viewport, frame, 0.16 * side)]);
    }
  }
  return [0, 1].flatMap((kind) =>
    [...paths].map(([look, d]) => {
      const [stroke, strength] = look.split(" ");
      const opacity = (kind ? 1 : 0.45) * Number(strength) ** 1.5;
      return svg("path", {
        d: d[kind],
        fill: "none",
        stroke,
        "stroke-opacity": opacity,
        "stroke-width": kind ? 1.5 : 1,
      });
    }),
  );
}

/** A ring around a voter, and a frame for each of its hypotheses. @type {(viewport: Viewport, voter: Voter, size: number[]) => Markup[]} */
export function hypothesisMarks(viewport, { position, hypotheses }, size) {
  const [cx, cy] = placed(viewport, position);
  const frames = hypotheses
    .filter(({ prior }) => prior >= 0.02)
    .flatMap(({ frame, label, prior }) => {
      const opacity = 0.25 + 0.75 * Math.sqrt(prior);
      return [
        frameMark(viewport, frame, size, classColour(label), { opacity, "data-hypothesis": "" }),
        svg("path", {
          d: `M${cx} ${cy}L${placed(viewport, frame)}`,
          stroke: classColour(label),
          "stroke-width": 2,
          opacity,
        }),
      ];
    });
  return [...frames, svg("circle", { cx, cy, r: 7, fill: "none", stroke: "#fff", "stroke-width": 2.5 })];
}

/** The image through a viewport, a little dimmed so that the marks stand out, and clipped with them. @type {(input: Input, viewport: Viewport, ...marks: Child[]) => Markup} */
export function sceneWith(input, { left, top, zoom, width, height }, ...marks) {
  const box = { x: -zoom * left, y: -zoom * top, width: zoom * input.size[1], height: zoom * input.size[0] };
  return svg(
    "svg",
    { width, height, "pointer-events": "none" },
    svg("rect", { width, height, fill: "#000" }),
    backdrop(input, { ...box, opacity: 0.6 }),
    ...marks,
  );
}
