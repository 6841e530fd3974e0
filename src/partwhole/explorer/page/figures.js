/** The pieces that views draw with. A figure is one SVG, so that it can be saved as it is shown. */

import { svg } from "./dom.js";
import { at, colour, css, dimmed, painted, plain, ranks } from "./pixels.js";

export const [INK, QUIET, LINE, ACCENT, NOTICE] = ["ink", "quiet", "line", "accent", "warm"].map(
  (name) => `var(--${name})`,
);
export const SIDE = 216;
const HEAD = 26;

/** @type {(text: string, most: number) => string} */
export const clipped = (text, most) => ([...text].length > most ? `${[...text].slice(0, most - 1).join("")}…` : text);

/** @type {(x: number, y: number, words: string, attributes?: Attributes) => SVGElement} */
export const text = (x, y, words, attributes) =>
  svg("text", { x, y, fill: INK, "dominant-baseline": "central", ...attributes }, words);

/** @type {(title: string, width: number, height: number, ...children: Child[]) => SVGElement} */
export function figure(title, width, height, ...children) {
  const size = { width, height: height + HEAD, viewBox: `0 ${-HEAD} ${width} ${height + HEAD}` };
  const heading = text(0, -15, clipped(title, Math.floor(width / 7.6)), { "font-weight": 600 });
  return svg("svg", { ...size, role: "group", "aria-label": title, "font-size": 13 }, heading, ...children);
}

/** Something to point at, by pointer or by keyboard. @type {(name: string, point: () => void) => Attributes} */
export const pointable = (name, point) => ({
  tabindex: 0,
  role: "button",
  "aria-label": name,
  onpointerenter: point,
  onfocus: point,
});

/** The size of a picture whose longer side is `side`. @type {(shape: number[], side?: number) => {width: number, height: number}} */
export function fitted(shape, side = SIDE) {
  const [height, width] = shape.slice(-2);
  const zoom = side / Math.max(height, width);
  return { width: width * zoom, height: height * zoom };
}

/** @type {(shape: number[], paint: (pixel: number) => Rgb, attributes?: Attributes) => SVGElement} */
export function raster(shape, paint, attributes) {
  const href = painted(shape, paint).toDataURL();
  return svg("image", {
    href,
    ...fitted(shape),
    preserveAspectRatio: "none",
    "image-rendering": "pixelated",
    ...attributes,
  });
}

/** @type {(title: string, shape: number[], paint: (pixel: number) => Rgb, attributes?: Attributes, ...over: Child[]) => SVGElement} */
export const pictureFigure = (title, shape, paint, attributes, ...over) =>
  figure(title, SIDE, fitted(shape).height, raster(shape, paint, attributes), ...over);

/** @type {(shape: number[], box: number[], stroke?: string) => SVGElement} */
export function frame(shape, [top, left, bottom, right], stroke = "#fff") {
  const zoom = SIDE / Math.max(...shape.slice(-2));
  const box = { x: left * zoom, y: top * zoom, width: (right - left) * zoom, height: (bottom - top) * zoom };
  return svg("rect", { ...box, fill: "none", stroke, "stroke-width": 2, "pointer-events": "none" });
}

/** Lines between pixels of different islands, so that they differ by more than colour. @param {Grid} labels */
export function borders({ shape: [height, width], values }) {
  let d = "";
  values.forEach((id, pixel) => {
    const [row, column] = [Math.floor(pixel / width), pixel % width];
    if (column && values[pixel - 1] !== id) d += `M${column} ${row}v1`;
    if (row && values[pixel - width] !== id) d += `M${column} ${row}h1`;
  });
  const zoom = SIDE / Math.max(height, width);
  return svg("path", {
    d,
    transform: `scale(${zoom})`,
    stroke: "#000",
    "stroke-width": 1.5 / zoom,
    "pointer-events": "none",
  });
}

/** @type {(image: Grid, level: Level, prefix?: string, attributes?: Attributes, ...over: Child[]) => SVGElement} */
export function islandFigure(image, { name, labels }, prefix = "", attributes = {}, ...over) {
  const [order, background] = [ranks(labels), dimmed(image)];
  const paint = (/** @type {number} */ pixel) => {
    const rank = order.get(labels.values[pixel]);
    return rank === undefined ? background(pixel) : colour(rank);
  };
  return pictureFigure(
    `${prefix}${order.size} ${order.size === 1 ? name.replace(/s$/, "") : name}`,
    image.shape,
    paint,
    attributes,
    borders(labels),
    ...over,
  );
}

/** @type {(title: string, summary: Summary) => SVGElement} */
export function scoreFigure(title, { scores = [], present = [], unfamiliar }) {
  const left = Math.min(Math.max(...scores.map(({ name }) => name.length)), 14) * 8 + 12;
  const room = SIDE - left - 38;
  const rows = scores.map(({ id, name, score }, row) => {
    const [y, place] = [row * 25, present.indexOf(id)];
    const style = place < 0 ? { fill: QUIET } : { "font-weight": 700 };
    return svg(
      "g",
      { "data-class": name, "data-present": place >= 0 },
      svg("title", {}, name),
      text(left - 8, y + 10, clipped(name, 14), { "text-anchor": "end", ...style }),
      svg("rect", { x: left, y: y + 2, width: room, height: 16, rx: 3, fill: LINE, opacity: 0.45 }),
      svg("rect", {
        x: left,
        y: y + 2,
        width: room * score,
        height: 16,
        rx: 3,
        fill: place < 0 ? QUIET : css(colour(place)),
      }),
      text(SIDE, y + 10, score.toFixed(2), { "text-anchor": "end", ...style }),
    );
  });
  const notice = unfamiliar && text(0, scores.length * 25 + 10, "Unlike the training images", { fill: NOTICE });
  return figure(title, SIDE, scores.length * 25 + 20, ...rows, notice);
}

/** Each present whole as its own capsule draws it. @type {(summary: Summary, prefix?: string) => SVGElement[]} */
export function wholeFigures({ wholes, scores = [], present = [] }, prefix = "") {
  if (!wholes) return [];
  const layers = present.map((_, place) => plain(at(wholes, place)));
  const tinted = (/** @type {number[]} */ places) => (/** @type {number} */ pixel) =>
    [0, 1, 2].map((k) => places.reduce((sum, place) => sum + (layers[place](pixel)[k] * colour(place)[k]) / 235, 0));
  const names = present.map((id) => scores.find((each) => each.id === id)?.name);
  const apart = names.map((name, place) =>
    pictureFigure(`${prefix}${name}, redrawn`, wholes.shape, wholes.shape[1] > 1 ? layers[place] : tinted([place])),
  );
  return present.length < 2
    ? apart
    : [pictureFigure(`${prefix}All together`, wholes.shape, tinted([...present.keys()])), ...apart];
}
