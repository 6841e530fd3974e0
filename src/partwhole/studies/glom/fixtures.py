"""The models and scenes that the experiments share."""

from typing import Any

import torch
from torch import Tensor

from partwhole.data import Scenes, Split, make_figure_scenes, make_glyph_scenes
from partwhole.data.synthetic.scene_sets import with_masks
from partwhole.models.glom import Glom
from partwhole.storage.run_folder import load
from partwhole.studies.runner import Lab
from partwhole.tasks.parse.metrics import island_report

TRAINING_SCENES, TEST_SCENES = 32_000, 300
_TRAINING_SEED, _TEST_SEED = 1000, 2000


def training_glyphs(lab: Lab, count: int = TRAINING_SCENES) -> Tensor:
    return make_glyph_scenes(lab.scaled(count, 32), wholes=2, seed=_TRAINING_SEED + lab.seed).images


def glyph_model(lab: Lab, scenes: int = TRAINING_SCENES, **fields: Any) -> tuple[Glom, float]:
    """A model trained for one epoch on scenes of two wholes, and its training time in seconds."""
    options = {"model": "glom", "epochs": 1, "validation": 0, "model_options": fields}
    model, last = lab.trained(f"glyphs-{scenes}", lambda: training_glyphs(lab, scenes), **options)
    assert isinstance(model, Glom)
    return model, last["seconds"]


def figure_model(lab: Lab) -> Glom:
    """The shipped weights, since training them would take longer than the rest of the study."""
    model = load("glom-figures", device=lab.device)
    assert isinstance(model, Glom)
    return model


def glyphs(lab: Lab, count: int = TEST_SCENES, **options: Any) -> Scenes:
    return make_glyph_scenes(lab.scaled(count), seed=_TEST_SEED + lab.seed, **options)


def figures(lab: Lab, count: int = TEST_SCENES, **options: Any) -> Scenes:
    return make_figure_scenes(lab.scaled(count), seed=_TEST_SEED + lab.seed, **options)


def float_images(lab: Lab, scenes: Scenes) -> Tensor:
    return scenes.images.to(lab.device) / 255


def rand_indices(model: Glom, scenes: Scenes | Split, steps: int | None = None) -> dict[str, float]:
    report = island_report(model, with_masks(scenes) if isinstance(scenes, Scenes) else scenes, steps)
    return {f"ARI of {level}": value for level, value in report["ari"].items()}


def island_vectors(states: Tensor, ids: Tensor, count: int) -> Tensor:
    """The mean direction (batch, count, dim) of states (batch, rows, columns, dim) under each id from 1."""
    members = (ids.to(states.device)[..., None] == torch.arange(1, count + 1, device=states.device)).to(states)
    return torch.nn.functional.normalize(torch.einsum("brcw,brcd->bwd", members, states), dim=2)
