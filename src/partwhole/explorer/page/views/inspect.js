import { slider } from "../controls.js";
import { html, svg } from "../dom.js";
import { INK, LINE, QUIET, backdrop, figure, fitted, heading, outline, pane, raster, text } from "../figures.js";
import { clamped, clipped, counted, fixed } from "../format.js";
import { COOL, WARM, css, mix, plain } from "../pixels.js";
import { drags } from "../pointer.js";
import { borders } from "../regions.js";
import { set } from "../state.js";

const [PICTURE, KEY, BINS] = [300, 34, 48];
const PLOT = { width: 620, height: 84 };
const [YELLOW, RED, BOX] = [[255, 237, 160], [200, 0, 38], "#00e5ff"];

/** @type {(input: Input, inspection: Inspection) => Markup} */
export function findingsFigure(input, { defective, score, findings }) {
  const [size, [height, width]] = [fitted(input.size, PICTURE), input.size];
  const boxes = findings.flatMap(({ region: { top, left, bottom, right } }, k) => {
    const [x, y] = [(left / width) * size.width, (top / height) * size.height];
    return [
      outline(size, [top / height, left / width, bottom / height, right / width], BOX),
      svg("rect", { x, y, width: 14, height: 15, fill: BOX }),
      text(x + 7, y + 8, String(k + 1), { fill: "#000", "font-size": 11, "text-anchor": "middle" }),
    ];
  });
  const title = `${defective ? "Defective" : "Good"}: score ${fixed(score)}`;
  return figure(title, Math.max(size.width, 180), size.height, backdrop(input, size), ...boxes);
}

/** It is clear up to what is usual in good pieces, and outlined above the threshold. @type {(input: Input, inspection: Inspection) => Markup} */
export function heatFigure(input, { heat, score, threshold }) {
  const size = fitted(input.size, PICTURE);
  const width = Math.max(size.width, 180);
  if (!heat) return figure("No heat map", width, size.height, backdrop(input, size));
  const [low, high] = [Math.min(1, 0.8 * threshold), Math.max(score, 1.3 * threshold)];
  const shade = (/** @type {number} */ share) => [...mix(YELLOW, RED, share), 0.8 * Math.sqrt(clamped(share, 0, 1))];
  const smooth = { "image-rendering": null };
  const isAbove = { shape: heat.shape, values: heat.values.map((value) => Number(value > threshold)) };
  const below = { y: size.height + 26, fill: QUIET, "font-size": 12 };
  return figure(
    "Heat map",
    width,
    size.height + KEY,
    backdrop(input, size),
    raster(heat.shape, (pixel) => shade((heat.values[pixel] - low) / (high - low)), { ...size, ...smooth }),
    borders(isAbove, size.width, "#fff"),
    raster([1, 64], (pixel) => shade(pixel / 63), { y: size.height + 6, width, height: 10, ...smooth }),
    text(0, 0, `score ${fixed(low)}`, below),
    text(width, 0, fixed(high), { ...below, "text-anchor": "end" }),
  );
}

/** @type {(input: Input, inspection: Inspection) => Child} */
function nearestFigure(input, { good, nearest }) {
  const size = fitted(input.size, PICTURE);
  const picture = good && raster(good.shape, plain(good), { ...size, "image-rendering": null });
  return picture && figure(`Nearest good: ${nearest}`, Math.max(size.width, 180), size.height, picture);
}

/** The scores to draw, by kind: the gallery's if this run scored it, and those of training unless it has good ones. @param {Context} context */
function seriesOf({ state, run, gallery }) {
  const samples = state.images === null ? (gallery?.samples ?? []) : [];
  const scoresOf = (/** @type {boolean | undefined} */ kind) =>
    samples.flatMap(({ score, is_defect }) => (is_defect === kind ? (score ?? []) : []));
  const series = [
    { name: "good", fill: css(COOL), scores: scoresOf(false) },
    { name: "defective", fill: css(WARM), scores: scoresOf(true) },
    { name: "unlabelled", fill: QUIET, scores: scoresOf(undefined) },
  ].filter(({ scores }) => scores.length);
  const training = { name: "good training", fill: css(COOL), scores: run.goodScores ?? [] };
  return series[0]?.name === "good" ? series : [training, ...series];
}

/** Of both the slider and the histogram. A few very high scores would squeeze the rest, so it may stop short of them. @param {Context} context */
function rangeOf(context) {
  const [own, scores] = [context.run.threshold ?? 1, seriesOf(context).flatMap(({ scores }) => scores)];
  const min = Math.max(Math.floor(9 * Math.min(own, ...scores)) / 10, 0.1);
  return { min, max: Math.ceil(10.5 * clamped(Math.max(...scores), 1.2 * own, 3 * own)) / 10, step: 0.01 };
}

