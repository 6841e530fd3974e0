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
const BMP_HEADER = 122; // bytes

/** The palette repeats, paler each time. @type {(index: number) => Rgb} */
export const colour = (index) => mix(PALETTE[index % 7], [255, 255, 255], [0, 0.55, 0.3][Math.floor(index / 7) % 3]);

/** @type {(rgb: Rgb) => string} */
export const css = (rgb) => `rgb(${rgb.map(Math.round).join(" ")})`;

/** @type {(from: Rgb, to: Rgb, share: number) => Rgb} */
export const mix = (from, to, share) => {
  const t = Math.min(Math.max(share, 0), 1);
  return [from[0] + t * (to[0] - from[0]), from[1] + t * (to[1] - from[1]), from[2] + t * (to[2] - from[2])];
};

/** Orange above zero and blue below, at full strength from ±1. @type {(value: number) => Rgb} */
export const signed = (value) => mix([24, 26, 32], value > 0 ? WARM : COOL, Math.abs(value));

/** One entry along a grid's first axis. @type {(grid: Grid, index: number) => Grid} */
export function at(grid, index) {
  const size = grid.values.length / grid.shape[0];
  return { shape: grid.shape.slice(1), values: grid.values.subarray(index * size, (index + 1) * size) };
}

/** @type {(grid: Grid) => number} */
export const peak = (grid) => [...grid.values].reduce((most, value) => Math.max(most, Math.abs(value)), 1e-9);

/** A picture's own colours. Of a stereo pair, the left one shows. @type {(picture: Grid) => Paint} */
export function plain({ shape: [channels, height, width], values }) {
  const plane = channels < 3 ? 0 : height * width;
  return (pixel) => [255 * values[pixel], 255 * values[pixel + plane], 255 * values[pixel + 2 * plane]];
}

/** @type {(picture: Grid) => Paint} */
export function dimmed(picture) {
  const own = plain(picture);
  return (pixel) => mix([0, 0, 0], own(pixel), 0.35);
}

/**
 * A picture as a data URL. It is a BMP file, which needs no compression: a view paints dozens for each frame.
 * @type {(shape: number[], paint: Paint) => string}
 */
export function painted(shape, paint) {
  const [height, width] = shape.slice(-2);
  const bytes = new Uint8ClampedArray(BMP_HEADER + 4 * height * width);
  // A BITMAPV4HEADER for 32 bits, with rows from the top and the channels in RGBA order.
  const fields = [
    bytes.length,
    0,
    BMP_HEADER,
    108,
    width,
    -height,
    0x200001,
    3,
    0,
    0,
    0,
    0,
    0,
    0xff,
    0xff00,
    0xff0000,
    0xff000000,
  ];
  const header = new DataView(bytes.buffer);
  header.setUint16(0, 0x424d);
  fields.forEach((value, k) => header.setInt32(2 + 4 * k, value, true));
  for (let pixel = 0, at = BMP_HEADER; pixel < height * width; pixel++) {
    const rgb = paint(pixel);
    bytes[at++] = rgb[0];
    bytes[at++] = rgb[1];
    bytes[at++] = rgb[2];
    bytes[at++] = 255 * (rgb[3] ?? 1);
  }
  let text = "";
  for (let at = 0; at < bytes.length; at += 8192)
    text += String.fromCharCode.apply(null, /** @type {any} */ (bytes.subarray(at, at + 8192)));
  return `data:image/bmp;base64,${btoa(text)}`;
}

/** A function of one object that works it out only once. @type {<K extends object, V>(work: (key: K) => V) => (key: K) => V} */
export function cached(work) {
  const results = new WeakMap();
  return (key) => results.get(key) ?? results.set(key, work(key)).get(key);
}

/** The edited image at its own resolution, as a data URL. @type {(input: Input) => string} */
export const pictureOf = cached(({ picture, image }) => picture ?? painted(image.shape, plain(image)));

/** Each id's rank by its first pixel, so that an island keeps its colour while it holds still. @type {(labels: Grid) => Map<number, number>} */
export const ranks = cached(
  (labels) => new Map([...new Set(labels.values)].filter((id) => id >= 0).map((id, rank) => [id, rank])),
);
