/** A parse as one small tree of pictures for each whole, and as regions that point at its nodes. */

import { svg } from "./dom.js";
import { INK, LETTER, LINE, QUIET, figure, heading, outline } from "./figures.js";
import { clamped, fixed, shortened } from "./format.js";
import { cached, dimmed, painted, plain } from "./pixels.js";
import { pinnable, pinnablePlaces } from "./pointer.js";
import { labelAt, regionColours, regionFigure } from "./regions.js";

const [MAX_ROOTS, MAX_LEAVES] = [24, 24];
const [TILE, SLOT, ROW, MAX_WIDTH, MIN_WIDTH] = [64, 46, 84, 684, 110]; // px
const HIGHLIGHT = "#e69f00";

/** A node and those above it, from the top. @type {(nodes: TreeNode[], id: number | null) => number[]} */
const pathFromRoot = (nodes, id) => (id === null ? [] : [...pathFromRoot(nodes, nodes[id].parent), id]);

/**
 * For each of the largest roots, its nodes' places along their rows, in slots. The largest leaves are shown.
 * @type {(tree: Tree) => {forest: {root: number, places: Map<number, number>, slots: number}[], omitted: number}}
 */
const layoutOf = cached(({ nodes, levels }) => {
  const sizes = nodes.map(() => 0);
  for (const { labels } of levels) for (const id of labels.values) if (id >= 0) sizes[id]++;
  const parents = new Set(nodes.map(({ parent }) => parent));
  const largestFirst = [...nodes].sort((a, b) => sizes[b.id] - sizes[a.id]);
  const paths = largestFirst.filter(({ id }) => !parents.has(id)).map(({ id }) => pathFromRoot(nodes, id));
  const key = (/** @type {number[]} */ path) => path.map((id) => String(id).padStart(7, "0")).join();
  const roots = largestFirst.filter(({ parent }) => parent === null).slice(0, MAX_ROOTS);
  const forest = roots.map(({ id: root }) => {
    const own = paths.filter((path) => path[0] === root).slice(0, MAX_LEAVES);
    /** @type {Map<number, number[]>} */
    const slots = new Map();
    own.sort((a, b) => key(a).localeCompare(key(b)));
    own.forEach((path, slot) => path.forEach((id) => slots.set(id, [...(slots.get(id) ?? []), slot])));
    const places = new Map([...slots].map(([id, own]) => [id, (own[0] + own[own.length - 1] + 1) / 2]));
    return { root, places, slots: own.length };
  });
  return { forest, omitted: forest.reduce((left, { places }) => left - places.size, nodes.length) };
});

/** Each node's square close-up, painted when it is first asked for. @type {(answer: Answer) => (node: TreeNode) => string} */
const closeUpsOf = cached(({ input: { image }, result: { levels }, run }) => {
  const [, height, width] = image.shape;
  const [own, background, colourAt] = [plain(image), dimmed(image), regionColours(levels[0].labels)];
  return cached(({ id, level, region: [top, left, bottom, right] }) => {
    const side = Math.max((bottom - top) * height, (right - left) * width) + 4;
    const corner = [((left + right) * width - side) / 2, ((top + bottom) * height - side) / 2].map(Math.round);
    const cells = Math.min(Math.round(side), TILE);
    return painted([cells, cells], (cell) => {
      const column = corner[0] + Math.floor(((cell % cells) * side) / cells);
      const row = corner[1] + Math.floor((Math.floor(cell / cells) * side) / cells);
      if (column < 0 || column >= width || row < 0 || row >= height) return [0, 0, 0];
      const pixel = row * width + column;
      if (levels[level].labels.values[pixel] !== id) return background(pixel);
      return run.readsScenes ? own(pixel) : (colourAt(pixel) ?? own(pixel));
    });
  });
});

/** @type {(answer: Answer, chosen: TreeNode | undefined) => Markup[]} */
export function treeFigures(answer, chosen) {
  const { nodes, levels } = /** @type {Tree} */ (answer.result);
  const above = pathFromRoot(nodes, chosen?.id ?? null);
  const isLit = (/** @type {number} */ id) =>
    above.includes(id) || (!!chosen && pathFromRoot(nodes, id).includes(chosen.id));
  return layoutOf(answer.result).forest.map(({ root, places, slots }) => {
    const slot = clamped(MIN_WIDTH / slots, Math.min(SLOT, MAX_WIDTH / slots), MIN_WIDTH);
    const rows = nodes[root].level - Math.min(...[...places.keys()].map((id) => nodes[id].level)) + 1;
    const centre = (/** @type {number} */ id) => [
      slot * (places.get(id) ?? 0),
      TILE / 2 + 2 + ROW * (nodes[root].level - nodes[id].level),
    ];
    const edges = [...places.keys()].flatMap((id) => {
      const { parent, coupling } = nodes[id];
      if (parent === null) return [];
      const [[x1, y1], [x2, y2]] = [centre(id), centre(parent)];
      const stroke = isLit(id) ? INK : chosen ? LINE : QUIET;
      return svg("line", { x1, y1, x2, y2, stroke, "stroke-width": 0.6 + 2 * (coupling ?? 0) });
    });
    const tiles = [...places].map(([id, place]) => {
      const beside = [...places].filter(([other]) => other !== id && nodes[other].level === nodes[id].level);
      const side = Math.min(TILE, slot * Math.min(...beside.map(([, other]) => Math.abs(other - place))) - 3);
      const [[x, y], isPressed] = [centre(id), above.includes(id)];
      const box = { x: x - side / 2, y: y - side / 2, width: side, height: side };
      return svg(
        "g",
        pinnable(nodes[id].name, { node: id }, isPressed),
        svg("image", { ...box, href: closeUpsOf(answer)(nodes[id]), "image-rendering": "pixelated" }),
        svg("rect", { ...box, fill: "none", stroke: isPressed ? HIGHLIGHT : LINE, "stroke-width": isPressed ? 3 : 1 }),
      );
    });
    const [width, { name, presence }] = [slot * slots, nodes[root]];
    const isNumbered = name.startsWith(levels[nodes[root].level].name.replace(/s$/, ""));
    const title = `${shortened(name, answer.run.classes, Math.floor(width / LETTER) - 6)}: ${fixed(presence)}`;
    return figure(isNumbered ? name : title, width, ROW * (rows - 1) + TILE + 4, ...edges, ...tiles);
  });
}

/** A level's regions, each of which points at its node. @type {(answer: Answer, level: Level, title: string, chosen: TreeNode | undefined) => Markup} */
export function pointingFigure({ input, result, run }, { labels }, title, chosen) {
  const handlers = pinnablePlaces((place) => ({ node: labelAt(labels, place) < 0 ? null : labelAt(labels, place) }));
  const isLit =
    chosen && ((/** @type {number} */ pixel) => result.levels[chosen.level].labels.values[pixel] === chosen.id);
  const options = { isScene: run.readsScenes, isLit, handlers };
  return regionFigure(title, input, labels, options, (size) => chosen && outline(size, chosen.region));
}

/** The chosen node's numbers. @param {TreeNode | undefined} node */
export function factsFigure(node) {
  if (!node) return heading("Point at a node for its numbers", { fill: QUIET, "data-hint": "" });
  const { name, presence, coupling } = node;
  return heading(`${name}: presence ${fixed(presence)}${coupling === null ? "" : `, coupling ${fixed(coupling)}`}`);
}

/** @param {Answer} answer */
export function treeNotice({ result }) {
  const { omitted } = layoutOf(result);
  return result.warning ?? (omitted ? `The trees leave out the ${omitted} smallest nodes.` : null);
}
