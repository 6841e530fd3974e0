import { scoreFigure, wholeFigures } from "../figures.js";

/** @type {View} */
export const scores = {
  title: "Scores",
  caption:
    "How strongly the model finds each class. Where it has a decoder, each class that is present is redrawn from its own capsule alone. Lay a second image over the first to see them come apart.",
  open: () => (/** @type {Summary} */ summary) => [scoreFigure("Scores", summary), ...wholeFigures(summary)],
};
