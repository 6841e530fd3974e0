import { html, menu, slider, svg, update } from "../dom.js";
import { ACCENT, INK, LINE, NOTICE, QUIET, SIDE, figure, pictureFigure, text } from "../figures.js";
import { at, peak, plain } from "../pixels.js";

/**
 * @typedef {object} Answer
 * @property {Scored[]} classes
 * @property {string} name
 * @property {string} sweep
 * @property {number[]} amounts
 * @property {Grid} path (amounts, dim)
 * @property {Grid} lengths
 * @property {Grid} [drawn] as it is, and with the offsets
 */

const [WIDTH, LEFT, MAX_SLIDERS] = [420, 38, 32];

/** @type {(answer: Answer, now: number, marked: number) => SVGElement} */
function plot({ name, sweep, amounts, path, lengths }, now, marked) {
  const [low, high, top, floor] = [
    amounts[0],
    amounts[amounts.length - 1],
    Math.max(1, peak(path)),
    Math.max(0.5, peak(path)),
  ];
  const x = (/** @type {number} */ amount) => LEFT + ((WIDTH - LEFT - 16) * (amount - low)) / (high - low || 1);
  const y = (/** @type {number} */ value) => 26 + ((SIDE - 48) * (top - value)) / (top + floor);
  /** @type {(value: (k: number) => number, look: Attributes) => SVGElement} */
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
  const small = { fill: QUIET, "font-size": 12 };
  return figure(
    `The capsule for ${name}, against ${sweep}`,
    WIDTH,
    SIDE,
    ...[-0.5, 0, 0.5, 1].flatMap((value) => [
      svg("line", { x1: LEFT, x2: x(high), y1: y(value), y2: y(value), stroke: LINE }),
      text(LEFT - 6, y(value), String(value), { ...small, "text-anchor": "end" }),
    ]),
    ...[low, (low + high) / 2, high].map((amount) =>
      text(x(amount), SIDE - 9, String(+amount.toFixed(2)), { ...small, "text-anchor": "middle" }),
    ),
    ...dimensions,
    curve((k) => lengths.values[k], { stroke: INK, "stroke-width": 2.5 }),
    svg("line", { x1: x(now), x2: x(now), y1: y(top), y2: y(-floor), stroke: QUIET, "stroke-dasharray": "2 3" }),
    text(LEFT, 8, "━ its score", { "font-size": 12 }),
    text(LEFT + 92, 8, "─ each dimension", { "font-size": 12, fill: ACCENT }),
    marked >= 0 && text(LEFT + 222, 8, `╍ dimension ${marked}`, { "font-size": 12, fill: NOTICE }),
  );
}

/** @type {View} */
export const pose = {
  title: "Pose",
  caption:
    "A capsule's score says whether its class is there, and its vector says how it looks. The plot follows the vector as the input changes. Where there is a decoder, push each dimension to see what it stands for.",
  open({ runs, number, controls, ask, input }) {
    const wholes = menu("Capsule", [], (value) => ask({ whole: value ? Number(value) : null }));
    const sweeps = menu(
      "Plot over",
      Object.keys(runs[number].changes).map((name) => [name, name]),
      (sweep) => ask({ sweep }),
    );
    sweeps.select.value = "rotation";
    const bank = html("div", { class: "sliders" });
    /** @type {ReturnType<typeof slider>[]} */
    let sliders = [];
    let marked = -1;
    const push = (/** @type {number} */ dimension) => {
      marked = dimension;
      ask({ offsets: sliders.map((each) => each.input.valueAsNumber) });
    };
    const onclick = () => {
      for (const each of sliders) each.set(0);
      push(-1);
    };
    controls.append(wholes, sweeps);

    return (/** @type {Answer} */ answer) => {
      const { classes, name, drawn, path, sweep } = answer;
      const chosen = wholes.select.value;
      const options = classes.map(({ id, name }) => html("option", { value: id }, name));
      update(wholes.select, [html("option", { value: "" }, "the strongest"), ...options]);
      wholes.select.value = chosen;
      const curves = plot(answer, input()[sweep], marked);
      if (!drawn) return [curves];
      if (!sliders.length) {
        const range = { min: -0.5, max: 0.5, step: 0.01, value: 0 };
        sliders = Array.from({ length: Math.min(path.shape[1], MAX_SLIDERS) }, (_, d) =>
          slider(`dimension ${d}`, range, () => push(d), String(d)),
        );
        bank.append(...sliders);
        controls.append(html("button", { onclick }, "Zero the sliders"), bank);
      }
      const titles = [`${name}, redrawn`, "With the sliders"];
      return [...titles.map((title, k) => pictureFigure(title, drawn.shape, plain(at(drawn, k)))), curves];
    };
  },
};
