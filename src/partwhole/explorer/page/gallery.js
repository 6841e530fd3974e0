/** The run's own images, a page at a time. */

import { call } from "./api.js";
import { byId, html, say } from "./dom.js";
import { painted, plain } from "./pixels.js";

let turns = 0;

/** @param {number} number @param {number} size @param {ReturnType<import("./input.js").openInput>} input */
export function openGallery(number, size, input) {
  /** @param {number} first */
  async function turnTo(first) {
    const turn = ++turns;
    const page = await call(`runs/${number}/images/${first}${byId("mistakes").checked ? "?mistakes" : ""}`).catch(
      (error) => say(error.message),
    );
    if (!page || turn !== turns) return;
    /** @type {HTMLElement[]} */
    const buttons = page.items.map((/** @type {{picture: Grid, name: string}} */ { picture, name }) =>
      html(
        "button",
        { title: name, onclick: () => input.choose(picture, name) },
        html("img", { alt: name, src: painted(picture.shape, plain(picture)).toDataURL() }),
      ),
    );
    byId("thumbnails").replaceChildren(...buttons);
    input.markChosen();
    byId("count").textContent =
      page.total > size ? `${first + 1} to ${first + buttons.length} of ${page.note}` : page.note;
    byId("mistakes").parentElement.hidden = !page.scored;
    Object.assign(byId("earlier"), { disabled: !first, onclick: () => turnTo(first - size) });
    Object.assign(byId("later"), { disabled: first + size >= page.total, onclick: () => turnTo(first + size) });
    if (input.isUntouched()) (buttons[0] ?? byId("clear")).click();
  }

  Object.assign(byId("mistakes"), { checked: false, onchange: () => turnTo(0) });
  byId("overlay").checked = false;
  byId("earlier").disabled = byId("later").disabled = true;
  byId("thumbnails").replaceChildren();
  byId("count").textContent = "Reading the run's images…";
  turnTo(0);
}
