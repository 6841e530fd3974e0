"""Pictures of parses."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import even_sample
from partwhole.models.abilities import Reconstructs, Settles
from partwhole.models.base import Model
from partwhole.parsing import ParseTree

TREE, ANIMATION = PICTURE_NAMES = ("parse.png", "settling.gif")
_MAX_FRAMES = 50
_SHEET_IMAGES = 8


@torch.no_grad()
def parse_pictures(model: Model, image: Tensor, tree: ParseTree, steps: int | None = None) -> dict[str, bytes]:
    from partwhole.parsing.island_pictures import settling  # Matplotlib is slow to import
    from partwhole.parsing.tree_picture import parse_tree

    drawn = {TREE: parse_tree(image, tree, _decoded_wholes(model, image, tree))}
    if isinstance(model, Settles):
        shown = _shown_steps(model.config.steps if steps is None else steps)
        drawn[ANIMATION] = settling(image, tree, _states_after(model, image, shown), shown)
    return drawn


def _decoded_wholes(model: Model, image: Tensor, tree: ParseTree) -> list[Tensor]:
    """Where an image may hold several classes, each whole as its own capsule decodes it."""
    if not (model.multi_label and isinstance(model, Reconstructs)):
        return []
    labels = torch.tensor([model.classes.index(whole.name) for whole in tree.roots], device=image.device)
    return list(model.decode(model(image[None]).capsules.expand(len(labels), -1, -1), labels))


def _shown_steps(steps: int) -> list[int]:
    """Every step or, of many, a geometric series from the first to the last, as the early ones change most."""
    if steps <= _MAX_FRAMES:
        return list(range(1, steps + 1))
    return sorted({round(step) for step in np.geomspace(1, steps, _MAX_FRAMES).tolist()})


def _states_after(model: Settles, image: Tensor, steps: list[int]) -> Iterator[Tensor]:
    """One at a time, since a 128×128 image's states take 8 MB or more for each step."""
    states = None
    for done, step in itertools.pairwise([0, *steps]):
        states = model.settle(image[None], steps=step - done, start=states).states
        yield states[0]


@torch.no_grad()
def island_pictures(model: Model, split: Split, steps: int | None) -> dict[str, bytes]:
    from partwhole.parsing.island_pictures import island_sheet

    assert isinstance(model, Settles)
    images = split.batch(even_sample(split, _SHEET_IMAGES))[0].to(model.device, model.dtype)
    trees = model.read_out(images, model.settle(images, steps=steps))
    rows = {level.name: [tree.levels[k].labels for tree in trees] for k, level in enumerate(trees[0].levels)}
    return {"islands.png": island_sheet(images, rows)}
