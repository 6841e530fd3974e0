/** Label maps as coloured regions. */

import { svg } from "./dom.js";
import { SCENE_SIDE, SIDE, backdrop, figure, fitted, pane, raster } from "./figures.js";
import { counted } from "./format.js";
import { cached, colour, dimmed, mix, ranks } from "./pixels.js";

const COLOURS = Array.from({ length: 21 }, (_, index) => colour(index));

/** @type {(labels: Grid) => string} */
const borderPath = cached(({ shape: [height, width], values }) => {
  let path = "";
  for (let row = 0, pixel = 0; row < height; row++)
    for (let column = 0; column < width; column++, pixel++) {
      if (column && values[pixel - 1] !== values[pixel]) path += `M${column} ${row}v1`;
      if (row && values[pixel - width] !== values[pixel]) path += `M${column} ${row}h1`;
    }
  return path;
});

/** Lines between pixels of different regions, so that they differ by more than colour. @type {(labels: Grid, width: number, stroke?: string) => Markup} */
export function borders(labels, width, stroke = "#000") {
  const zoom = width / labels.shape[1];
  const look = { stroke, "stroke-width": 1.5 / zoom, "stroke-linecap": "square", "pointer-events": "none" };
  return svg("path", { d: borderPath(labels), transform: `scale(${zoom})`, ...look });
}

/** A pixel's colour, or undefined if it is in no region. @type {(labels: Grid) => (pixel: number) => Rgb | undefined} */
export function regionColours(labels) {
  const order = ranks(labels);
  return (pixel) => COLOURS[(order.get(labels.values[pixel]) ?? NaN) % COLOURS.length];
}

/** @type {(labels: Grid, place: Point) => number} */
export const labelAt = ({ shape: [height, width], values }, [x, y]) =>
  values[Math.floor(y * height) * width + Math.floor(x * width)];

/** As in "Parts: 12 regions". @type {(level: Level, noun?: string) => string} */
export const levelTitle = ({ name, labels }, noun = "region") =>
  `${name[0].toUpperCase()}${name.slice(1)}: ${counted(ranks(labels).size, noun)}`;

/**
 * A level's regions: solid on a small image, and as a tint on a scene, so that it still shows.
 * @param {string} title
 * @param {Input} input
 * @param {Grid} labels
 * @param {{isScene?: boolean, image?: Grid, isLit?: (pixel: number) => boolean, handlers?: Attributes}} options
 * @param {(size: {width: number, height: number}) => Child} [over]
 */
export function regionFigure(title, input, labels, { isScene, image = input.image, isLit, handlers }, over) {
  const [size, colourAt] = [fitted(input.size, isScene ? SCENE_SIDE : SIDE), regionColours(labels)];
  const background = dimmed(image);
  /** @type {Paint} */
  const solid = (pixel) => {
    const own = colourAt(pixel);
    return own ? mix(own, background(pixel), isLit && !isLit(pixel) ? 0.85 : 0) : background(pixel);
  };
  /** @type {Paint} */
  const tint = (pixel) => {
    const own = colourAt(pixel);
    if (isLit && !isLit(pixel)) return [0, 0, 0, 0.65];
    return own ? [own[0], own[1], own[2], isLit ? 0.15 : 0.4] : [0, 0, 0, 0];
  };
  return figure(
    title,
    Math.max(size.width, SIDE),
    size.height,
    isScene && backdrop(input, size),
    raster(labels.shape, isScene ? tint : solid, size),
    borders(labels, size.width, isScene ? "#fff" : "#000"),
    over?.(size),
    handlers && pane(size, handlers),
  );
}
