import { html, placeOf, svg } from "../dom.js";
import {
  INK,
  LINE,
  QUIET,
  borders,
  clipped,
  figure,
  fitted,
  frame,
  pictureFigure,
  pointable,
  raster,
  text,
} from "../figures.js";
import { colour, dimmed, mix, ranks } from "../pixels.js";

/** @typedef {{id: number, level: number, name: string, presence: number, region: Box, parent: number | null, coupling: number | null}} Part */
/** @typedef {{image: Grid, nodes: Part[], levels: Level[], warning: string | null}} Answer */

const [MAX_LEAVES, ROW, MAX_WIDTH] = [40, 104, 684];

/** A node and those above it, from the top. @type {(nodes: Part[], id: number | null) => number[]} */
const pathFromRoot = (nodes, id) => (id === null ? [] : [...pathFromRoot(nodes, nodes[id].parent), id]);

/** Each shown node's place along its row, in slots. The largest leaves are shown. @param {Answer} answer */
function layout({ nodes, levels }) {
  const sizes = nodes.map(() => 0);
  for (const { labels } of levels) for (const id of labels.values) if (id >= 0) sizes[id]++;
  const parents = new Set(nodes.map(({ parent }) => parent));
  const leaves = nodes.filter(({ id }) => !parents.has(id)).sort((a, b) => sizes[b.id] - sizes[a.id]);
  const key = (/** @type {number[]} */ line) => line.map((id) => String(id).padStart(7, "0")).join();
  const lines = leaves
    .slice(0, MAX_LEAVES)
    .map(({ id }) => pathFromRoot(nodes, id))
    .sort((a, b) => key(a).localeCompare(key(b)));
  /** @type {Map<number, number[]>} */
  const slots = new Map();
  lines.forEach((line, slot) => line.forEach((id) => slots.set(id, [...(slots.get(id) ?? []), slot])));
  const places = new Map([...slots].map(([id, own]) => [id, (own[0] + own[own.length - 1] + 1) / 2]));
  return { places, count: lines.length, left: leaves.length - lines.length };
}

/** The part of the image around a region, in the image's proportions. @type {(shape: number[], region: Box) => string} */
function closeUp([, height, width], [top, left, bottom, right]) {
  const share = Math.min(Math.max((bottom - top + 4) / height, (right - left + 4) / width), 1);
  const start = (/** @type {number} */ middle, /** @type {number} */ side) =>
    Math.min(Math.max(middle - (share * side) / 2, 0), (1 - share) * side);
  return [start((left + right) / 2, width), start((top + bottom) / 2, height), share * width, share * height].join(" ");
}

/** @type {View} */
export const tree = {
  title: "Parse tree",
  caption:
    "Which parts make which wholes. Point at a node to find it in the image, or at the image to find its nodes. A line's width is the part's coupling to its whole.",
  open({ controls, redraw }) {
    /** @type {number | null} */
    let chosen = null;
    const notice = html("p", { class: "notice" });
    controls.append(notice);
    const choose = (/** @type {number | null} */ id) => {
      if (id === chosen) return;
      chosen = id;
      redraw();
    };

    return (/** @type {Answer} */ answer) => {
      const { image, nodes, levels, warning } = answer;
      Object.assign(notice, { textContent: warning, hidden: !warning });
      const node = chosen === null ? undefined : nodes[chosen];
      const [background, leaves, above] = [dimmed(image), levels[0].labels, pathFromRoot(nodes, node?.id ?? null)];
      const order = ranks(leaves);
      /** @type {(within: Part | undefined, faded: number) => (pixel: number) => Rgb} */
      const paint = (within, faded) => (pixel) => {
        const rank = order.get(leaves.values[pixel]);
        const isInside = !within || levels[within.level].labels.values[pixel] === within.id;
        return rank === undefined ? background(pixel) : mix(colour(rank), background(pixel), isInside ? 0 : faded);
      };
      const onpointermove = (/** @type {PointerEvent} */ event) => {
        const [row, column] = placeOf(event, image.shape).map(Math.floor);
        const id = leaves.values[row * image.shape[2] + column];
        choose(id < 0 ? null : id);
      };
      const pointing = { onpointermove, onpointerleave: () => choose(null) };
      const picture = pictureFigure(
        node?.name ?? "All parts",
        image.shape,
        paint(node, 0.85),
        pointing,
        borders(leaves),
        node && frame(image.shape, node.region),
      );

      const { places, count, left } = layout(answer);
      const slot = Math.min(72, MAX_WIDTH / Math.max(count, 1));
      const sizeOf = (/** @type {number} */ id) => {
        const sameLevel = [...places].filter(([other]) => other !== id && nodes[other].level === nodes[id].level);
        const gap = Math.min(...sameLevel.map(([, place]) => Math.abs(place - (places.get(id) ?? 0))));
        return fitted(image.shape, Math.min(66, slot * gap - 3));
      };
      const centre = (/** @type {number} */ id) => [
        slot * (places.get(id) ?? 0),
        52 + ROW * (levels.length - 1 - nodes[id].level),
      ];
      const isLit = (/** @type {number} */ id) =>
        above.includes(id) || (!!node && pathFromRoot(nodes, id).includes(node.id));
      const edges = [...places.keys()].flatMap((id) => {
        const { parent, coupling } = nodes[id];
        if (parent === null) return [];
        const [[x1, y1], [x2, y2]] = [centre(id), centre(parent)];
        return svg("line", {
          x1,
          y1,
          x2,
          y2,
          stroke: isLit(id) ? INK : node ? LINE : QUIET,
          "stroke-width": 0.6 + 2 * (coupling ?? 0),
        });
      });
      const marks = [...places.keys()].map((id) => {
        const [{ name, parent, presence }, size] = [nodes[id], sizeOf(id)];
        const box = { ...size, x: -size.width / 2, y: -size.height / 2 };
        return svg(
          "g",
          {
            ...pointable(name, () => choose(id)),
            "aria-pressed": above.includes(id),
            transform: `translate(${centre(id)})`,
          },
          svg(
            "svg",
            { ...box, viewBox: closeUp(image.shape, nodes[id].region) },
            raster(image.shape, paint(nodes[id], 1), { width: image.shape[2], height: image.shape[1] }),
          ),
          svg("rect", {
            ...box,
            fill: "none",
            stroke: above.includes(id) ? "#e69f00" : LINE,
            "stroke-width": above.includes(id) ? 3 : 1,
          }),
          parent === null &&
            size.width > 60 &&
            text(0, box.y - 10, `${clipped(name, 10)}: ${presence.toFixed(2)}`, {
              "text-anchor": "middle",
              "font-size": 12,
            }),
        );
      });
      const facts =
        node &&
        `${clipped(node.name, 24)}: presence ${node.presence.toFixed(2)}${node.coupling === null ? "" : `, coupling ${node.coupling.toFixed(2)}`}`;
      const title = `${levels
        .map(({ name }) => name)
        .reverse()
        .join(", ")}${left ? ` (${left} small ones left out)` : ""}`;
      const height = ROW * levels.length + 12;
      const diagram = figure(
        `The tree of ${title}`,
        Math.max(slot * count, 360),
        height,
        ...edges,
        ...marks,
        text(0, height - 10, facts ?? "", { fill: QUIET }),
      );
      return [picture, diagram];
    };
  },
};
