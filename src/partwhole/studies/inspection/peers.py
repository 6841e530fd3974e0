"""Patch matching, to compare the inspector with: on the same backbone, and as anomalib has it."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.errors import InputError
from partwhole.models.inspector import Inspector

ANOMALIB_PYTHON = "PARTWHOLE_ANOMALIB_PYTHON"  # the variable that names an interpreter which has anomalib
_PATCHES, _WORST_PATCHES = 560, 5


@torch.no_grad()
def nearest_patch(model: Inspector, good: Sequence[str], tests: Sequence[str]) -> list[float]:
    """The mean cosine distance of an image's few strangest patches from all good ones, in the backbone's last layer."""

    def patches(path: str) -> Tensor:
        image = model.read_scene(path)[0][None].to(model.device)
        zoom = (_PATCHES / image.shape[2:].numel()) ** 0.5
        (features,) = model.encoder(image, (round(zoom * image.shape[2]), round(zoom * image.shape[3])), [-1])
        return functional.normalize(features.flatten(0, 2), dim=1)

    memory = torch.cat(list(map(patches, good))).split(2**14)

    def score(path: str) -> float:
        own = patches(path)
        cosines = torch.stack([(own @ each.T).amax(1) for each in memory]).amax(0)
        return float((1 - cosines).topk(min(_WORST_PATCHES, len(own))).values.mean())

    return list(map(score, tests))


def anomalib_scores(good: Sequence[str], tests: Sequence[str]) -> list[float]:
    """Its requirements clash with ours, so it runs in an environment of its own."""
    command = [os.environ[ANOMALIB_PYTHON], "-P", str(Path(__file__).with_name("run_anomalib.py"))]
    done = subprocess.run(command, input=json.dumps([good, tests]), capture_output=True, text=True, check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise InputError(
            f"anomalib failed ({cause}); install it for the interpreter in {ANOMALIB_PYTHON}, or unset that."
        )
    return json.loads(done.stdout.splitlines()[-1])
