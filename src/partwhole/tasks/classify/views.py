"""The explorer's views of a classifier: its scores, its routing and its poses."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.models.abilities import THRESHOLD, Reconstructs
from partwhole.models.base import Model
from partwhole.tasks.classify.ood import is_unfamiliar, scores_and_errors
from partwhole.tasks.common.editing import edited, slider_ranges
from partwhole.tasks.common.messages import Input, ViewRequest, ViewResponse

_CLASSES, _WHOLES, _PARTS, _LIT_PARTS = 10, 4, 30, 8  # the most that are shown
_SWEEP = 19  # images in a sweep of one slider


def scores(model: Any, image: Tensor, request: ViewRequest | None = None) -> ViewResponse:
    (values,), (error,) = scores_and_errors(model, image[None])
    order = values.argsort(descending=True)
    present = order[: min(max(int((values > THRESHOLD).sum()), 1), _WHOLES)]
    answer: ViewResponse = {
        "scores": _classes(model, values, order[:_CLASSES].sort().values),
        "present": present.tolist(),
        "unfamiliar": bool(is_unfamiliar(model, image, values, error)),
    }
    if isinstance(model, Reconstructs):
        answer["wholes"] = model.decode(model(image[None]).capsules.expand(len(present), -1, -1), present)  # type: ignore[operator]
    return answer


def routing(model: Any, image: Tensor, request: ViewRequest) -> ViewResponse:
    """The strongest classes, and the parts that do most for the one that wins."""
    names, presences, votes, couplings, wholes, values = model.routing(image)
    step = min(request.step or len(values), len(values)) - 1
    classes, winner = values[-1].argsort(descending=True)[:_CLASSES].sort().values, int(values[-1].argmax())
    parts = (presences * couplings[-1].amax(1)).argsort(descending=True, stable=True)[:_PARTS].sort().values
    agreement = functional.cosine_similarity(votes, wholes[step], dim=2)
    whole = request.whole if request.whole in classes.tolist() else winner
    support = (couplings[step, :, whole] * agreement[:, whole] * presences).relu()
    is_pointed_at = request.part in parts.tolist()
    part = request.part if is_pointed_at else int(parts[support[parts].argmax()])
    assert whole is not None and part is not None
    weights, lit = (
        (support.new_ones(1), parts[parts == part]) if is_pointed_at else support.topk(min(_LIT_PARTS, len(support)))
    )
    glow = (weights[:, None, None] * model.saliency(image, lit)).sum(0)
    return {
        "iterations": len(values),
        "step": step + 1,
        "classes": _classes(model, values[step], classes),
        "parts": [{"id": k, "name": names[k], "presence": float(presences[k])} for k in parts.tolist()],
        "couplings": couplings[step][parts][:, classes],
        "even": 1 / values.shape[1],
        "strongest": float(couplings[:, parts][:, :, classes].max()),
        "whole": whole,
        "part": part,
        "litByPart": is_pointed_at,
        "glow": glow / glow.max().clamp_min(1e-12),
        "votes": votes[part, classes],
        "poses": wholes[step, classes],
        "agreement": agreement[part, classes],
    }


def pose(model: Any, image: Tensor, request: ViewRequest) -> ViewResponse:
    (values,), capsules = model(image[None])
    whole = int(values.argmax()) if request.whole is None else min(request.whole, len(values) - 1)
    amounts, path = _swept(model, request.input.model_copy(update={request.sweep: 0}), request.sweep)
    offered = torch.cat([values.argsort(descending=True)[:_CLASSES].cpu(), torch.tensor([whole])]).unique()
    answer = {
        "classes": _classes(model, values, offered),
        "name": model.classes[whole],
        "sweep": request.sweep,
        "amounts": amounts,
        "path": path.capsules[:, whole],
        "lengths": path.scores[:, whole],
    }
    if isinstance(model, Reconstructs):
        offsets = image.new_tensor(request.offsets[: capsules.shape[2]])
        both = capsules.repeat(2, 1, 1)
        both[1, whole, : len(offsets)] += offsets
        answer["drawn"] = model.decode(both, torch.full((2,), whole, device=image.device))
    return answer


@functools.lru_cache(1)  # moving the swept slider, or that of a pose dimension, leaves the sweep unchanged
def _swept(model: Model, given: Input, change: str) -> tuple[list[float], Any]:
    amounts = torch.linspace(*slider_ranges(model)[change], _SWEEP).tolist()
    images = torch.stack([edited(given.model_copy(update={change: each})) for each in amounts])
    return amounts, model(images.to(model.device))


def _classes(model: Model, values: Tensor, chosen: Tensor) -> list[ViewResponse]:
    return [{"id": k, "name": model.classes[k], "score": float(values[k].nan_to_num())} for k in chosen.tolist()]
