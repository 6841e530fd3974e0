/** Choosing a run and a view, and keeping the view up to date. */

import { call, inTurn } from "./api.js";
import { byId, html, say, update } from "./dom.js";
import { openGallery } from "./gallery.js";
import { openInput } from "./input.js";
import { save } from "./saving.js";
import { compare } from "./views/compare.js";
import { islands } from "./views/islands.js";
import { motion } from "./views/motion.js";
import { pose } from "./views/pose.js";
import { routing } from "./views/routing.js";
import { scores } from "./views/scores.js";
import { tree } from "./views/tree.js";

/** @type {Record<string, View>} */
const VIEWS = { scores, routing, pose, motion, islands, tree, compare };
/** @type {{runs: Run[], page: number, mostBytes: number}} */
const { runs, page, mostBytes } = await call("runs");

/** @type {ReturnType<typeof openInput>} */
let input;
/** @type {{number: number, name: string, fields: object, draw: (answer: any) => SVGElement[], answer?: any}} */
let open;
let asked = 0;

const fetchAnswer = inTurn(async () => {
  const [view, turn] = [open, asked];
  try {
    const answer = await call(`runs/${view.number}/views/${view.name}`, { input: input.current(), ...view.fields });
    if (view !== open) return;
    view.answer = answer;
    input.show(answer.image);
    redraw();
  } catch (error) {
    if (view === open) say(/** @type {Error} */ (error).message);
  }
  if (turn === asked) byId("view").setAttribute("aria-busy", "false");
});

function refresh() {
  asked++;
  byId("view").setAttribute("aria-busy", "true");
  fetchAnswer();
}

function redraw() {
  if (open.answer) update(byId("figures"), open.draw(open.answer));
}

/** @type {(number: number, name: string) => void} */
function openView(number, name) {
  for (const tab of byId("tabs").children) {
    tab.setAttribute("aria-selected", String(tab.id === name));
    tab.tabIndex = tab.id === name ? 0 : -1;
  }
  byId("view").setAttribute("aria-labelledby", name);
  byId("caption").textContent = VIEWS[name].caption;
  byId("controls").replaceChildren();
  byId("figures").replaceChildren();
  open = { number, name, fields: {}, draw: () => [] };
  const ask = (/** @type {object} */ fields) => {
    const merged = { ...open.fields, ...fields };
    if (JSON.stringify(merged) === JSON.stringify(open.fields)) return;
    open.fields = merged;
    refresh();
  };
  open.draw = VIEWS[name].open({ runs, number, controls: byId("controls"), ask, redraw, input: input.current });
  refresh();
}

/** @param {number} number */
function openRun(number) {
  const run = runs[number];
  const names = [...run.views, "compare"];
  byId("about").textContent = `${run.model}, on ${run.shape[1]}×${run.shape[2]} pixels`;
  const tabs = names.map((id) =>
    html("button", { id, role: "tab", onclick: () => openView(number, id) }, VIEWS[id].title),
  );
  byId("tabs").replaceChildren(...tabs);
  byId("tabs").onkeydown = (/** @type {KeyboardEvent} */ { key }) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!move) return;
    const tab = tabs[(names.indexOf(open.name) + move + tabs.length) % tabs.length];
    tab.focus();
    tab.click();
  };
  input?.close();
  input = openInput(run, number, mostBytes, refresh);
  openView(number, names.includes(open?.name) ? open.name : names[0]);
  openGallery(number, page, input);
}

byId("run").append(...runs.map(({ name }, value) => html("option", { value }, name)));
byId("run").onchange = () => openRun(Number(byId("run").value));
byId("save").onclick = () =>
  save(byId("figures"), `partwhole-${open.name}`).catch(() => say("The picture could not be saved."));
// A message stays until the user does something else.
document.onpointerdown = document.onkeydown = () => say();
openRun(0);
