import { factorSlider, playButton, slider } from "../controls.js";
import { svg } from "../dom.js";
import { QUIET, SCENE_SIDE, SIDE, bars, figure, fitted, pane, text } from "../figures.js";
import { clamped, counted, fixed, shortened } from "../format.js";
import { ARROWS, afterMotion, beforeMotion, drags, pinnable, pinnablePlaces } from "../pointer.js";
import { isUsersImage, set, state } from "../state.js";
import {
  AGREES,
  DISAGREES,
  classColour,
  frameMark,
  frameOf,
  hypothesisMarks,
  sceneWith,
  sideOf,
  tag,
  voteMarks,
  voterMarks,
  votersOf,
} from "../votes.js";

/** @typedef {import("../votes.js").Viewport} Viewport */
/** @typedef {import("../votes.js").Voter} Voter */
/** @typedef {{instances: Instance[], classes: string[], objectScale: number, sides: number[]}} Result */

const [SCENE, CLOSE_UP] = [SCENE_SIDE + 100, 372]; // px
const CLOSE_UP_SPAN = 1.6; // in sides of the object
const PATCH_RADIUS = 0.25; // of what a drag moves, likewise
const [VOTES, FIRST_ROUND] = [1, 2]; // stages

/** @param {Run} run */
const stagesOf = ({ steps }) => [
  "parts",
  "votes",
  "Hough peak",
  ...Array.from({ length: steps }, (_, k) => `routing ${k + 1}`),
  "verified",
];
/** @type {(from: State, run: Run) => number} */
const stageOf = ({ stage }, run) => Math.min(stage ?? Infinity, stagesOf(run).length - 1);

/** @param {State} from */
export const searchOptions = ({ objectScale }) => ({ object_scale: objectScale });

/** @type {(input: Input, side: number) => Viewport} */
function wholeImage({ size }, side) {
  const { width, height } = fitted(size, side);
  return { left: 0, top: 0, zoom: width / size[1], width, height };
}

/** For comparing runs. @type {(input: Input, instances: Instance[]) => Markup} */
export function instancesFigure(input, instances) {
  const [viewport, names] = [wholeImage(input, SCENE_SIDE), instances.map(({ label }) => label)];
  const frames = instances.map((each) => frameMark(viewport, frameOf(each), each.size, classColour(each.class)));
  const scene = sceneWith(input, viewport, ...frames, ...instances.map((each) => tag(viewport, each, names)));
  return figure(counted(instances.length, "object"), Math.max(viewport.width, SIDE), viewport.height, scene);
}

/** Between the image's pixels and the places that the state holds. @param {Answer} answer */
function placesOf({ input: { size }, state: edits }) {
  return {
    stored: (/** @type {Point} */ [x, y]) => beforeMotion([x / size[1], y / size[0]], edits, size),
    inPixels: (/** @type {Point} */ place) => afterMotion(place, edits, size).map((share, k) => share * size[1 - k]),
  };
}

/** The best of the instances whose box may hold a pixel, counting distance against its score. @type {(instances: Instance[], pixel: Point) => Instance | undefined} */
function instanceAt(instances, [x, y]) {
  const distance = (/** @type {Instance} */ each) => Math.hypot(each.x - x, each.y - y) / sideOf(each);
  const cost = (/** @type {Instance} */ each) => distance(each) - 0.2 * each.score;
  return instances.filter((each) => distance(each) < 0.6).sort((a, b) => cost(a) - cost(b))[0];
}

/** Cut out a patch at one pixel, and paste it at another. @type {(answer: Answer, from: Point, side: number, pins: Partial<State>) => (to: Point) => void} */
function movingPatch(answer, from, side, pins) {
  const [{ stored }, { moves }] = [placesOf(answer), state];
  const radius = +Math.min((PATCH_RADIUS * side) / Math.max(...answer.input.size) / answer.state.scale, 1).toFixed(4);
  return (to) => set({ ...pins, moves: [...moves, [stored(from), stored(to), radius]] });
}