/** @param {Context} context */
const thresholdOf = ({ state, run }) => state.threshold ?? run.threshold ?? 1;

/** @type {(context: Context, score: number) => Markup[]} */
function histogram(context, score) {
  const [{ min, max }, threshold, series] = [rangeOf(context), thresholdOf(context), seriesOf(context)];
  const share = (/** @type {number} */ value) => clamped((value - min) / (max - min), 0, 0.9999);
  const counts = series.map(({ scores }) => {
    const bins = Array(BINS).fill(0);
    for (const each of scores) bins[Math.floor(BINS * share(each))]++;
    return bins;
  });
  const stacked = (/** @type {number} */ layers, /** @type {number} */ bin) =>
    counts.slice(0, layers).reduce((sum, bins) => sum + bins[bin], 0);
  const unit = (PLOT.height - 16) / Math.max(1, ...counts[0].map((_, bin) => stacked(counts.length, bin)));
  const step = PLOT.width / BINS;
  const columns = counts.map((bins, k) => {
    const rectangles = bins.map(
      (count, bin) =>
        `M${bin * step} ${PLOT.height - unit * stacked(k, bin)}v${-unit * count}h${step - 1}v${unit * count}z`,
    );
    return svg("path", { d: rectangles.join(""), fill: series[k].fill });
  });
  const [x, own, small] = [PLOT.width * share(threshold), PLOT.width * share(score), { fill: QUIET, "font-size": 12 }];
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((at) => {
    const label = fixed(min + at * (max - min)) + (at === 1 ? " or more" : "");
    return text(at * PLOT.width, PLOT.height + 20, label, {
      ...small,
      "text-anchor": at ? (at < 1 ? "middle" : "end") : "start",
    });
  });
  const key = series.flatMap(({ name, fill, scores }, k) => {
    const flagged = scores.filter((each) => each > threshold).length;
    const y = 10 + 22 * k;
    return [
      svg("rect", { y: y - 6, width: 12, height: 12, fill }),
      text(18, y, `${flagged} of ${counted(scores.length, `${name} image`)} flagged`, { "data-flagged": name }),
    ];
  });
  const dragging = drags(() => (to) => set({ threshold: +(min + to[0] * (max - min)).toFixed(2) }));
  const plot = figure(
    "Scores",
    PLOT.width,
    PLOT.height + 28,
    svg("rect", { x, width: PLOT.width - x, height: PLOT.height, fill: LINE, opacity: 0.4 }),
    ...columns,
    svg("path", { d: `M0 ${PLOT.height}H${PLOT.width}`, stroke: QUIET }),
    svg("path", { d: `M${x} 0V${PLOT.height}`, stroke: INK, "stroke-width": 2 }),
    text(x > PLOT.width - 110 ? x - 100 : x + 6, 8, `threshold ${fixed(threshold)}`, { "font-size": 12 }),
    svg("path", { d: `M${own} ${PLOT.height + 1}l6 10h-12z`, fill: INK }),
    ...ticks,
    pane(PLOT, dragging),
  );
  return [
    plot,
    figure(
      "At this threshold",
      PICTURE,
      22 * (series.length + 1),
      ...key,
      text(0, 10 + 22 * series.length, "▲ this image"),
    ),
  ];
}

/** @type {View} */
export const inspect = {
  title: "Inspect",
  caption: () => [
    "A good piece scores about 1, and one above the threshold is flagged. The heat map says where it differs from good pieces, with a white line at the threshold. Move the threshold, by the slider or on the histogram, to trade false alarms against misses; partwhole set-threshold stores it in the run.",
  ],
  options: ({ state }) => ({ threshold: state.threshold }),
  drawsFrom: ["threshold"],
  controls(context) {
    const control = slider("threshold", rangeOf(context), thresholdOf(context), (threshold) => set({ threshold }));
    return [html("div", { class: "sliders over-histogram" }, control)];
  },
  figures({ input, result }, context) {
    const inspection = /** @type {Inspection} */ (result);
    return [
      ...histogram(context, inspection.score),
      findingsFigure(input, inspection),
      heatFigure(input, inspection),
      nearestFigure(input, inspection),
      ...inspection.findings.map(({ message, score }, k) =>
        heading(`${k + 1}. ${clipped(message, 100)} (${fixed(score)})`),
      ),
    ];
  },
};
