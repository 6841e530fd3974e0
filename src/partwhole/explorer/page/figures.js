/** The pieces that views draw with. A figure is one SVG, so that it can be saved as it is shown. */

import { svg } from "./dom.js";
import { clamped, clipped, fixed } from "./format.js";
import { painted, pictureOf } from "./pixels.js";

export const [INK, QUIET, LINE, ACCENT, NOTICE] = ["ink", "quiet", "line", "accent", "warm"].map(
  (name) => `var(--${name})`,
);
export const [SIDE, SCENE_SIDE] = [216, 440];
export const LETTER = 7.6; // px, about the width of one
const HEAD = 26;

/** @typedef {{width: number, height: number}} Size */

/** @type {(x: number, y: number, words: string, attributes?: Attributes) => Markup} */
export const text = (x, y, words, attributes) =>
  svg("text", { x, y, fill: INK, "dominant-baseline": "central", ...attributes }, words);

/** @type {(title: string, width: number, height: number, ...children: Child[]) => Markup} */
export function figure(title, width, height, ...children) {
  const size = { width, height: height + HEAD, viewBox: `0 ${-HEAD} ${width} ${height + HEAD}` };
  const heading = text(0, -15, clipped(title, Math.floor(width / LETTER)), { "font-weight": 600 });
  return svg("svg", { ...size, role: "group", "aria-label": title, "font-size": 13 }, heading, ...children);
}

/** A line of text on a row of its own, among the figures. @type {(words: string, attributes?: Attributes) => Markup} */
export function heading(words, attributes) {
  const size = { width: LETTER * [...words].length + 16, height: 20 };
  const box = { ...size, viewBox: `0 0 ${size.width} ${size.height}`, "data-row": "" };
  return svg("svg", { ...box, role: "heading", "aria-level": 2, "font-size": 13 }, text(0, 10, words, attributes));
}

/** The size of a picture whose longer side is `side`. @type {(shape: number[], side?: number) => Size} */
export function fitted(shape, side = SIDE) {
  const [height, width] = shape.slice(-2);
  const zoom = side / Math.max(height, width);
  return { width: width * zoom, height: height * zoom };
}

/** @type {(shape: number[], paint: Paint, attributes?: Attributes) => Markup} */
export function raster(shape, paint, attributes) {
  const look = { ...fitted(shape), preserveAspectRatio: "none", "image-rendering": "pixelated" };
  return svg("image", { href: painted(shape, paint), ...look, ...attributes });
}

/** The edited image at its own resolution. @type {(input: Input, box: Size & Attributes) => Markup} */
export const backdrop = (input, box) => svg("image", { href: pictureOf(input), preserveAspectRatio: "none", ...box });

/** @type {(title: string, shape: number[], paint: Paint, attributes?: Attributes, ...over: Child[]) => Markup} */
export const pictureFigure = (title, shape, paint, attributes, ...over) =>
  figure(title, SIDE, fitted(shape).height, raster(shape, paint, attributes), ...over);

/** A clear pane over a picture, which takes the pointer. @type {(size: Size, handlers: Attributes) => Markup} */
export const pane = (size, handlers) => svg("rect", { ...size, fill: "transparent", "data-pane": "", ...handlers });

/** @type {(size: Size, box: Box, stroke?: string) => Markup} */
export function outline({ width, height }, [top, left, bottom, right], stroke = "#fff") {
  const box = { x: left * width, y: top * height, width: (right - left) * width, height: (bottom - top) * height };
  return svg("rect", { ...box, fill: "none", stroke, "stroke-width": 2, "pointer-events": "none" });
}

/**
 * Rows of a name, a bar from 0 to 1 and its number.
 * @param {{name: string, title: string, value: number | null, fill: string, attributes?: Attributes, isBold?: boolean}[]} rows
 */
export function bars(rows, pitch = 25) {
  const left = Math.max(1, ...rows.map(({ name }) => [...name].length)) * LETTER + 14;
  const room = Math.max(SIDE - left - 38, 100);
  const width = left + room + 38;
  const marks = rows.map(({ name, title, value, fill, attributes, isBold }, row) => {
    const [y, style] = [row * pitch, isBold ? { "font-weight": 700 } : { fill: QUIET }];
    const bar = { x: left, y: y + 2, height: 16, rx: 3 };
    return svg(
      "g",
      attributes,
      svg("title", {}, title),
      text(left - 8, y + 10, name, { "text-anchor": "end", ...style }),
      svg("rect", { ...bar, width: room, fill: LINE, opacity: 0.45 }),
      svg("rect", { ...bar, width: room * clamped(value ?? 0, 0, 1), fill }),
      text(width, y + 10, value === null ? "none" : fixed(value), { "text-anchor": "end", ...style }),
    );
  });
  return { marks, width, height: rows.length * pitch };
}
