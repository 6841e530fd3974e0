import { menu, slider } from "../controls.js";
import { html, svg } from "../dom.js";
import { ACCENT, INK, LINE, NOTICE, QUIET, SIDE, figure, pictureFigure, text } from "../figures.js";
import { clamped, fixed, shortened } from "../format.js";
import { at, peak, plain } from "../pixels.js";
import { set } from "../state.js";

/**
 * @typedef {object} Result
 * @property {Scored[]} classes
 * @property {string} name
 * @property {string} sweep
 * @property {number[]} amounts
 * @property {Grid} path (amounts, dim)
 * @property {Grid} lengths
 * @property {Grid} [drawn] as it is, and with the offsets
 */

const [WIDTH, LEFT, MAX_SLIDERS] = [420, 38, 32];

/** @type {(result: Result, now: number, marked: number) => Markup} */
function plot({ classes, name, sweep, amounts, path, lengths }, now, marked) {
  const [low, high, top, floor] = [
    amounts[0],
    amounts[amounts.length - 1],
    Math.max(1, peak(path)),
    Math.max(0.5, peak(path)),
  ];
  const x = (/** @type {number} */ amount) => LEFT + ((WIDTH - LEFT - 16) * (amount - low)) / (high - low || 1);
  const y = (/** @type {number} */ value) => 26 + ((SIDE - 48) * (top - value)) / (top + floor);
  /** @type {(value: (k: number) => number, look: Attributes) => Markup} */
  const curve = (value, look) =>
    svg("polyline", {
      points: amounts.map((amount, k) => `${x(amount)},${y(value(k))}`).join(" "),
      fill: "none",
      ...look,
    });
  const dimensions = Array.from({ length: path.shape[1] }, (_, d) =>
    curve(
      (k) => at(path, k).values[d],
      d === marked
        ? { stroke: NOTICE, "stroke-width": 2.5, "stroke-dasharray": "6 3" }
        : { stroke: ACCENT, opacity: 0.5 },
    ),
  );
  const marker = x(clamped(now, low, high));
  const small = { fill: QUIET, "font-size": 12 };
  return figure(
    `The capsule for ${shortened(
      name,
      classes.map((each) => each.name),
      20,
    )}, against ${sweep}`,
    WIDTH,
    SIDE,
    ...[-0.5, 0, 0.5, 1].flatMap((value) => [
      svg("line", { x1: LEFT, x2: x(high), y1: y(value), y2: y(value), stroke: LINE }),
      text(LEFT - 6, y(value), String(value), { ...small, "text-anchor": "end" }),
    ]),
    ...[low, (low + high) / 2, high].map((amount) =>
      text(x(amount), SIDE - 9, String(+fixed(amount)), { ...small, "text-anchor": "middle" }),
    ),
    ...dimensions,
    curve((k) => lengths.values[k], { stroke: INK, "stroke-width": 2.5 }),
    svg("line", {
      "data-now": now,
      x1: marker,
      x2: marker,
      y1: y(top),
      y2: y(-floor),
      stroke: QUIET,
      "stroke-dasharray": "2 3",
    }),
    text(LEFT, 8, "━ its score", { "font-size": 12 }),
    text(LEFT + 92, 8, "─ each dimension", { "font-size": 12, fill: ACCENT }),
    marked >= 0 && text(LEFT + 222, 8, `╍ dimension ${marked}`, { "font-size": 12, fill: NOTICE }),
  );
}

/** @type {(state: State, count: number) => Markup} */
function offsetSliders({ offsets }, count) {
  const values = Array.from({ length: Math.min(count, MAX_SLIDERS) }, (_, d) => offsets[d] ?? 0);
  const sliders = values.map((value, dimension) => {
    const push = (/** @type {number} */ offset) =>
      set({ offsets: values.map((old, d) => (d === dimension ? offset : old)), dimension });
    return slider(`dimension ${dimension}`, { min: -0.5, max: 0.5, step: 0.01 }, value, push, {
      label: String(dimension),
    });
  });
  return html("div", { class: "sliders" }, ...sliders);
}

/** @type {View} */
export const pose = {
  title: "Pose",
  caption: ({ answer }) => [
    "A capsule's score says whether its class is there, and its vector says how it looks. The plot follows the vector as the input changes, and the dotted line is the input as it is now.",
    answer?.result?.drawn && " Push each dimension to see what it stands for.",
  ],
  options: ({ state: { capsule, sweep, offsets } }) => ({ whole: capsule, sweep, offsets }),
  controls({ state, answer }) {
    const result = /** @type {Result | undefined} */ (answer?.result);
    /** @type {[string, string][]} */
    const classes = (result?.classes ?? []).map(({ id, name }) => [String(id), name]);
    /** @type {[string, string][]} */
    const sweeps = Object.keys(answer?.input.ranges ?? {}).map((name) => [name, name]);
    return [
      menu("Capsule", [["", "the strongest"], ...classes], String(state.capsule ?? ""), (id) =>
        set({ capsule: id ? Number(id) : null }),
      ),
      menu("Plot over", sweeps, state.sweep, (sweep) => set({ sweep })),
      result?.drawn && offsetSliders(state, result.path.shape[1]),
    ];
  },
  figures({ result, state }) {
    const { name, drawn, sweep, classes } = /** @type {Result} */ (result);
    const curves = plot(result, /** @type {any} */ (state)[sweep], state.dimension ?? -1);
    if (!drawn) return [curves];
    const titles = [
      `${shortened(
        name,
        classes.map((each) => each.name),
        19,
      )}, redrawn`,
      "With the sliders",
    ];
    return [...titles.map((title, k) => pictureFigure(title, drawn.shape, plain(at(drawn, k)))), curves];
  },
};