/** Pointing, pinning and moving a patch, through a viewport. @type {(viewport: Viewport, fieldsAt: (pixel: Point) => Partial<State>, dragFrom: (pixel: Point) => (to: Point) => void) => Attributes} */
function handlers({ left, top, zoom, width, height }, fieldsAt, dragFrom) {
  const pixel = (/** @type {Point} */ [x, y]) => [left + (x * width) / zoom, top + (y * height) / zoom];
  const begin = (/** @type {Point} */ from) => {
    const move = dragFrom(pixel(from));
    return (/** @type {Point} */ to) => move(pixel(to));
  };
  return {
    ...pinnablePlaces((place) => fieldsAt(pixel(place))),
    onclick: null,
    ...drags(begin, (place) => set(fieldsAt(pixel(place)))),
  };
}

/** An instance as a stage shows it. @type {(viewport: Viewport, instance: Instance, stage: number, isFinal: boolean, radius: number) => Child[]} */
function stageMarks(viewport, instance, stage, isFinal, radius) {
  const [voters, isRouted] = [instance.votes ? votersOf(instance.votes) : [], stage >= FIRST_ROUND];
  const frame = isFinal ? frameOf(instance) : instance.votes?.frame.values;
  return [
    ...(stage >= VOTES ? voteMarks(viewport, voters, isRouted, Math.max(...instance.size)) : []),
    ...voterMarks(viewport, voters, isRouted, radius),
    isRouted && frame && frameMark(viewport, frame, instance.size, isFinal ? classColour(instance.class) : "#fff"),
  ];
}

/** @type {(answer: Answer, shown: Instance[], chosen: Instance | undefined, threshold: number) => Markup} */
function sceneFigure(answer, shown, chosen, threshold) {
  const { input, run, result } = answer;
  const [viewport, { stored }, stage] = [wholeImage(input, SCENE), placesOf(answer), stageOf(answer.state, run)];
  const [isFinal, names] = [stage === stagesOf(run).length - 1, shown.map(({ label }) => label)];
  const pinsFor = (/** @type {Instance} */ each) => ({ object: stored([each.x, each.y]), voter: null });
  const marks = shown.map((each) => {
    const radius = clamped((viewport.zoom * sideOf(each)) / 55, 1, 2.5);
    const look = each.score < threshold ? { opacity: 0.6, "stroke-dasharray": "5 4" } : {};
    return svg("g", { "data-instance": each.label, ...look }, ...stageMarks(viewport, each, stage, isFinal, radius));
  });
  const tags = (isFinal ? shown : []).map((each) =>
    tag(viewport, each, names, pinnable(`Object ${each.label}`, pinsFor(each), each === chosen)),
  );
  const pinsAt = (/** @type {Point} */ pixel) => {
    const instance = instanceAt(shown, pixel);
    return instance ? pinsFor(instance) : { object: null, voter: null };
  };
  const dragFrom = (/** @type {Point} */ pixel) => {
    const instance = instanceAt(shown, pixel);
    return movingPatch(answer, pixel, instance ? sideOf(instance) : result.sides[1], instance ? pinsFor(instance) : {});
  };
  const { width, height } = viewport;
  return figure(
    counted(shown.filter(({ score }) => score >= threshold).length, "object"),
    Math.max(width, SIDE),
    height,
    sceneWith(input, viewport, ...marks),
    pane({ width, height }, handlers(viewport, pinsAt, dragFrom)),
    svg("g", {}, ...tags),
  );
}

