"""Does a whole's vector command its parts? It is moved or replaced, and the top-down network is asked."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from partwhole import pictures
from partwhole.data import Scenes
from partwhole.data.glyphs import KINDS, PARTS, Placed, Vocabulary
from partwhole.models.glom import Glom
from partwhole.models.glom.columns import phases, turned, unit
from partwhole.studies.glom import subjects
from partwhole.studies.runner import Lab
from partwhole.studies.tables import Table

_SHOWN, _STEPS = 6, 4


@torch.no_grad()
def causes(lab: Lab) -> dict[str, Table]:
    """The model settles on the scene before the edit. The scene after it only says what the parts should become."""
    model, vocabulary, table = subjects.glyph_model(lab)[0], Vocabulary.random(), Table()
    size = model.config.image_shape[1]
    for edit in ("moved", "replaced"):
        before, after = (vocabulary.draw(scenes, size) for scenes in _edited(lab, vocabulary, size, edit == "moved"))
        count, frequencies = before.kinds.shape[1], model.network.frequencies[1]
        kept = subjects.island_vectors(model(subjects.floats(lab, before)).states[:, 1], before.wholes, count)
        source, origins = kept[:, 0], before.places[:, 0]
        if edit == "replaced":  # by a whole of the new kind, which settled alone in the middle
            alone = vocabulary.draw([[(kind, size // 2, size // 2)] for kind in after.kinds[:, 0].tolist()], size)
            source = subjects.island_vectors(model(subjects.floats(lab, alone)).states[:, 1], alone.wholes, 1)[:, 0]
            origins = alone.places[:, 0]
        changed = torch.cat(
            [turned(source, phases(after.places[:, 0] - origins, frequencies))[:, None], kept[:, 1:]], 1
        )

        rows = {"as it should be": list(after.parts.long() - 1)}
        for name, vectors in ((f"One whole {edit}", changed), (f"Control: not {edit}", kept)):
            cosines, nearest = _predicted_parts(lab, model, vectors, after)
            is_right, table[name] = (nearest == after.parts) & (cosines > model.config.threshold), {}
            for whose, pixels in (("its parts", after.wholes == 1), ("other parts", after.wholes > 1)):
                table[name][f"{whose}: cosine"] = float(cosines[pixels].mean())
                table[name][f"{whose}: right"] = float(is_right[pixels].float().mean())
            rows["control" if vectors is kept else "predicted"] = list((nearest - 1).where(is_right, -1))
        lab.keep(f"{edit}.png", pictures.island_sheet(subjects.floats(lab, before)[:_SHOWN], rows))
    return {"Top-down predictions after one whole's island is changed": table}


def _edited(lab: Lab, vocabulary: Vocabulary, size: int, moved: bool) -> tuple[list[list[Placed]], list[list[Placed]]]:
    """Scenes, and the same with their first whole two to four pixels away, or of another kind."""
    scenes, random = subjects.glyphs(lab), np.random.default_rng(lab.seed)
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


def _predicted_parts(lab: Lab, model: Glom, vectors: Tensor, scenes: Scenes) -> tuple[Tensor, Tensor]:
    """For each pixel, the top-down prediction's cosine with its true part's vector, and the id of the nearest part.

    `vectors` (batch, wholes, dim) are laid on the wholes' columns. The first whole's pixels are hidden and its vector
    is held, while all else settles and may be disturbed by it.
    """
    images, network = subjects.floats(lab, scenes), model.network
    settling, is_held = model(images), (scenes.wholes == 1).to(lab.device)
    columns, (scene, row, column) = network.columns(settling.mask), settling.mask.cpu().nonzero().T
    states = torch.zeros_like(settling.states)
    states[scene, 1, row, column] = vectors[scene, scenes.wholes[scene, row, column].long() - 1]
    held = states[:, 1][is_held]
    for _ in range(_STEPS):
        states = model.settle(images, steps=1, hidden=is_held, start=states).states
        states[:, 1][is_held] = held
    wholes = columns.own(states[:, 1][settling.mask], 1)
    guesses = columns.shared(unit(network.predict(network.downward[0], wholes)), 0)
    parts = subjects.island_vectors(settling.states[:, 0], scenes.parts, PARTS * vectors.shape[1])
    agreements = torch.zeros(*scenes.parts.shape, parts.shape[1])
    agreements[scene, row, column] = (parts[scene] @ guesses[..., None])[..., 0].cpu()
    with_own = functional.pad(agreements, (1, 0)).gather(3, scenes.parts.long()[..., None])[..., 0]
    return with_own, agreements.argmax(3) + 1
