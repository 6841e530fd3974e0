"""A photograph's parse: each level over the photograph, and the tree with a cut-out for each node."""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn import functional

from partwhole.drawing.canvas import rgb
from partwhole.drawing.encoding import encode_png
from partwhole.parsing.island_pictures import PALETTE
from partwhole.parsing.scores import resized
from partwhole.parsing.tree import Node, ParseTree

_PANEL, _SHEET_PANEL, _CUT_FROM = 480, 220, 960  # longest sides, in pixels
_WHOLE_TILE, _PART_TILE = 120, 60
_GAP, _CAPTION, _BRANCH = 10, 20, 22
_MAX_WHOLES, _MAX_PARTS = 40, 12  # in the tree, and under one whole
_TINT = 0.45


def photograph_and_tree(image: Tensor, tree: ParseTree) -> bytes:
    """A node has the colour of its id, so in a video it keeps its colour."""
    photo = _fitted(image, _PANEL)
    panels = {"photograph": photo}
    for number, level in reversed(list(enumerate(tree.levels))):
        count = sum(node.level == number for node in tree.nodes)
        panels[f"{level.name}: {count}"] = _overlay(photo, level.labels, numbered=number == len(tree.levels) - 1)
    width = len(panels) * (_PANEL + _GAP) + _GAP
    source, wholes = _fitted(image, _CUT_FROM), tree.roots[:_MAX_WHOLES]
    labels = [resized(level.labels, source.size[::-1]).numpy() for level in tree.levels]
    branches = [_branch(source, labels, whole, tree.children(whole)[:_MAX_PARTS]) for whole in wholes]
    hidden = len(tree.nodes) - sum(1 + min(len(tree.children(whole)), _MAX_PARTS) for whole in wholes)
    note = "Each whole over its parts, the largest first" + f"; {hidden} smaller islands are not shown" * bool(hidden)
    rows = [
        [_titled(panel, title) for title, panel in panels.items()],
        [_titled(Image.new("RGB", (width // 2, 0)), note)],
    ]
    return encode_png(_stacked([*rows, *_wrapped(branches, width)]))


def photograph_sheet(parses: Sequence[tuple[ParseTree, Mapping[str, Tensor]]]) -> bytes:
    """A row for each photograph: itself, its levels, and any true masks, whose ids count from 1."""
    rows = []
    for tree, truths in parses:
        assert tree.image is not None
        photo = _fitted(tree.image, _SHEET_PANEL)
        panels = {"photograph": photo} | {level.name: _overlay(photo, level.labels) for level in reversed(tree.levels)}
        panels |= {f"true {name}": _overlay(photo, mask - 1) for name, mask in truths.items()}
        rows.append([_titled(panel, title, _SHEET_PANEL) for title, panel in panels.items()])
    return encode_png(_stacked(rows))


def _fitted(image: Tensor, side: int) -> Image.Image:
    size = [max(round(length * side / max(image.shape[1:])), 1) for length in image.shape[1:]]
    fitted = functional.interpolate(image[None].float().cpu(), size, mode="bilinear", antialias=True)[0]
    return Image.fromarray((255 * rgb(fitted)).round().astype(np.uint8))


def _overlay(photo: Image.Image, labels: Tensor, numbered: bool = False) -> Image.Image:
    """Each id from 0 up is tinted and outlined."""
    ids, pixels = resized(labels, photo.size[::-1]).numpy(), np.asarray(photo) / 255
    grey = (pixels + 2 * pixels.mean(2, keepdims=True)) / 3
    tinted = np.where(ids[..., None] < 0, 0.5 * grey, (1 - _TINT) * grey + _TINT * PALETTE[ids % len(PALETTE)])
    is_border = scipy.ndimage.maximum_filter(ids, 2) != scipy.ndimage.minimum_filter(ids, 2)
    tinted[is_border] = 1
    picture = Image.fromarray((255 * tinted).astype(np.uint8))
    if numbered:
        depths, found = scipy.ndimage.distance_transform_cdt(np.pad(~is_border, 1))[1:-1, 1:-1], np.unique(ids)
        for own, (y, x) in zip(found, scipy.ndimage.maximum_position(depths, ids, found), strict=True):
            style = {"fill": "white", "anchor": "mm", "font_size": 14, "stroke_width": 2, "stroke_fill": "black"}
            ImageDraw.Draw(picture).text((x, y), str(own), **style)  # type: ignore[arg-type]
    return picture


def _branch(photo: Image.Image, labels: Sequence[np.ndarray], whole: Node, parts: Sequence[Node]) -> Image.Image:
    """A whole's cut-out, joined by lines to those of its parts. A single part would only repeat it."""
    parts, step = parts if len(parts) > 1 else [], _PART_TILE + 4
    top = _CAPTION + _WHOLE_TILE + _BRANCH
    picture = Image.new(
        "RGB", (max(len(parts) * step, _WHOLE_TILE), top + (_PART_TILE + _CAPTION) * bool(parts)), "white"
    )
    draw, middle = ImageDraw.Draw(picture), picture.width // 2
    draw.text((middle, _CAPTION // 2), whole.name, fill="black", anchor="mm", font_size=14)
    picture.paste(_cut_out(photo, labels[1], whole, _WHOLE_TILE), (middle - _WHOLE_TILE // 2, _CAPTION))
    for place, part in enumerate(parts):
        x = middle + round((place - (len(parts) - 1) / 2) * step)
        draw.line((middle, top - _BRANCH, x, top), fill="grey")
        picture.paste(_cut_out(photo, labels[0], part, _PART_TILE), (x - _PART_TILE // 2, top))
        draw.text((x, top + _PART_TILE + _CAPTION // 2), part.name, fill="dimgrey", anchor="mm", font_size=11)
    return picture


def _cut_out(photo: Image.Image, labels: np.ndarray, node: Node, side: int) -> Image.Image:
    """The node's pixels on a square tile, in a frame of its colour."""
    tile, mask = Image.new("RGB", (side, side), "whitesmoke"), Image.fromarray(labels == node.id).convert("L")
    if box := mask.getbbox():
        width, height = box[2] - box[0], box[3] - box[1]
        width, height = (max(round(length * (side - 8) / max(width, height)), 1) for length in (width, height))
        pixels, mask = (each.crop(box).resize((width, height), Image.Resampling.BILINEAR) for each in (photo, mask))
        tile.paste(pixels, ((side - width) // 2, (side - height) // 2), mask)
    colour = tuple(round(255 * value) for value in PALETTE[node.id % len(PALETTE)])
    ImageDraw.Draw(tile).rectangle((0, 0, side - 1, side - 1), outline=colour, width=2)
    return tile


def _titled(panel: Image.Image, title: str, width: int = 90) -> Image.Image:
    picture = Image.new("RGB", (max(panel.width, width), panel.height + _CAPTION), "white")
    picture.paste(panel, (0, _CAPTION))
    ImageDraw.Draw(picture).text((0, 1), title, fill="black", font_size=14)
    return picture


def _wrapped(pictures: Sequence[Image.Image], width: int) -> list[list[Image.Image]]:
    rows: list[list[Image.Image]] = [[]]
    for picture in pictures:
        if sum(each.width + _GAP for each in [*rows[-1], picture]) > width:
            rows.append([])
        rows[-1].append(picture)
    return rows


def _stacked(rows: Sequence[Sequence[Image.Image]]) -> Image.Image:
    heights = [max(picture.height for picture in row) + _GAP for row in rows]
    width = max(sum(picture.width + _GAP for picture in row) for row in rows)
    sheet = Image.new("RGB", (width + _GAP, sum(heights) + _GAP), "white")
    for number, row in enumerate(rows):
        for place, picture in enumerate(row):
            left = _GAP + sum(each.width + _GAP for each in row[:place])
            sheet.paste(picture, (left, _GAP + sum(heights[:number])))
    return sheet
