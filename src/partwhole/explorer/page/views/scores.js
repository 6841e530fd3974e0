import { NOTICE, QUIET, bars, figure, pictureFigure, text } from "../figures.js";
import { shortened } from "../format.js";
import { overlapInvitation } from "../overlap.js";
import { at, colour, css, plain } from "../pixels.js";

/** @type {(result: Scores) => Markup} */
export function scoreFigure({ scores, present, unfamiliar }) {
  const names = scores.map(({ name }) => name);
  const rows = scores.map(({ id, name, score }) => {
    const place = present.indexOf(id);
    const look = { fill: place < 0 ? QUIET : css(colour(place)), isBold: place >= 0 };
    const attributes = { "data-class": name, "data-present": place >= 0 };
    return { name: shortened(name, names, 24), title: name, value: score, ...look, attributes };
  });
  const { marks, width, height } = bars(rows);
  const notice = unfamiliar && text(0, height + 10, "Unlike the training images", { fill: NOTICE });
  return figure("Scores", width, height + 20, ...marks, notice);
}

/** Each present whole as its own capsule draws it. @type {(result: Scores) => Markup[]} */
export function wholeFigures({ wholes, scores, present }) {
  if (!wholes) return [];
  const layers = present.map((_, place) => plain(at(wholes, place)));
  const colours = present.map((_, place) => colour(place));
  const tinted = (/** @type {number[]} */ places) => (/** @type {number} */ pixel) =>
    [0, 1, 2].map((k) => places.reduce((sum, place) => sum + (layers[place](pixel)[k] * colours[place][k]) / 235, 0));
  const names = present.map((id) => scores.find((each) => each.id === id)?.name ?? "");
  const apart = names.map((name, place) => {
    const paint = wholes.shape[1] > 1 ? layers[place] : tinted([place]);
    return pictureFigure(`${shortened(name, names, 19)}, redrawn`, wholes.shape, paint);
  });
  return present.length < 2
    ? apart
    : [pictureFigure("All together", wholes.shape, tinted([...present.keys()])), ...apart];
}

/** @type {View} */
export const scores = {
  title: "Scores",
  caption: (context) => [
    "How strongly the model finds each class.",
    context.answer?.result?.wholes && " Each class that is present is redrawn from its own capsule alone.",
    ...overlapInvitation(context),
  ],
  figures: ({ result }) => [scoreFigure(result), ...wholeFigures(result)],
};
