"""Does a whole's vector cause its parts? An intervention: hide a box, clamp the whole level there, and settle.

The box covers the whole both before and after an edit, and its contents are masked out. So the input is the same for
the edit and for its controls, and only the clamped vector can tell the model which parts lie where.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from partwhole.data import Scenes
from partwhole.data.synthetic.glyphs import KINDS, PARTS, Placed, Vocabulary
from partwhole.data.synthetic.scene_sets import bounding_boxes
from partwhole.models.glom import Glom
from partwhole.models.glom.columns import rotary_phases, rotate
from partwhole.parsing.island_pictures import island_sheet
from partwhole.studies.glom import fixtures
from partwhole.studies.runner import Lab
from partwhole.studies.tables import Table

_PICTURE_IMAGES = 6


class _Outcome(NamedTuple):
    """What the part level holds after an intervention. Both are (batch, height, width)."""

    parts: Tensor  # the id of the true part whose vector each column agrees with, or 0 for none
    is_foreground: Tensor  # where the pixel decoder predicts foreground


@torch.no_grad()
def causes(lab: Lab) -> dict[str, Table]:
    """The clamped vector comes from scenes before the edit. The scenes after it serve only as the ground truth."""
    model, vocabulary, table = fixtures.glyph_model(lab)[0], Vocabulary.random(), Table()
    size, steps = model.config.image_shape[1], model.config.steps
    for edit in ("moved", "replaced"):
        before, after = (vocabulary.draw(scenes, size) for scenes in _edited(lab, vocabulary, size, edit == "moved"))
        original = _whole_vectors(lab, model, before)
        vectors, origins = original, before.places[:, 0]
        if edit == "replaced":  # by the vector of a whole of the new kind, seen alone at the centre
            alone = vocabulary.draw([[(kind, size // 2, size // 2)] for kind in after.kinds[:, 0].tolist()], size)
            vectors, origins = _whole_vectors(lab, model, alone), alone.places[:, 0]
        # In a rotary embedding, translating a whole rotates its vector.
        edited = rotate(vectors, rotary_phases(after.places[:, 0] - origins, model.network.frequencies[1]))

        images, box = fixtures.float_images(lab, before), bounding_boxes((before.wholes == 1) | (after.wholes == 1))
        part_states = model(fixtures.float_images(lab, after)).states[:, 0]
        true_parts = fixtures.island_vectors(part_states, after.parts, PARTS * after.kinds.shape[1])
        outcomes = {
            f"One whole {edit}": _intervene(model, images, box, edited, true_parts, steps),
            f"Control: not {edit}": _intervene(model, images, box, original, true_parts, steps),
            f"Control: {edit}, no settling": _intervene(model, images, box, edited, true_parts, steps=0),
        }
        table |= {name: _scores(outcome, after, box) for name, outcome in outcomes.items()}
        rows = {"ground truth": after.parts.long()} | {name: outcome.parts for name, outcome in outcomes.items()}
        sheet = island_sheet(images[:_PICTURE_IMAGES], {name: list(ids - 1) for name, ids in rows.items()})
        lab.keep(f"{edit}.png", sheet)
    return {"Parts in a hidden box, with one whole's vector clamped": table}


def _edited(lab: Lab, vocabulary: Vocabulary, size: int, moved: bool) -> tuple[list[list[Placed]], list[list[Placed]]]:
    """Scenes, and the same with their first whole two to four pixels away, or of another kind."""
    scenes, random = fixtures.glyphs(lab), np.random.default_rng(lab.seed)
    before, after = [], []
    for scene in torch.cat([scenes.kinds[..., None], scenes.places.long()], 2).tolist():
        (kind, row, column), *others = scene = [tuple(whole) for whole in scene]
        for _ in range(50):
            down, across = random.integers(2, 5, 2) * random.choice([-1, 1], 2) * moved
            new = (kind if moved else int(kind + random.integers(1, KINDS)) % KINDS, row + down, column + across)
            if vocabulary.fits(new, others, size):
                before.append(scene)
                after.append([new, *others])
                break
    return before, after


def _whole_vectors(lab: Lab, model: Glom, scenes: Scenes) -> Tensor:
    """The settled vector of each scene's first whole, (batch, dim)."""
    return fixtures.island_vectors(model(fixtures.float_images(lab, scenes)).states[:, 1], scenes.wholes, 1)[:, 0]


def _intervene(model: Glom, images: Tensor, box: Tensor, vectors: Tensor, true_parts: Tensor, steps: int) -> _Outcome:
    """Hide `box`, and take `steps` updates with every whole-level column in it clamped to `vectors` (batch, dim).

    `true_parts` (batch, parts, dim) names the resulting part vectors. The model never sees it.
    """
    box = box.to(images.device)
    settling = model.settle(images, steps=1, hidden=box)  # the initial, bottom-up states
    for _ in range(steps):
        settling.states[:, 1] = vectors[:, None, None].where(box[..., None], settling.states[:, 1])
        settling = model.settle(images, steps=1, hidden=box, start=settling.states)
    cosines, nearest = torch.einsum("byxd,bpd->byxp", settling.states[:, 0], true_parts).max(3)
    is_foreground = model.decode_pixels(settling)[:, 0] > 0.5
    return _Outcome((nearest + 1).where(cosines > model.config.threshold, 0).cpu(), is_foreground.cpu())


def _scores(outcome: _Outcome, truth: Scenes, box: Tensor) -> dict[str, float]:
    """Per-pixel scores. Other wholes' pixels inside the box are left out, since nothing reveals them."""
    is_own, is_background = truth.wholes == 1, box & (truth.wholes == 0)
    is_right = outcome.parts == truth.parts
    return {
        "its parts: right": float(is_right[is_own].float().mean()),
        "background: right": float(is_right[is_background].float().mean()),
        "other parts: right": float(is_right[~box & (truth.wholes > 1)].float().mean()),
        "decoded pixels: recall": float(outcome.is_foreground[is_own].float().mean()),
        "decoded pixels: IoU": float(
            outcome.is_foreground[is_own].sum() / (is_own | outcome.is_foreground & is_background).sum()
        ),
    }
