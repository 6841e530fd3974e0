import { factorSlider, playButton } from "../controls.js";
import { pictureFigure } from "../figures.js";
import { at, plain } from "../pixels.js";
import { levelTitle } from "../regions.js";
import { set } from "../state.js";
import { factsFigure, pointingFigure, treeFigures, treeNotice } from "../trees.js";
import { stepSlider } from "./islands.js";

/** @type {View} */
export const photograph = {
  title: "Photograph",
  caption: () => [
    "The wholes and their parts, found without labels. Each patch has a vector at each level; as they settle, neighbours come to agree, and a group that agrees is an island. In the small pictures, similar vectors have similar colours. Point at a region or a node; a click pins it, and Escape lets go.",
  ],
  options: ({ state }) => ({ step: state.step, granularity: state.granularity }),
  drawsFrom: ["node"],
  controls: (context) => [
    factorSlider("coarser to finer", 0.25, 4, context.state.granularity, (granularity) => set({ granularity })),
    stepSlider(context),
    playButton("step", 1, context.run.steps),
  ],
  notice: treeNotice,
  figures(answer, { state }) {
    const { nodes, levels, states } = /** @type {Tree & {states: Grid}} */ (answer.result);
    const node = nodes[state.node ?? -1];
    const regions = levels.map((level) => pointingFigure(answer, level, levelTitle(level, "island"), node));
    const vectors = levels.map(({ name }, k) =>
      pictureFigure(`The vectors of the ${name}`, states.shape, plain(at(states, k))),
    );
    return [...regions.reverse(), factsFigure(node), ...vectors.reverse(), ...treeFigures(answer, node)];
  },
};
