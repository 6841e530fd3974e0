/** From grids to colours. The palette is Okabe and Ito's, which stays distinct under colour blindness. */

const PALETTE = [
  [230, 159, 0],
  [86, 180, 233],
  [0, 158, 115],
  [240, 228, 66],
  [204, 121, 167],
  [0, 114, 178],
  [213, 94, 0],
];
export const [WARM, COOL] = PALETTE;

/** The palette repeats, paler each time. @type {(index: number) => Rgb} */
export const colour = (index) => mix(PALETTE[index % 7], [255, 255, 255], [0, 0.55, 0.3][Math.floor(index / 7) % 3]);

/** @type {(rgb: Rgb) => string} */
export const css = (rgb) => `rgb(${rgb.map(Math.round).join(" ")})`;

/** @type {(from: Rgb, to: Rgb, share: number) => Rgb} */
export const mix = (from, to, share) =>
  from.map((value, k) => value + (to[k] - value) * Math.min(Math.max(share, 0), 1));

/** Orange above zero and blue below, at full strength from ±1. @type {(value: number) => Rgb} */
export const signed = (value) => mix([24, 26, 32], value > 0 ? WARM : COOL, Math.abs(value));

/** One entry along a grid's first axis. @type {(grid: Grid, index: number) => Grid} */
export function at(grid, index) {
  const size = grid.values.length / grid.shape[0];
  return { shape: grid.shape.slice(1), values: grid.values.subarray(index * size, (index + 1) * size) };
}

/** @type {(grid: Grid) => number} */
export const peak = (grid) => grid.values.reduce((most, value) => Math.max(most, Math.abs(value)), 1e-9);

/** A picture's own colours. Of a stereo pair, the left one shows. @type {(picture: Grid) => (pixel: number) => Rgb} */
export function plain({ shape: [channels, height, width], values }) {
  return (pixel) => [0, 1, 2].map((k) => 255 * values[pixel + (channels < 3 ? 0 : k * height * width)]);
}

/** @type {(picture: Grid) => (pixel: number) => Rgb} */
export function dimmed(picture) {
  const own = plain(picture);
  return (pixel) => own(pixel).map((value) => 0.35 * value);
}

/** @type {(shape: number[], paint: (pixel: number) => Rgb, canvas?: HTMLCanvasElement) => HTMLCanvasElement} */
export function painted(shape, paint, canvas = document.createElement("canvas")) {
  const [height, width] = shape.slice(-2);
  const image = new ImageData(width, height);
  for (let pixel = 0; pixel < height * width; pixel++) image.data.set([...paint(pixel), 255], 4 * pixel);
  Object.assign(canvas, { width, height }).getContext("2d", { willReadFrequently: true })?.putImageData(image, 0, 0);
  return canvas;
}

/** Each id's rank by its first pixel, so that an island keeps its colour while it holds still. @param {Grid} labels */
export const ranks = (labels) =>
  new Map([...new Set(labels.values)].filter((id) => id >= 0).map((id, rank) => [id, rank]));
