"""Experiments that anyone can rerun."""

from partwhole.studies import (
    affine,
    decoders,
    few_shot,
    glom,
    inspection,
    locate,
    natural,
    overlap,
    pose,
    robustness,
    routing,
    scrambled,
    tree,
    viewpoint,
)
from partwhole.studies.runner import Study, run_study

_MODULES = (
    routing,
    overlap,
    affine,
    viewpoint,
    scrambled,
    robustness,
    few_shot,
    pose,
    decoders,
    tree,
    natural,
    glom,
    locate,
    inspection,
)
STUDIES: dict[str, Study] = {module.STUDY.name: module.STUDY for module in _MODULES}

__all__ = ["STUDIES", "run_study"]