/** @type {(answer: Answer, centre: Point, chosen: Instance | undefined, voter: Voter | undefined) => Markup} */
function closeUpFigure(answer, centre, chosen, voter) {
  const { input, run, result } = answer;
  // The span is fixed by the search, and not by the instance, so that the picture holds still during a drag.
  const side = chosen ? result.objectScale * Math.max(...chosen.size) : result.sides[1];
  const [span, { stored }, stage] = [CLOSE_UP_SPAN * side, placesOf(answer), stageOf(answer.state, run)];
  const size = { width: CLOSE_UP, height: CLOSE_UP };
  const viewport = { left: centre[0] - span / 2, top: centre[1] - span / 2, zoom: CLOSE_UP / span, ...size };
  const [object, voters] = [stored(centre), chosen?.votes ? votersOf(chosen.votes) : []];
  const pinsAt = (/** @type {Point} */ pixel) => {
    const near = voterAt(voters, pixel, side);
    return { object, voter: near ? stored(near.position) : null };
  };
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (!(event.key in ARROWS)) return;
    event.preventDefault();
    const from = voter?.position ?? centre;
    const to = (/** @type {number} */ sides) => from.map((value, k) => value + sides * side * ARROWS[event.key][k]);
    if (event.shiftKey) return movingPatch(answer, from, side, { object })(to(2 * PATCH_RADIUS));
    const next = voterAt(
      voters.filter((each) => each !== voter),
      to(0.15),
      2 * side,
    );
    if (next) set({ object, voter: stored(next.position) });
  };
  const keys = {
    tabindex: 0,
    role: "application",
    "aria-label": "Arrow keys choose a part, and with Shift they move it",
    onkeydown,
  };
  const marks = chosen ? stageMarks(viewport, chosen, stage, stage === stagesOf(run).length - 1, 3.5) : [];
  const title = chosen
    ? `${shortened(chosen.label, result.classes, 16)} at ${fixed(chosen.angle, 0)}°, scale ${fixed(chosen.scale)}`
    : "No whole has any support here";
  return figure(
    title,
    CLOSE_UP,
    CLOSE_UP,
    sceneWith(
      input,
      viewport,
      svg("g", { opacity: voter ? 0.4 : 1 }, ...marks),
      ...(chosen && voter ? hypothesisMarks(viewport, voter, chosen.size) : []),
    ),
    pane(size, {
      ...handlers(viewport, pinsAt, (pixel) => movingPatch(answer, pixel, side, { object, voter: null })),
      ...keys,
    }),
  );
}

/** @type {(voters: Voter[], pixel: Point, side: number) => Voter | undefined} */
function voterAt(voters, [x, y], side) {
  const distance = (/** @type {Voter} */ { position }) => Math.hypot(position[0] - x, position[1] - y);
  return voters.filter((each) => distance(each) < 0.2 * side).sort((a, b) => distance(a) - distance(b))[0];
}

/** @param {Instance} instance */
function supportFigure({ score, agreements, votes, class: index }) {
  const rows = Object.entries(agreements).map(([name, value]) => ({
    name,
    title: name,
    value,
    fill: (value ?? 0) < 0.5 ? DISAGREES : AGREES,
  }));
  const whole = { name: "score", title: "The whole's score", value: score, fill: classColour(index), isBold: true };
  const { marks, width, height } = bars([{ ...whole, attributes: { "data-score": score } }, ...rows], 21);
  const voters = votes ? votersOf(votes) : [];
  const agreeing = voters.filter(({ agreement }) => agreement >= 0.5).length;
  return figure(
    votes ? `Support: ${agreeing} of ${counted(voters.length, "part")} agree` : "Support",
    Math.max(width, 300),
    height,
    ...marks,
  );
}

/** @type {(voter: Voter | undefined, classes: string[], isRouted: boolean) => Markup} */
function hypothesesFigure(voter, classes, isRouted) {
  const columns = [0, 190, 250, 330, 410];
  if (!voter)
    return figure(
      "A part's hypotheses",
      410,
      24,
      text(0, 10, "Point at a dot in the close-up.", { fill: QUIET, "data-hint": "" }),
    );
  /** @type {(cells: string[], row: number, look?: Attributes) => Markup[]} */
  const line = (cells, row, look) =>
    cells.map((cell, k) => text(columns[k] || 18, 10 + 21 * row, cell, { "text-anchor": k ? "end" : null, ...look }));
  const rows = voter.hypotheses.slice(0, 8).map(({ frame, label, prior, assignment }, row) => {
    const angle = ((((frame[2] + 180) % 360) + 360) % 360) - 180;
    const cells = [`${fixed(angle, 0)}°`, fixed(frame[3]), fixed(prior), isRouted ? fixed(assignment) : ""];
    const swatch = svg("rect", { y: 25 + 21 * row, width: 12, height: 12, fill: classColour(label) });
    return svg(
      "g",
      { opacity: prior < 0.02 ? 0.5 : 1 },
      swatch,
      ...line([shortened(classes[label], classes, 16), ...cells], row + 1),
    );
  });
  const titles = line(["whole", "angle", "scale", "probability", "assigned"], 0, { fill: QUIET, "font-size": 12 });
  return figure("This part's hypotheses", 410, 21 * (rows.length + 1), ...titles, ...rows);
}

