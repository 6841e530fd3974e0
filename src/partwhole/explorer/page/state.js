/** All that the user has chosen, in one object. The address holds it, and the page is drawn from it. */

/** @typedef {(value: any) => boolean} Check */

/** @type {Check} */
const isNumber = Number.isFinite;
/** @type {Check} */
const isIndex = (value) => Number.isInteger(value) && value >= 0;
/** @type {Check} */
const isPositive = (value) => isNumber(value) && value > 0;
/** @type {Check} */
const isText = (value) => typeof value === "string";
/** @type {Check} */
const isFlag = (value) => typeof value === "boolean";
/** @type {(isItem: Check, length?: number) => Check} */
const listOf = (isItem, length) => (value) =>
  Array.isArray(value) && value.every(isItem) && value.length === (length ?? value.length);
const [isPoint, isBox] = [listOf(isNumber, 2), listOf(isNumber, 4)];

/**
 * Each field's default and its check, grouped by what clears it.
 * @type {Record<string, Record<string, [any, Check]>>}
 */
const GROUPS = {
  place: {
    run: [null, isText],
    view: [null, isText],
    against: [null, isText], // the run to compare with
    page: [0, isIndex], // of the gallery
    mistakes: [false, isFlag],
    tool: ["move", isText],
    overlay: [false, isFlag], // whether the next image is laid over this one
  },
  image: {
    images: [null, isText], // the run whose gallery is shown, if not the chosen run's own
    image: [null, isText], // a key in that gallery, an uploaded file's key, or "blank"
  },
  edits: {
    second: [null, isText],
    right: [0, isNumber],
    down: [0, isNumber],
    rotation: [0, isNumber],
    scale: [1, isPositive],
    shear: [0, isNumber],
    apart: [0, isNumber],
    cover: [null, isBox],
    strokes: [[], listOf(listOf(isPoint))],
    moves: [[], listOf((move) => isPoint(move?.[0]) && isPoint(move[1]) && isNumber(move[2]))],
  },
  pins: {
    whole: [null, isIndex],
    part: [null, isIndex],
    lit: [null, isText], // which of those two is shown on the image
    node: [null, isIndex],
    column: [null, isPoint],
    object: [null, isPoint], // a place, since an edit may renumber the instances
    voter: [null, isPoint],
  },
  selections: { capsule: [null, isIndex], hidden: [null, isBox], objectScale: [null, isPositive] },
  controls: {
    iteration: [null, isIndex],
    step: [null, isIndex],
    stage: [null, isIndex],
    sweep: ["rotation", (value) => ["right", "down", "rotation", "scale", "shear"].includes(value)],
    offsets: [[], listOf(isNumber)],
    dimension: [null, isIndex], // whose offset changed last
    motion: [[], listOf(isNumber)],
    granularity: [1, isPositive],
    threshold: [null, isPositive],
  },
};
const FIELDS = Object.assign({}, ...Object.values(GROUPS));
const UNDONE = ["image", "edits", "selections", "controls"].flatMap((group) => Object.keys(GROUPS[group]));
const RENUMBER_NODES = [...Object.keys(GROUPS.edits), "view", "step", "granularity", "threshold", "objectScale"];
const NAVIGATION = ["run", "view", "images", "image"];
const ADDRESS_INTERVAL = 350; // in ms; browsers refuse more than about three changes of the address in a second
const MAX_UNDO = 200;

/** @type {(...groups: string[]) => any} */
const defaults = (...groups) =>
  Object.fromEntries(groups.flatMap((group) => Object.entries(GROUPS[group]).map(([name, [value]]) => [name, value])));
/** @type {(first: any, second: any) => boolean} */
const isSame = (first, second) => first === second || JSON.stringify(first) === JSON.stringify(second);
/** @type {(first: any, second: any, names: string[]) => boolean} */
const differ = (first, second, names) => names.some((name) => !isSame(first[name], second[name]));

/** @type {State} */
export let state = fromAddress();
/** What the pointer or the focus is on. It gives way to a pin, and is not in the address. @type {Partial<State>} */
let pointed = {};
/** @type {State[]} */
let undoable = [];
let [isNewGesture, timer, written] = [true, 0, -Infinity];
let changed = () => {};

/** @returns {State} */
function fromAddress() {
  const read = defaults(...Object.keys(GROUPS));
  for (const [name, text] of new URLSearchParams(location.hash.slice(1))) {
    if (!Object.hasOwn(FIELDS, name)) continue;
    const isValid = FIELDS[name][1];
    try {
      const value = isValid(text) ? text : JSON.parse(text);
      if (isValid(value)) read[name] = value;
    } catch {
      // A field that was mistyped keeps its default.
    }
  }
  return read;
}

/** @param {"pushState" | "replaceState"} how */
function writeAddress(how) {
  const fields = Object.entries(state)
    .filter(([name, value]) => !isSame(value, FIELDS[name][0]))
    .map(([name, value]) => [name, isText(value) ? value : JSON.stringify(value)]);
  const query = new URLSearchParams(fields).toString().replace(/%(2C|2F|5B|5D)/g, decodeURIComponent);
  history[how](null, "", `#${query}`);
  clearTimeout(timer);
  [timer, written] = [0, performance.now()];
}

const flushAddress = () => timer && writeAddress("replaceState");

