/** Files that are opened or dropped on the page. They join the gallery. */

import { call } from "./api.js";
import { byId, say } from "./dom.js";
import { chooseImage } from "./gallery.js";
import { catalogue } from "./loading.js";
import { amend, state } from "./state.js";

/** @type {(file: File) => Promise<Sample>} */
async function upload(file) {
  const { session, maxBytes } = catalogue;
  if (file.size > maxBytes) throw new Error(`The file is over the limit of ${maxBytes / 2 ** 20} MB; shrink it first.`);
  const content = await file.arrayBuffer().catch(() => {
    throw new Error("It cannot be read. For a folder, start the explorer with --data.");
  });
  return call(`${session}/files?${new URLSearchParams({ name: file.name })}`, new Blob([content]));
}

/** @param {File[]} files */
async function open(files) {
  if (!files.length) return;
  const { maxFiles } = catalogue;
  const [chosen, opened] = [state.image, /** @type {Sample[]} */ ([])];
  const notes = files.length > maxFiles ? [`Only the first ${maxFiles} files are opened; for more, use --data.`] : [];
  say("Opening…");
  for (const file of files.slice(0, maxFiles))
    await upload(file).then(
      (sample) => opened.push(sample),
      (error) => notes.push(`${file.name}: ${error.message}`),
    );
  const earlier = catalogue.files.filter(({ key }) => !opened.some((sample) => sample.key === key));
  catalogue.files = [...opened, ...earlier].slice(0, maxFiles);
  if (opened.length > 1) notes.unshift(`${opened.length} files were opened, and come first in the gallery.`);
  say(notes.slice(0, 5).join("\n"));
  if (!opened.length) return;
  amend({ page: 0, mistakes: false });
  // An image that was chosen while they loaded is the later wish.
  if (chosen === null || state.image === chosen) chooseImage(opened[0].key);
}

export function acceptFiles() {
  byId("file").onchange = () => open([...byId("file").files]).finally(() => (byId("file").value = ""));
  document.ondragover =
    document.ondragleave =
    document.ondrop =
      (event) => {
        event.preventDefault();
        document.body.classList.toggle("dropping", event.type === "dragover");
        if (event.type === "drop") open([...(event.dataTransfer?.files ?? [])]);
      };
}
