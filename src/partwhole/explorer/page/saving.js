/** Saving what a view shows as one PNG file. */

import { html } from "./dom.js";

const [ZOOM, MARGIN] = [2, 16];
// The PNG text chunk Software=partwhole in base64, which marks the file as no training data. It goes after the
// data URL's prefix (22 characters) and the PNG signature and header (33 bytes, or 44 characters).
const [SOFTWARE_CHUNK, HEADER_END] = ["AAAAEnRFWHRTb2Z0d2FyZQBwYXJ0d2hvbGUi+KBx", 66];

/** @type {(holder: HTMLElement, name: string) => Promise<void>} */
export async function save(holder, name) {
  const [whole, style] = [holder.getBoundingClientRect(), getComputedStyle(holder)];
  const figures = [...holder.children].map((figure) => ({ figure, box: figure.getBoundingClientRect() }));
  const width = Math.max(0, ...figures.map(({ box }) => box.right - whole.left));
  const canvas = html("canvas", {
    width: Math.ceil(ZOOM * (width + 2 * MARGIN)),
    height: Math.ceil(ZOOM * (whole.height + 2 * MARGIN)),
  });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.fillStyle = style.getPropertyValue("--card");
  pen.fillRect(0, 0, canvas.width, canvas.height);
  pen.scale(ZOOM, ZOOM);
  for (const { figure, box } of figures) {
    // A figure on its own has no style sheet.
    const source = new XMLSerializer()
      .serializeToString(figure)
      .replace("<svg ", '<svg font-family="system-ui, sans-serif" ')
      .replace(/(fill|stroke)="var\((--\w+)\)"/g, (_, what, key) => `${what}="${style.getPropertyValue(key)}"`);
    const image = html("img", { src: `data:image/svg+xml,${encodeURIComponent(source)}` });
    await image.decode();
    pen.drawImage(image, MARGIN + box.left - whole.left, MARGIN + box.top - whole.top, box.width, box.height);
  }
  const url = canvas.toDataURL();
  const href = url.slice(0, HEADER_END) + SOFTWARE_CHUNK + url.slice(HEADER_END);
  html("a", { href, download: `${name}.png` }).click();
}
