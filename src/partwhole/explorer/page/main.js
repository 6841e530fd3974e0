/** Drawing the whole page from the state and from what has been loaded for it. */

import { ServerGone } from "./api.js";
import { button, runMenu } from "./controls.js";
import { byId, html, say, update } from "./dom.js";
import { acceptFiles } from "./files.js";
import { galleryPanel } from "./gallery.js";
import { inputPanel } from "./input.js";
import { answerFor, catalogue, loaded, numberOf, openCatalogue, retry } from "./loading.js";
import { save } from "./saving.js";
import { amend, amendAll, isUsersImage, set, state, watch, withPointed } from "./state.js";
import { VIEWS, viewOf, viewsOf } from "./views.js";

const BLANK = "The image is blank, so there is nothing to see. Draw on it, or choose an image.";

/** What the figures were last drawn from. They take most of the time, so they are drawn only when it changes. @type {any[]} */
let drawnFrom = [];

/** Fills in what the address leaves open, and drops runs that this server lacks. True if anything changed. @param {Gallery} [gallery] */
function completeState(gallery) {
  const missing = [state.run, state.images].find((name) => name !== null && numberOf(name) < 0);
  if (missing) say(`The run ${missing} is not served; name it after partwhole explore.`);
  if (missing || state.run === null) amendAll({ run: catalogue.runs[0].name });
  else if (gallery && state.image === null)
    amend(gallery.samples.length ? { image: gallery.samples[0].key } : { image: "blank", tool: "draw" });
  else return false;
  return true;
}

/** @param {Run} run */
function tabs(run) {
  const [names, open] = [viewsOf(run), viewOf(state, run)];
  const onkeydown = (/** @type {KeyboardEvent} */ { key }) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!move) return;
    const view = names[(names.indexOf(open) + move + names.length) % names.length];
    set({ view });
    byId(view).focus();
  };
  return names.map((id) => {
    const attributes = { id, role: "tab", "aria-selected": id === open, tabindex: id === open ? 0 : -1, onkeydown };
    return button(VIEWS[id].title, () => set({ view: id }), attributes);
  });
}

/** @param {Error} error */
const failure = (error) => [
  error.message,
  error instanceof ServerGone ? button("Reload", () => location.reload()) : button("Try again", retry),
];

/** @type {(view: View | undefined, context: Context | undefined) => void} */
function drawFigures(view, context) {
  const answer = context?.answer;
  const local = JSON.stringify(view?.drawsFrom?.map((name) => context?.state[name]));
  const sources = [answer, local, context?.gallery];
  if (sources.every((source, k) => source === drawnFrom[k])) return;
  drawnFrom = sources;
  update(byId("figures"), view && context && answer?.result ? view.figures(answer, context) : []);
}

function render() {
  if (completeState()) return;
  const { run, gallery, runStatus, galleryStatus } = loaded();
  if (completeState(gallery)) return;
  const base = run && { state: withPointed(), run, runs: catalogue.runs, gallery };
  const isInputKnown = !!gallery || [state.image, state.second ?? "blank"].every(isUsersImage);
  const { answer: latest, error: failed, isBusy, isSlow, isOfAnother } = answerFor(isInputKnown ? base : undefined);
  const isStale = isSlow || isOfAnother;
  const status = runStatus ?? (isInputKnown ? undefined : galleryStatus);
  const error = status instanceof Error ? status : failed;
  const name = run && viewOf(state, run);
  const view = name ? VIEWS[name] : undefined;
  const ofRun = !error && latest?.run === run ? latest : undefined;
  const context = base && { ...base, answer: ofRun?.view === name ? ofRun : undefined };
  const answer = context?.answer;

  const about = run && (run.readsScenes ? run.model : `${run.model}, on ${run.shape[2]}×${run.shape[1]} pixels`);
  update(byId("runs"), [
    runMenu("Run", catalogue.runs, state.run, (run) => set({ run }), { id: "run" }),
    html("span", { class: "quiet" }, about),
  ]);
  update(byId("gallery"), galleryPanel(run, gallery, galleryStatus, ofRun?.input));
  update(byId("input"), inputPanel(ofRun));
  update(byId("tabs"), run ? tabs(run) : []);
  const saving = () =>
    answer &&
    save(byId("figures"), answer, byId("notice").textContent).catch(() => say("The picture could not be saved."));
  update(byId("lead"), [
    html("p", { id: "caption" }, ...((context && view?.caption(context)) ?? [])),
    button("Save picture", saving, { id: "save", disabled: isStale || !answer?.result ? "" : null }),
  ]);
  update(byId("controls"), (context && view?.controls?.(context)) ?? []);
  const remark = answer && (answer.result ? view?.notice?.(answer) : (answer.problem ?? BLANK));
  const working = html("span", { class: "working" }, typeof status === "string" ? status : "Working…");
  update(byId("notice"), error ? failure(error) : isStale ? [working] : [remark]);
  drawFigures(view, context);

  byId("gallery").setAttribute("aria-busy", String(typeof galleryStatus === "string"));
  byId("view").setAttribute("aria-labelledby", name ?? "");
  byId("view").setAttribute("aria-busy", String(isBusy && !error));
  document.body.classList.toggle("stale", isStale && !error);
  byId("figures").classList.toggle("of-another", isOfAnother);
  document.body.classList.toggle("drawing", ["draw", "mark"].includes(state.tool));
  document.title = `${state.run}: partwhole explorer`;
}

// A message stays until the user does something else.
document.onpointerdown = document.onkeydown = () => say();
try {
  await openCatalogue(render);
  watch(render);
  acceptFiles();
  render();
} catch (error) {
  update(byId("notice"), failure(/** @type {Error} */ (error)));
}
