/** Pointing, pinning and dragging, and the geometry that they need. */

import { clamped } from "./format.js";
import { point, rollBack, set, state } from "./state.js";

const TAP_DISTANCE = 4; // px; a press that moves less is a tap, and no drag

/** @type {Record<string, Point>} */
export const ARROWS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };

/** Few digits keep the address short. @type {(values: number[]) => number[]} */
export const rounded = (values) => values.map((value) => +value.toFixed(3));

/** Where the pointer is in an element's box. @type {(event: PointerEvent, box?: DOMRect) => Point} */
export function placeOf(event, box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect()) {
  const place = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  return place.map((share) => clamped(share, 0, 0.9999));
}

/** Something to point at, and to pin by a click, a tap or Enter. @type {(name: string, fields: Partial<State>, isPressed: boolean) => Attributes} */
export const pinnable = (name, fields, isPressed) => ({
  tabindex: 0,
  role: "button",
  "aria-label": name,
  "aria-pressed": isPressed,
  onpointerenter: (event) => event.pointerType === "mouse" && !event.buttons && point(fields),
  onpointerleave: () => point({}),
  onfocus: () => point(fields),
  onblur: () => point({}),
  onclick: () => set(fields),
  onkeydown(event) {
    if (!["Enter", " "].includes(event.key)) return;
    event.preventDefault();
    set(fields);
  },
});

/** A picture in which each place has something to point at and pin. @type {(fieldsAt: (place: Point) => Partial<State>) => Attributes} */
export const pinnablePlaces = (fieldsAt) => ({
  onpointermove: (event) => event.pointerType === "mouse" && !event.buttons && point(fieldsAt(placeOf(event))),
  onpointerleave: () => point({}),
  onclick: (event) => set(fieldsAt(placeOf(event))),
});

/**
 * Handlers for drags over a picture. `begin` is given the first place, and returns the function for each next one.
 * With `onTap`, a drag begins only once the pointer has moved, and a press that never does is a tap.
 * @type {(begin: (from: Point) => (to: Point) => void, onTap?: (place: Point) => void) => Attributes}
 */
export const drags = (begin, onTap) => ({
  "data-drags": "",
  onpointerdown(/** @type {PointerEvent} */ press) {
    if (press.button || !press.isPrimary) return;
    // The window listens, and the box is kept, because the picture may be redrawn or moved during the drag.
    const [box, listening] = [
      /** @type {Element} */ (press.currentTarget).getBoundingClientRect(),
      new AbortController(),
    ];
    const [from, before] = [placeOf(press, box), state];
    let moved = onTap ? undefined : begin(from);
    moved?.(from);
    const onMove = (/** @type {PointerEvent} */ event) => {
      if (!event.isPrimary) return;
      if (Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) > TAP_DISTANCE)
        moved ??= begin(from);
      moved?.(placeOf(event, box));
    };
    const onEnd = (/** @type {PointerEvent} */ event) => {
      listening.abort();
      if (event.type === "pointercancel") rollBack(before);
      else if (!moved) onTap?.(from);
    };
    const options = { signal: listening.signal, capture: true };
    addEventListener("pointermove", onMove, options);
    addEventListener("pointerup", onEnd, options);
    addEventListener("pointercancel", onEnd, options);
  },
});

/** The box between two places, or null if it has no area. @type {(from: Point, to: Point) => Box | null} */
export function boxBetween(from, to) {
  const [[left, right], [top, bottom]] = [0, 1].map((k) => rounded([from[k], to[k]]).sort((a, b) => a - b));
  return left < right && top < bottom ? [top, left, bottom, right] : null;
}

/** The side of a square of the box's area. @type {(box: Box | null) => number} */
export const boxShare = (box) => (box ? Math.sqrt(Math.max((box[2] - box[0]) * (box[3] - box[1]), 0)) : 0);

/** A square of that side about the box's centre, moved to lie within the image. @type {(box: Box | null, share: number) => Box | null} */
export function resizedBox(box, share) {
  const [top, left] = [0, 1].map((k) => clamped((box ? (box[k] + box[k + 2]) / 2 : 0.5) - share / 2, 0, 1 - share));
  return share ? rounded([top, left, top + share, left + share]) : null;
}

/** A place in the image before its motion, where that motion puts it. @type {(place: Point, edits: State, size: number[]) => Point} */
export function afterMotion(place, { shear, rotation, scale, right, down }, [height, width]) {
  const [cos, sin] = [Math.cos, Math.sin].map((f) => scale * f((rotation * Math.PI) / 180));
  const y = (place[1] - 0.5) * height;
  const x = (place[0] - 0.5) * width - shear * y;
  return [(cos * x - sin * y + right) / width + 0.5, (sin * x + cos * y + down) / height + 0.5];
}

/** The inverse of `afterMotion`. What is stored so stays with its pixels when the sliders move. @type {typeof afterMotion} */
export function beforeMotion(place, { shear, rotation, scale, right, down }, [height, width]) {
  const [cos, sin] = [Math.cos, Math.sin].map((f) => f((rotation * Math.PI) / 180) / scale);
  const [across, below] = [(place[0] - 0.5) * width - right, (place[1] - 0.5) * height - down];
  const y = cos * below - sin * across;
  return rounded([(cos * across + sin * below + shear * y) / width + 0.5, y / height + 0.5]);
}
