/** Numbers and names as the page prints them. */

const TELLING_LETTERS = 5; // that a shortened name keeps, from where it first differs from the others

/** Like `toFixed`, but never "-0.00". @type {(value: number, digits?: number) => string} */
export const fixed = (value, digits = 2) => value.toFixed(digits).replace(/^-(?=[0.]*$)/, "");

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(text: string, most: number) => string} */
export const clipped = (text, most) => ([...text].length > most ? `${[...text].slice(0, most - 1).join("")}…` : text);

/**
 * A name in at most `most` letters. If its start does not tell it from the `others`, the part that does is kept.
 * @type {(name: string, others: string[], most: number) => string}
 */
export function shortened(name, others, most) {
  const letters = [...name];
  if (letters.length <= most) return name;
  const differsAt = (/** @type {string} */ other) => {
    const theirs = [...other];
    const index = letters.findIndex((letter, k) => letter !== theirs[k]);
    return index < 0 ? letters.length : index;
  };
  const needed = Math.max(0, ...others.filter((other) => other !== name).map(differsAt));
  if (needed + TELLING_LETTERS < most) return clipped(name, most);
  const head = Math.floor(most / 3);
  const room = most - head - 1;
  const start = Math.min(needed + TELLING_LETTERS - room, letters.length - room);
  return `${letters.slice(0, head).join("")}…${clipped(letters.slice(start).join(""), room)}`;
}

/** @type {(value: number, low: number, high: number) => number} */
export const clamped = (value, low, high) => Math.min(Math.max(value, low), high);
