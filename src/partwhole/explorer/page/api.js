/** Talking to the server. Tensors travel as base 64, and are `Grid`s on this side. */

/** @type {(key: string, value: any) => any} */
function unpack(_, value) {
  if (typeof value?.data !== "string" || !value.shape) return value;
  const bytes = Uint8Array.from(atob(value.data), (character) => character.charCodeAt(0));
  return { shape: value.shape, values: new Float32Array(bytes.buffer) };
}

/** @type {(key: string, value: any) => any} */
function pack(_, value) {
  if (!(value?.values instanceof Float32Array)) return value;
  const bytes = new Uint8Array(value.values.slice().buffer);
  let text = "";
  for (let at = 0; at < bytes.length; at += 8192) text += String.fromCharCode(...bytes.subarray(at, at + 8192));
  return { shape: value.shape, data: btoa(text) };
}

/** @type {(path: string, body?: object) => Promise<any>} */
export async function call(path, body) {
  const sent = body && { method: "POST", body: body instanceof Blob ? body : JSON.stringify(body, pack) };
  const response = await fetch(`api/${path}`, sent).catch(() => {
    throw new Error("The explorer's server does not answer. Start it again, and reload the page.");
  });
  if (response.status >= 500) throw new Error("The server failed at that. Its terminal says why.");
  const answer = JSON.parse(await response.text(), unpack);
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/**
 * A function that runs `work`, one call at a time, so that answers cannot overtake each other.
 * Calls that arrive meanwhile become one more run.
 * @param {() => Promise<void>} work
 */
export function inTurn(work) {
  let [isBusy, isWanted] = [false, false];
  return async () => {
    isWanted = true;
    if (isBusy) return;
    isBusy = true;
    try {
      while (isWanted) {
        isWanted = false;
        await work();
      }
    } finally {
      isBusy = false;
    }
  };
}
