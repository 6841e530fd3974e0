/** Saving what a view shows as one PNG file, under the input and the names of the image and the run. */

import { fitted } from "./figures.js";
import { pictureOf } from "./pixels.js";
import { settingsOf } from "./state.js";

const [ZOOM, MARGIN, INPUT_SIDE, LINE_HEIGHT, MIN_WIDTH] = [2, 16, 96, 20, 560];
// The PNG text chunk Software=partwhole in base64, which marks the file as no training data. It goes after the
// data URL's prefix (22 characters) and the PNG signature and header (33 bytes, or 44 characters).
const [SOFTWARE_CHUNK, HEADER_END] = ["AAAAEnRFWHRTb2Z0d2FyZQBwYXJ0d2hvbGUi+KBx", 66];

/** @type {(src: string) => Promise<HTMLImageElement>} */
async function decoded(src) {
  const image = Object.assign(new Image(), { src });
  await image.decode();
  return image;
}

/** @type {(holder: HTMLElement, answer: Answer, notice: string) => Promise<void>} */
export async function save(holder, answer, notice) {
  const [whole, style] = [holder.getBoundingClientRect(), getComputedStyle(holder)];
  const figures = [...holder.querySelectorAll(":scope > :not(:has([data-hint]))")].map((figure) => ({
    source: new XMLSerializer().serializeToString(figure),
    box: figure.getBoundingClientRect(),
  }));
  const top = INPUT_SIDE + 2 * MARGIN;
  const width = Math.max(MIN_WIDTH, ...figures.map(({ box }) => box.right - whole.left));
  const canvas = Object.assign(document.createElement("canvas"), {
    width: Math.ceil(ZOOM * (width + 2 * MARGIN)),
    height: Math.ceil(ZOOM * (top + whole.height + MARGIN)),
  });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.fillStyle = style.getPropertyValue("--card");
  pen.fillRect(0, 0, canvas.width, canvas.height);
  pen.scale(ZOOM, ZOOM);
  const size = fitted(answer.input.size, INPUT_SIDE);
  pen.imageSmoothingEnabled = Math.max(...answer.input.size) > INPUT_SIDE;
  pen.drawImage(await decoded(pictureOf(answer.input)), MARGIN, MARGIN, size.width, size.height);
  Object.assign(pen, { fillStyle: style.getPropertyValue("--ink"), font: "14px system-ui, sans-serif" });
  const left = size.width + 2 * MARGIN;
  const { name, run, state } = answer;
  [name, `Run: ${run.name} (${run.model})`, settingsOf(state).join(", "), notice].forEach((line, k) =>
    pen.fillText(line, left, MARGIN + LINE_HEIGHT * (k + 1), width + MARGIN - left),
  );
  for (const { source, box } of figures) {
    // A figure on its own has no style sheet.
    const styled = source
      .replace("<svg ", '<svg font-family="system-ui, sans-serif" ')
      .replace(/(fill|stroke)="var\((--\w+)\)"/g, (_, what, key) => `${what}="${style.getPropertyValue(key)}"`);
    const image = await decoded(`data:image/svg+xml,${encodeURIComponent(styled)}`);
    pen.drawImage(image, MARGIN + box.left - whole.left, top + box.top - whole.top, box.width, box.height);
  }
  const url = canvas.toDataURL();
  const href = url.slice(0, HEADER_END) + SOFTWARE_CHUNK + url.slice(HEADER_END);
  Object.assign(document.createElement("a"), { href, download: `partwhole-${answer.view}.png` }).click();
}
