/** Talking to the server. Tensors arrive as base 64, and are `Grid`s on this side. */

/** An error that only reloading the page can cure. */
export class ServerGone extends Error {}

/** @type {(key: string, value: any) => any} */
function unpack(_, value) {
  if (typeof value?.data !== "string" || !value.shape) return value;
  const text = atob(value.data);
  const bytes = new Uint8Array(text.length);
  for (let k = 0; k < text.length; k++) bytes[k] = text.charCodeAt(k);
  const values =
    value.dtype === "|u1"
      ? new Float32Array(bytes).map((byte) => byte / 255)
      : new (value.dtype === "<i4" ? Int32Array : Float32Array)(bytes.buffer);
  return { shape: value.shape, values };
}

/** @type {(path: string, body?: Blob | string, signal?: AbortSignal) => Promise<any>} */
export async function call(path, body, signal) {
  let response, text;
  try {
    response = await fetch(`api/${path}`, { method: body === undefined ? "GET" : "POST", body, signal });
    text = await response.text();
  } catch {
    throw new ServerGone("The explorer's server does not answer. Start it again, and reload the page.");
  }
  if (response.status >= 500) throw new Error("The server failed at that. Its terminal says why.");
  const answer = JSON.parse(text, unpack);
  if (!response.ok) throw new (response.status === 409 ? ServerGone : Error)(answer.error);
  return answer;
}
