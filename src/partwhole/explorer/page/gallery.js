/** The user's files and a run's images, a page at a time. */

import { button, checkbox, runMenu } from "./controls.js";
import { html } from "./dom.js";
import { clamped, counted, fixed } from "./format.js";
import { catalogue, described, galleryName, pathOf } from "./loading.js";
import { overlaid } from "./overlap.js";
import { set, state } from "./state.js";

const [PAGE, WIDE_PAGE] = [18, 9]; // the second is for large images and for those that need a longer caption

/** Of the image on show, for laying another over it. */
let width = 0;

/** @param {string} key */
export const chooseImage = (key) => set(state.overlay ? overlaid(key, width) : { image: key });

/** The wrong answers and how they are sorted, or null if the truth is unknown. @type {(gallery: Gallery, threshold: number | null) => [Sample[], string] | null} */
function mistakesOf({ samples, mistakes }, threshold) {
  if (mistakes) {
    const byKey = new Map(samples.map((sample) => [sample.key, sample]));
    return [mistakes.flatMap((key) => byKey.get(key) ?? []), "the most confident first"];
  }
  if (threshold === null || samples[0]?.is_defect === undefined) return null;
  return [
    samples.filter(({ score = 0, is_defect }) => score > threshold !== is_defect),
    "false alarms and then misses",
  ];
}

/** @type {(sample: Sample, threshold: number | null, isWide: boolean) => Markup} */
function thumbnail(sample, threshold, isWide) {
  const { key, name, label, answer, score } = sample;
  const isFlagged = score !== undefined && threshold !== null && score > threshold;
  const caption =
    score === undefined
      ? (label ?? name.replace(/^Image /, ""))
      : `${isFlagged ? "⚠ " : ""}${fixed(score)} ${label ?? name}`;
  return html(
    "button",
    {
      title: described(sample),
      "aria-pressed": key === state.image || key === state.second,
      "data-flagged": isFlagged || answer !== undefined ? "" : null,
      onclick: () => chooseImage(key),
    },
    html("img", { alt: "", src: `api/${pathOf(galleryName(state))}/images/${key}` }),
    html("span", {}, caption),
    isWide && answer !== undefined && html("span", {}, `taken for ${answer}`),
  );
}

/** @type {(run: Run | undefined, gallery: Gallery | undefined, status: string | Error | undefined, input?: Input) => Child[]} */
export function galleryPanel(run, gallery, status, input) {
  width = input?.size[1] ?? width;
  const threshold = state.images === null ? (state.threshold ?? run?.threshold ?? null) : null;
  const hasOwnMistakes = !!gallery && state.images === null && (!!gallery.mistakes || !!run?.goodScores);
  const mistakes = hasOwnMistakes && state.mistakes ? mistakesOf(gallery, threshold) : null;
  const canFilter = hasOwnMistakes && (!!gallery.mistakes || gallery.samples[0]?.is_defect !== undefined);
  const [files, samples] = [catalogue.files, gallery?.samples ?? []];
  const total = mistakes ? mistakes[0].length : files.length + samples.length;
  const isWide = !!mistakes || !!run?.readsScenes;
  const size = isWide ? WIDE_PAGE : PAGE;
  const page = clamped(state.page, 0, Math.max(Math.ceil(total / size) - 1, 0));
  const shown = (mistakes?.[0] ?? files.concat(samples)).slice(page * size, (page + 1) * size);

  const own = gallery?.note ?? (status instanceof Error ? status.message : status);
  const note = mistakes
    ? `${counted(total, "mistake")}, ${mistakes[1]}`
    : `${files.length ? `Your ${counted(files.length, "file")}. ` : ""}${own}`;
  const turn = (/** @type {string} */ sign, /** @type {string} */ name, /** @type {number} */ to) =>
    button(sign, () => set({ page: to }), { "aria-label": name, disabled: to < 0 || to * size >= total ? "" : null });
  const row = html(
    "div",
    { class: "row" },
    runMenu("Images of", catalogue.runs, galleryName(state), (images) =>
      set({ images, image: null, page: 0, mistakes: false }),
    ),
    canFilter &&
      checkbox("Mistakes only", state.mistakes, () => set({ mistakes: !state.mistakes, page: 0 }), { id: "mistakes" }),
    run?.separates &&
      !gallery?.hasOverlaps &&
      checkbox("Lay the next over this one", state.overlay, () => set({ overlay: !state.overlay }), { id: "overlay" }),
    html("span", { id: "count", class: "quiet" }, note),
    html(
      "span",
      { class: "row pager" },
      turn("‹", "Earlier images", page - 1),
      html("span", { class: "quiet" }, `${page + 1} / ${Math.max(Math.ceil(total / size), 1)}`),
      turn("›", "Later images", page + 1),
    ),
  );
  // Another run's answers would be taken for this one's.
  const tiles = shown.map((each) => thumbnail(state.images ? { ...each, answer: undefined } : each, threshold, isWide));
  return [
    row,
    html("div", { id: "thumbnails", class: isWide ? "wide" : null }, ...tiles),
    gallery?.problem && html("p", { id: "problem", class: "quiet" }, gallery.problem),
  ];
}
