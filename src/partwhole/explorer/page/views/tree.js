import { factsFigure, pointingFigure, treeFigures, treeNotice } from "../trees.js";
import { searchOptions } from "./locate.js";

/** @type {View} */
export const tree = {
  title: "Parse tree",
  caption: () => [
    "Which parts make which wholes, with each whole above its parts. Point at a node to find it in the image, or at the image to find its node; a click pins it, and Escape lets go. A line's width is the part's coupling to its whole.",
  ],
  options: ({ state, run }) =>
    run.views.includes("locate") ? { ...searchOptions(state), threshold: state.threshold } : {},
  drawsFrom: ["node"],
  notice: treeNotice,
  figures(answer, { state }) {
    const { nodes, levels } = /** @type {Tree} */ (answer.result);
    const node = nodes[state.node ?? -1];
    return [
      factsFigure(node),
      pointingFigure(answer, levels[0], node?.name ?? "All parts", node),
      ...treeFigures(answer, node),
    ];
  },
};
