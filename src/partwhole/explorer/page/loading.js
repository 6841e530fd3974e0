/** Fetching what the state calls for: the run's description, the gallery, and the view's answer. */

import { call } from "./api.js";
import { clamped } from "./format.js";
import { amend, editsOf, isEdited, state, withPointed } from "./state.js";
import { VIEWS, viewOf } from "./views.js";

const SLOW = 250; // ms without an answer, after which the old one is marked as out of date

/** @type {Catalogue} */
export let catalogue;
/** @type {Map<string, Run>} */
const runs = new Map();
/** @type {Map<string, Gallery>} */
const galleries = new Map();
/** How far each unfinished request for one of those is, or its error. @type {Map<string, string | Error>} */
const pending = new Map();

/** @typedef {{path: string, body: string, subject: string, input: string}} Question */
/** @type {{question: Question, answer?: Answer, error?: Error} | undefined} */
let latest;
/** @type {{question: Question, abort: AbortController} | undefined} */
let inFlight;
let [isSlow, slowTimer] = [false, 0];
let changed = () => {};

/** @param {() => void} listener is called whenever something arrives */
export async function openCatalogue(listener) {
  catalogue = await call("runs");
  changed = listener;
}

/** @type {(name: string | null) => number} */
export const numberOf = (name) => catalogue.runs.findIndex((run) => run.name === name);
/** @type {(name: string | null) => string} */
export const pathOf = (name) => `${catalogue.session}/runs/${numberOf(name)}`;
/** @type {(from: State) => string} */
export const galleryName = (from) => /** @type {string} */ (from.images ?? from.run);

/**
 * What `store` has for a run, which is fetched if nobody has asked yet.
 * @type {<T>(store: Map<string, T>, name: string, path: string) => T | undefined}
 */
function fetched(store, name, path) {
  async function poll() {
    try {
      let response;
      while ((response = await call(path)).progress) {
        pending.set(path, `${response.progress}…`);
        changed();
      }
      store.set(name, { ...catalogue.runs[numberOf(name)], ...response });
      pending.delete(path);
    } catch (error) {
      pending.set(path, /** @type {Error} */ (error));
    }
    changed();
  }
  if (!store.has(name) && !pending.has(path)) {
    pending.set(path, "Loading…");
    poll();
  }
  return store.get(name);
}

/** The state's run and gallery, as far as they have arrived. */
export function loaded() {
  const paths = [pathOf(state.run), `${pathOf(galleryName(state))}/gallery`];
  const run = fetched(runs, /** @type {string} */ (state.run), paths[0]);
  const gallery = fetched(galleries, galleryName(state), paths[1]);
  const [runStatus, galleryStatus] = paths.map((path) => pending.get(path));
  return { run, gallery, runStatus, galleryStatus };
}

export function retry() {
  for (const [path, status] of pending) if (status instanceof Error) pending.delete(path);
  if (latest?.error) latest = undefined;
  changed();
}

/** @type {(from: State, gallery?: Gallery) => string} */
function nameOf(from, gallery) {
  const { image, second, strokes } = from;
  // A sample's answer is that of the gallery's own run, for the image as it was.
  const isAnswered = from.images === null && !isEdited(from);
  const names = [image, ...(second ? [second] : [])].map((key) => {
    if (key === "blank") return strokes.length ? "Your drawing" : "A blank page";
    const sample = [catalogue.files, gallery?.samples ?? []].flatMap(
      (list) => list.find((each) => each.key === key) ?? [],
    )[0];
    return sample ? described(isAnswered ? sample : { ...sample, answer: undefined }) : "";
  });
  return names.join(", under ");
}

/** @param {Sample} sample */
export const described = ({ name, label, answer }) =>
  `${name}${label === undefined ? "" : `: ${label}`}${answer === undefined ? "" : `, taken for ${answer}`}`;

/** `subject` is what the answer is of, whatever the sliders say. @type {(context: Context) => Question} */
function questionFor(context) {
  const { image, second } = state;
  const view = viewOf(state, context.run);
  const input = { gallery: numberOf(galleryName(state)), image, second, edits: editsOf(state) };
  const path = `${pathOf(state.run)}/views/${view}`;
  return {
    path,
    body: JSON.stringify({ input, options: VIEWS[view].options?.(context) ?? {} }),
    subject: JSON.stringify([path, input.gallery, image, second, view === "compare" && state.against]),
    input: JSON.stringify([state.run, input]),
  };
}

/** One request is awaited at a time, with the latest state, so an old answer never replaces a newer one. @type {(question: Question, context: Context) => Promise<void>} */
async function ask(question, { run, gallery }) {
  const [asked, abort] = [withPointed(), new AbortController()];
  const known = latest?.question.input === question.input ? latest.answer?.input : undefined;
  inFlight = { question, abort };
  slowTimer ||= setTimeout(() => {
    isSlow = true;
    changed();
  }, SLOW);
  let outcome;
  try {
    const body = JSON.stringify({ ...JSON.parse(question.body), has_picture: !!known });
    const { input = known, result, problem } = await call(question.path, body, abort.signal);
    outcome = {
      answer: { state: asked, run, view: viewOf(asked, run), name: nameOf(asked, gallery), input, result, problem },
    };
  } catch (error) {
    outcome = { error: /** @type {Error} */ (error) };
  }
  if (abort.signal.aborted) return;
  clearTimeout(slowTimer);
  [latest, inFlight, isSlow, slowTimer] = [{ question, ...outcome }, undefined, false, 0];
  changed();
}

/** Edits that lie outside their sliders, as after a change of run, are brought inside. @param {Input} input */
function clampEdits({ ranges }) {
  const limits = Object.entries({ ...ranges, apart: ranges.right });
  const outside = limits.flatMap(([name, [low, high]]) => {
    const value = /** @type {any} */ (state)[name];
    return value < low || value > high ? [[name, clamped(value, low, high)]] : [];
  });
  if (outside.length) queueMicrotask(() => amend(Object.fromEntries(outside)));
}

/**
 * Ask for the state's answer unless it is here or on its way, and say how the latest one stands to it.
 * @param {Context | undefined} context undefined while the run or its gallery is loading
 * @returns {{answer?: Answer, error?: Error, isBusy: boolean, isSlow: boolean, isOfAnother: boolean}}
 */
export function answerFor(context) {
  const question = context && questionFor(context);
  if (inFlight && inFlight.question.subject !== question?.subject) {
    inFlight.abort.abort();
    inFlight = undefined;
  }
  const isSameSubject = !!question && latest?.question.subject === question.subject;
  const isCurrent = isSameSubject && latest?.question.body === question?.body;
  if (context && question && !isCurrent && !inFlight) ask(question, context);
  if (isSameSubject && latest?.answer) clampEdits(latest.answer.input);
  if (!inFlight) {
    clearTimeout(slowTimer);
    [isSlow, slowTimer] = [false, 0];
  }
  const error = isCurrent ? latest?.error : undefined;
  return { answer: latest?.answer, error, isBusy: !isCurrent || !!inFlight, isSlow, isOfAnother: !isSameSubject };
}