/** @param {State} next @param {boolean} isNavigation */
function become(next, isNavigation) {
  if (isNavigation) flushAddress();
  state = next;
  const wait = written + ADDRESS_INTERVAL - performance.now();
  if (isNavigation || wait <= 0) writeAddress(isNavigation ? "pushState" : "replaceState");
  else timer ||= setTimeout(flushAddress, wait);
  changed();
}

/** Whether an image's key is that of a blank page or a dropped file, which need no gallery. @param {string | null} key */
export const isUsersImage = (key) => /^(blank|file-)/.test(key ?? "");

/** Whether the input is the user's own work, which outlasts a change of run. */
const isOwnImage = () => state.strokes.length > 0 || !!state.image?.startsWith("file-");

/** What a change makes out of date. @type {(changes: Partial<State>) => Partial<State>} */
function outdatedBy(changes) {
  const next = { ...state, ...changes };
  if (next.run !== state.run) {
    const isInGallery = [state.image, state.second].some((key) => key && !isUsersImage(key));
    const images = isInGallery ? (state.images ?? state.run) : null;
    const input = isOwnImage() && !changes.image ? { images } : { ...defaults("image", "edits"), tool: "move" };
    return { ...defaults("pins", "selections", "controls"), ...input, page: 0, mistakes: false, overlay: false };
  }
  if ("image" in changes) {
    const tool = changes.image !== "blank" && state.tool === "draw" ? "move" : state.tool;
    return { ...defaults("edits", "pins", "selections"), offsets: [], dimension: null, overlay: false, tool };
  }
  return differ(state, next, RENUMBER_NODES) ? { node: null } : {};
}

/** Apply what the user has done. Naming an `image`, even the same one, starts it afresh. @param {Partial<State>} changes */
export function set(changes) {
  const outdated = outdatedBy(changes);
  const next = { ...state, ...outdated, ...changes };
  if (next.images === next.run) next.images = null;
  if (!differ(state, next, Object.keys(FIELDS))) return;
  if (Object.keys(outdated).length) pointed = {};
  if (next.run !== state.run) undoable = [];
  else if (isNewGesture && differ(state, next, UNDONE)) {
    undoable = [...undoable.slice(1 - MAX_UNDO), state];
    isNewGesture = false;
  }
  become(next, differ(state, next, NAVIGATION));
}

/** Fill in or correct fields. It is not the user's doing, so neither Back nor Undo stops at it. @param {Partial<State>} changes */
export const amend = (changes) => become({ ...state, ...changes }, false);

/** Start again from the defaults. */
export const amendAll = (/** @type {Partial<State>} */ changes) =>
  amend({ ...defaults(...Object.keys(GROUPS)), ...changes });

/** @param {Partial<State>} fields */
export function point(fields) {
  if (isSame(fields, pointed)) return;
  pointed = fields;
  changed();
}

/** The state, with what is pointed at wherever nothing is pinned. @returns {State} */
export const withPointed = () => ({
  ...state,
  ...Object.fromEntries(Object.entries(pointed).filter(([name]) => /** @type {any} */ (state)[name] === null)),
});

export const reset = () => set(defaults("edits", "pins", "selections", "controls"));
export const canUndo = () => undoable.length > 0;

export function undo() {
  const before = /** @type {any} */ (undoable.pop());
  if (!before) return;
  pointed = {};
  amend({ ...defaults("pins"), tool: before.tool, ...Object.fromEntries(UNDONE.map((name) => [name, before[name]])) });
}

/** Take back a drag that the browser turned into a scroll. @param {State} before */
export function rollBack(before) {
  if (undoable.at(-1) === before) undoable.pop();
  amend(before);
}

/** @param {State} from */
export const isEdited = (from) => differ(from, defaults("edits"), Object.keys(GROUPS.edits));

/** The edits and controls that are not at their defaults, in words. @param {State} from */
export const settingsOf = (from) =>
  Object.entries(defaults("edits", "selections", "controls")).flatMap(([name, usual]) => {
    const value = /** @type {any} */ (from)[name];
    if (isSame(value, usual) || ["second", "dimension"].includes(name)) return [];
    return `${name.replace("objectScale", "object size")} ${["strokes", "moves"].includes(name) ? value.length : JSON.stringify(value)}`;
  });

/** The edits, as the server takes them. @param {State} from */
export function editsOf({ shear, rotation, scale, right, down, strokes, moves, apart, cover }) {
  return { shear, rotation, scale, right, down, strokes, moves, apart, cover };
}

/** Call `listener` after every change, and let the browser's keys and buttons act on the state. @param {() => void} listener */
export function watch(listener) {
  changed = listener;
  addEventListener("popstate", () => {
    clearTimeout(timer);
    [state, pointed, undoable, timer] = [fromAddress(), {}, [], 0];
    changed();
  });
  // One drag or one press is one step of Undo, however many changes it makes.
  for (const type of ["pointerdown", "keydown", "drop"]) addEventListener(type, () => (isNewGesture = true), true);
  addEventListener("change", () => (isNewGesture = true));
  addEventListener("pointerup", flushAddress);
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") {
      point({});
      set(defaults("pins"));
    }
    if (event.key === "z" && (event.ctrlKey || event.metaKey)) undo();
  });
}
