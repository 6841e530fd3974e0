"""Does the state settle, how soon, and how is an ambiguous part resolved?"""

import statistics
import time

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.synthetic.glyphs import PARTS, Vocabulary
from partwhole.drawing.charts import by_step
from partwhole.models.glom import Glom
from partwhole.studies.glom import baselines, fixtures
from partwhole.studies.runner import Lab
from partwhole.studies.tables import Table

_STEPS = (1, 2, 3, 4, 8, 16, 32)
_TOLERANCES = (0.0, 0.01, 0.05, 0.2)


@torch.no_grad()
def convergence(lab: Lab) -> dict[str, Table]:
    model, scenes = fixtures.glyph_model(lab)[0], fixtures.glyphs(lab, 100)
    images = fixtures.float_images(lab, scenes)
    settlings = [model.settle(image[None], steps=_STEPS[-1], history=True) for image in images]
    paths = torch.cat([each.history[:, 0][:, :, each.mask[0]] for each in settlings if each.history is not None], 2)
    moves, changes = paths.diff(dim=0), torch.cat([each.changes for each in settlings], 1).mean(1)
    # A cosine of -1 between successive updates means oscillation. Large updates dominate it; small ones are rounding.
    step_cosines = functional.cosine_similarity(moves[1:].flatten(1), moves[:-1].flatten(1), eps=1e-12)
    by_step = {
        f"Step {step}": {
            **fixtures.rand_indices(model, scenes, step),
            "change": float(changes[step - 1]),
            **({"cosine with the move before": float(step_cosines[step - 3])} if step >= 3 else {}),
        }
        for step in _STEPS
    }
    stopping = {f"Tolerance {each:g}": _early_stopping(model, images, scenes.wholes, each) for each in _TOLERANCES}
    return {
        "Settling": by_step,
        f"Stopping early, within {model.config.steps} steps": stopping,
        "Cosines of an ambiguous part's whole vector with its three possible wholes": _ambiguity(lab, model),
    }


def _early_stopping(model: Glom, images: Tensor, truths: Tensor, tolerance: float) -> dict[str, float]:
    start = time.perf_counter()
    settlings = [model.settle(image[None], tolerance=tolerance) for image in images]
    seconds = time.perf_counter() - start
    labels = [
        model.read_out(image[None], each)[0].levels[1].labels for image, each in zip(images, settlings, strict=True)
    ]
    return {
        "ARI of wholes": baselines.mean_rand_index(labels, truths),
        "steps": statistics.fmean(len(each.changes) for each in settlings),
        "ms an image": 1000 * seconds / len(images),
    }


def _ambiguity(lab: Lab, model: Glom) -> Table:
    """One glyph stays in the middle, alone or with each whole that it occurs in drawn around it."""
    vocabulary, size = Vocabulary.random(), model.config.image_shape[1]
    shapes = vocabulary.pixels - vocabulary.pixels[:, :, :1]
    uses = np.argwhere((shapes == shapes[0, 0]).all((2, 3))).tolist()
    centres = [size // 2 - vocabulary.pixels[kind, part, 0] for kind, part in uses]
    scenes = vocabulary.draw([[(kind, y, x)] for (kind, _), (y, x) in zip(uses, centres, strict=True)], size)
    glyph = (scenes.parts[0] == uses[0][1] + 1).to(lab.device)
    images = torch.cat([glyph[None, None].float(), fixtures.float_images(lab, scenes)])
    history = model.settle(images, history=True).history
    assert history is not None
    # Each whole's vector comes from its other two parts, so that the glyph is never compared with itself.
    rest = model(images[1:] * ~glyph).states[:, 1]
    hypotheses = fixtures.island_vectors(rest, scenes.wholes * ~glyph.cpu(), 1)[:, 0]
    cosines = (functional.normalize(history[:, :, 1][:, :, glyph].mean(2), dim=2) @ hypotheses.T).cpu()

    names = [f"whole {letter}" for letter in "ABC"[:PARTS]]
    titles = ["Alone", *(f"Within {name}" for name in names)]
    lines = {title: dict(zip(names, cosines[:, k].T.tolist(), strict=True)) for k, title in enumerate(titles)}
    lab.keep("ambiguity.png", by_step(lines, "Cosine"))
    return {
        f"{title}, step {step}": {name: values[step - 1] for name, values in panel.items()}
        for title, panel in lines.items()
        for step in (1, len(cosines))
    }
