import { runMenu } from "../controls.js";
import { NOTICE, SIDE, backdrop, figure, fitted, heading, pictureFigure } from "../figures.js";
import { clipped, shortened } from "../format.js";
import { plain } from "../pixels.js";
import { levelTitle, regionFigure } from "../regions.js";
import { set } from "../state.js";
import { findingsFigure, heatFigure } from "./inspect.js";
import { instancesFigure } from "./locate.js";
import { scoreFigure, wholeFigures } from "./scores.js";

/** By default the next run with the same classes, or else the next. @param {Context} context */
function otherRun({ state, run, runs }) {
  const index = runs.findIndex(({ name }) => name === run.name);
  const others = [...runs.slice(index + 1), ...runs.slice(0, index + 1)];
  const ready = others.filter(({ mayDownload }) => !mayDownload);
  const isAlike = (/** @type {Listed} */ each) =>
    each.name !== run.name && String(each.classes) === String(run.classes);
  return others.find(({ name }) => name === state.against) ?? ready.find(isAlike) ?? ready[0];
}

/** @type {(side: any) => Markup[]} */
function figuresOf(side) {
  const { input, scores, levels, drawn, instances, inspection } = side;
  if (instances) return [instancesFigure(input, instances)];
  if (inspection) return [findingsFigure(input, inspection), heatFigure(input, inspection)];
  const size = fitted(input.size);
  const rendering = Math.max(...input.size) < SIDE ? "pixelated" : null;
  const seen = figure("Its input", SIDE, size.height, backdrop(input, { ...size, "image-rendering": rendering }));
  if (scores) return [seen, scoreFigure(side), ...wholeFigures(side).slice(0, 1)];
  if (drawn) return [seen, pictureFigure("Redrawn", drawn.shape, plain(drawn))];
  const isScene = Math.max(...input.size) > SIDE;
  const regions = (levels ?? [])
    .slice(0, 2)
    .map((/** @type {Level} */ level) => regionFigure(levelTitle(level), input, level.labels, { isScene }));
  return isScene && levels ? regions : [seen, ...regions];
}

/** @type {View} */
export const compare = {
  title: "Compare",
  caption: () => [
    "Two runs on the same image. Each reads it in its own way, as it would read a file, and then gets the same edits. Name several runs after partwhole explore to have them here.",
  ],
  options: (context) => {
    const { threshold, granularity, objectScale } = context.state;
    return { other: context.runs.indexOf(otherRun(context)), threshold, granularity, object_scale: objectScale };
  },
  controls(context) {
    return [runMenu("Against", context.runs, otherRun(context).name, (against) => set({ against }))];
  },
  figures({ run, result }, { runs }) {
    const names = [run.name, runs[result.other].name];
    return names.flatMap((name, k) => {
      const { note } = result.sides[k].input;
      return [
        heading(shortened(name, names, 80), { "font-weight": 700, "font-size": 14 }),
        ...figuresOf(result.sides[k]),
        note && heading(clipped(note, 130), { fill: NOTICE, "font-size": 12 }),
      ];
    });
  },
};
