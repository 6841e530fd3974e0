/** Laying one image over another, which only runs that were trained on such images invite. */

import { button } from "./controls.js";
import { set } from "./state.js";

/** The edits that put a second image a little below and right of the first, as in MultiMNIST. @type {(second: string, width: number) => Partial<State>} */
export function overlaid(second, width) {
  const apart = Math.max(Math.round(width / 14), 1);
  return { second, apart, right: -apart, down: -apart, overlay: false };
}

/** A caption's invitation: to do it here, or to open a run of the same classes that can. @type {(context: Context) => Child[]} */
export function overlapInvitation({ state, run, runs, gallery }) {
  if (run.separates) return gallery?.hasOverlaps ? [] : [" Lay a second image over the first, to see them come apart."];
  const able = runs.find(({ separates, classes }) => separates && String(classes) === String(run.classes));
  const samples = gallery?.samples ?? [];
  const index = samples.findIndex(({ key }) => key === state.image);
  const { key: image, label } = samples[index] ?? {};
  const second = samples.find((each, k) => k > index && (label === undefined || each.label !== label));
  if (!able || !image || !second) return [];
  const open = () =>
    set({ run: able.name, images: state.images ?? run.name, image, ...overlaid(second.key, run.shape[2]) });
  return [" This run names one class in an image. ", button(`Overlap two in ${able.name}`, open, { class: "link" })];
}
