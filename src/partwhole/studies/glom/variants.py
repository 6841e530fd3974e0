"""Ablations: models that each differ in one setting, trained on the same scenes."""

from typing import Any

import torch

from partwhole.data.synthetic.scene_sets import with_hidden_part, with_masks
from partwhole.parsing.island_pictures import island_sheet
from partwhole.studies.glom import fixtures
from partwhole.studies.runner import Lab
from partwhole.studies.tables import Table
from partwhole.tasks.parse.metrics import island_report

_SCENES, _PICTURE_IMAGES = 8_000, 6
_PAPER = {"grouping_weight": 0}  # leaves only the losses that Hinton proposes


def collapse(lab: Lab) -> dict[str, Table]:
    variants: dict[str, dict[str, Any]] = {
        "Attention over the whole image": _PAPER | {"part_radius": 23, "whole_radius": 23, "neighbours": 2500},
        "Local attention": _PAPER,
        "and a contrast term": _PAPER | {"contrast_weight": 1},
        "and a variance term": _PAPER | {"variance_weight": 1},
        "and consensus weight 1": _PAPER | {"consensus_weight": 1},
        "Grouping, with consensus weight 1": {"consensus_weight": 1},
        "Grouping: the default": {},
    }
    return {"Against collapse": _compare(lab, "collapse", variants)}


def ablation(lab: Lab) -> dict[str, Table]:
    variants: dict[str, dict[str, Any]] = {
        "Everything": {},
        "No top-down": {"top_down": 0},
        "No bottom-up after the first step": {"bottom_up": 0},
        "No persistence": {"persistence": 0},
        "No lateral attention": {"lateral": 0},
        "No location": {"location": False},
        "No consensus loss": {"consensus_weight": 0},
        "Only the paper's losses": _PAPER,
    }
    return {"Ablation": _compare(lab, "ablation", variants)}


def _compare(lab: Lab, name: str, variants: dict[str, dict[str, Any]]) -> Table:
    scenes, to_fill = fixtures.glyphs(lab), with_hidden_part(fixtures.glyphs(lab, wholes=2))
    images, table, rows = fixtures.float_images(lab, scenes), {}, {}
    for title, fields in variants.items():
        model = fixtures.glyph_model(lab, _SCENES, **fields)[0]
        report = island_report(model, with_masks(scenes))
        with torch.no_grad():
            states, mask, *_ = model(images[:32])
            mean = model.network.columns(mask).to_local(states[:, 1][mask], 1).mean(0)
        table[title] = {
            **{f"ARI of {level}": value for level, value in report["ari"].items()},
            "cosine within a whole": report["cosine"]["wholes"],
            "of any two, in their own frames": float(mean @ mean),
            "exact fills": island_report(model, to_fill)["fill_exact"],
        }
        rows[title] = [model.parse(image).levels[1].labels for image in images[:_PICTURE_IMAGES]]
    lab.keep(f"wholes-of-{name}.png", island_sheet(images[:_PICTURE_IMAGES], rows))
    return table
