"""Saving the masks of parse trees, as PNG files and as one COCO JSON file."""

import colorsys
import json
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from PIL import Image

from partwhole.data.readers.masks.names import folded
from partwhole.data.readers.masks.png_folder import PHOTOGRAPH_KEYWORD
from partwhole.drawing.encoding import SOFTWARE, encode_png
from partwhole.errors import InputError
from partwhole.parsing.tree import Level, ParseTree
from partwhole.runtime.files import make_folder
from partwhole.runtime.interruption import deferred_signals
from partwhole.storage.outputs import OutputFolder, write_picture

_MAX_PALETTE_VALUE = 254  # other programs read 255 as "ignore"
_MAX_VALUE = 2**16 - 1
_HUE_STEP = (5**0.5 - 1) / 2  # the golden ratio keeps consecutive ids far apart in hue


class MaskWriter:
    """Writes `FOLDER/LEVEL/STEM.png` for each tree as it is added, and `FOLDER/masks.json` when the block ends.

    Masks have the size of the tree's labels. Files are named and replaced as `OutputFolder` does it.

    Attributes:
        coco_path: None unless "coco" is among the formats. It is written only if a tree has been added.
    """

    def __init__(self, folder: Path, inputs: Sequence[Path], formats: Collection[Literal["png", "coco"]]) -> None:
        self._folder, self._inputs, self._writes_png = folder.expanduser(), inputs, "png" in formats
        make_folder(self._folder)
        self.coco_path = self._folder / "masks.json" if "coco" in formats else None
        parents = {os.path.abspath(path.parent) for path in inputs}  # noqa: PTH100
        self._image_folder = os.path.commonpath(parents) if parents else os.curdir
        self._stem_counts = Counter(folded(path.stem) for path in set(inputs))
        self._level_folders: dict[str, OutputFolder] = {}
        self._categories: dict[str, int] = {}
        # As JSON text, which takes a fraction of the memory of lists of numbers.
        self._images: dict[str, str] = {}
        self._annotations: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.coco_path and self._images:
            with deferred_signals():
                write_picture(self.coco_path, self._coco_text().encode(), "masks")

    def add(self, path: Path, tree: ParseTree) -> list[Path]:
        """Save the masks of one of the inputs, and return the PNG files that were written for it."""
        name = Path(os.path.relpath(path, self._image_folder)).as_posix()
        with deferred_signals():  # so that Ctrl-C leaves an image with all its masks or none
            files = [self._write_png(path, name, level) for level in tree.levels] if self._writes_png else []
            if self.coco_path and name not in self._images:
                self._add_to_coco(name, tree)
        return files

    def _write_png(self, path: Path, name: str, level: Level) -> Path:
        if level.name not in self._level_folders:
            self._level_folders[level.name] = OutputFolder(self._folder / level.name, self._inputs, ["png"])
        folder = self._level_folders[level.name]
        if (stem := folder.stem(path)) is None:
            raise InputError(f"{path} is a mask from an earlier command; give the photographs instead.")
        values = level.labels.numpy() + 1
        if values.max() > _MAX_VALUE:
            raise InputError(f"{path} has node ids too large for a 16-bit PNG file; save its masks as coco instead.")
        is_named_by_stem = stem == path.stem and self._stem_counts[folded(stem)] == 1
        texts = {} if is_named_by_stem else {PHOTOGRAPH_KEYWORD: os.fsencode(name).decode(errors="replace")}
        return folder.write(path, {"png": encode_png(_mask_image(values), texts)})[0]

    def _add_to_coco(self, name: str, tree: ParseTree) -> None:
        image_id, nodes = len(self._images) + 1, {node.id: node for node in tree.nodes}
        segments = [
            (self._categories.setdefault(level.name, len(self._categories) + 1), dict(_segments(level.labels.numpy())))
            for level in tree.levels
        ]
        node_ids = [node_id for _, by_node in segments for node_id in by_node]
        ids: dict[int | None, int] = {node_id: k for k, node_id in enumerate(node_ids, len(self._annotations) + 1)}
        self._annotations += [
            _json(
                {"id": ids[node_id], "image_id": image_id, "category_id": category, "iscrowd": 0, **segment}
                | {"score": nodes[node_id].presence, "node_id": node_id, "parent": ids.get(nodes[node_id].parent)}
            )
            for category, by_node in segments
            for node_id, segment in by_node.items()
        ]
        height, width = tree.levels[0].labels.shape
        self._images[name] = _json({"id": image_id, "file_name": name, "height": height, "width": width})

    def _coco_text(self) -> str:
        image_folder = os.path.relpath(os.path.realpath(self._image_folder), self._folder.resolve())
        info = {"contributor": SOFTWARE, "image_folder": Path(image_folder).as_posix()}
        categories = [{"id": number, "name": name} for name, number in self._categories.items()]
        images, annotations = (",\n".join(rows) for rows in (self._images.values(), self._annotations))
        return (
            f'{{"info":{_json(info)},\n"licenses":[],\n"categories":{_json(categories)},\n'
            f'"images":[\n{images}],\n"annotations":[\n{annotations}]}}\n'
        )


def _mask_image(values: np.ndarray) -> Image.Image:
    if values.max() > _MAX_PALETTE_VALUE:
        return Image.fromarray(values.astype(np.uint16))
    image = Image.fromarray(values.astype(np.uint8))
    colours = [(0.0, 0.0, 0.0), *(colorsys.hsv_to_rgb(k * _HUE_STEP % 1, 0.7, 1 - k % 3 / 5) for k in range(255))]
    image.putpalette([round(255 * channel) for colour in colours for channel in colour])
    return image


def _segments(labels: np.ndarray) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each node id that has pixels, with COCO's segmentation, bbox and area.

    The run lengths are uncompressed, so that neither writing nor reading them needs pycocotools.
    """
    height, width = labels.shape
    pixels = labels.ravel(order="F")
    starts = np.flatnonzero(np.r_[True, pixels[1:] != pixels[:-1]])
    ends = np.r_[starts[1:], pixels.size]
    order = pixels[starts].argsort(kind="stable")
    node_ids, firsts = np.unique(pixels[starts[order]], return_index=True)
    for node_id, runs in zip(node_ids.tolist(), np.split(order, firsts[1:]), strict=True):
        if node_id < 0:
            continue
        counts = np.diff(np.r_[0, np.c_[starts[runs], ends[runs]].ravel(), pixels.size])
        (lefts, tops), (rights, bottoms) = divmod(starts[runs], height), divmod(ends[runs] - 1, height)
        # A run that goes on into the next column touches the top and the bottom.
        top, bottom = (0, height - 1) if (lefts < rights).any() else (tops.min(), bottoms.max())
        box = (lefts[0], top, rights[-1] - lefts[0] + 1, bottom - top + 1)
        segmentation = {"size": [height, width], "counts": np.trim_zeros(counts, "b").tolist()}
        yield node_id, {"segmentation": segmentation, "bbox": list(map(int, box)), "area": int(counts[1::2].sum())}


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