/** @type {View} */
export const locate = {
  title: "Locate",
  caption: () => [
    "Each part, a dot, votes for its whole's centre, angle and scale, and an object is found where the votes agree. Press Play to watch them gather: blue parts agree, and orange ones do not. Click an object for a close-up, and point at a part for its hypotheses. Drag a part of the image elsewhere, and the whole loses its support.",
  ],
  options({ state, run }) {
    const stage = stageOf(state, run);
    return {
      ...searchOptions(state),
      step: stage === stagesOf(run).length - 1 ? null : Math.max(stage - FIRST_ROUND, 0),
    };
  },
  drawsFrom: ["object", "voter", "threshold", "stage"],
  controls({ state, run, answer }) {
    const [stages, stage] = [stagesOf(run), stageOf(state, run)];
    const scale = state.objectScale ?? answer?.result?.objectScale ?? 1;
    return [
      slider("stage", { min: 0, max: stages.length - 1, step: 1 }, stage, (stage) => set({ stage }), {
        shown: stages[stage],
      }),
      playButton("stage", 0, stages.length - 1),
      slider("threshold", { min: 0.05, max: 1, step: 0.01 }, state.threshold ?? run.threshold ?? 0, (threshold) =>
        set({ threshold }),
      ),
      factorSlider("object size", 0.25, 32, scale, (objectScale) => set({ objectScale })),
    ];
  },
  notice({ input, result, state, run }) {
    const { instances, objectScale, sides } = /** @type {Result} */ (result);
    const isEmpty = !instances.some(({ score }) => score >= (state.threshold ?? run.threshold ?? 0));
    if (objectScale === 1 && !isUsersImage(state.image) && (!isEmpty || state.moves.length)) return null;
    const [sought, [height, width]] = [sides.map((side) => fixed(side, 0)).join(" to "), input.size];
    return `${isEmpty ? "Nothing is found. " : ""}The search is for objects of ${sought} pixels in this ${width}×${height} image; for others, move “object size”.`;
  },
  figures(latest, { state, run }) {
    // The first three stages share an answer, so the stage comes from the state wherever that answer will serve.
    const isShared = [state, latest.state].every((each) => stageOf(each, run) <= FIRST_ROUND);
    const answer = isShared ? { ...latest, state: { ...latest.state, stage: state.stage } } : latest;
    const { instances, classes } = /** @type {Result} */ (answer.result);
    const [threshold, { inPixels }] = [state.threshold ?? run.threshold ?? 0, placesOf(answer)];
    const pinned = state.object && inPixels(state.object);
    const chosen = pinned ? instanceAt(instances, pinned) : instances.find(({ score }) => score >= threshold);
    const shown = instances.filter((each) => each.score >= threshold || each === chosen);
    const centre = pinned ?? (chosen && [chosen.x, chosen.y]);
    const voter =
      chosen?.votes && state.voter ? voterAt(votersOf(chosen.votes), inPixels(state.voter), sideOf(chosen)) : undefined;
    return [
      sceneFigure(answer, shown, chosen, threshold),
      centre && closeUpFigure(answer, centre, chosen, voter),
      chosen && supportFigure(chosen),
      chosen && hypothesesFigure(voter, classes, stageOf(answer.state, run) >= FIRST_ROUND),
    ];
  },
};
