"""The explorer's views of a classifier: its scores, its routing and its poses."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.models.abilities import THRESHOLD, Reconstructs, Routing
from partwhole.models.base import Model
from partwhole.tasks.classify.ood import is_unfamiliar, scores_and_errors
from partwhole.tasks.common.editing import EditedImage, preview, slider_ranges
from partwhole.tasks.common.messages import ViewOptions, ViewResponse

_CLASSES, _WHOLES, _PARTS, _LIT_PARTS = 10, 4, 30, 8  # the most that are shown
_SWEEP = 19  # images in a sweep of one slider


def scores(model: Any, edited: EditedImage, options: ViewOptions | None = None) -> ViewResponse:
    image = edited.pixels.to(model.device)
    (values,), (error,) = scores_and_errors(model, image[None])
    order = values.argsort(descending=True)
    present = order[: min(max(int((values > THRESHOLD).sum()), 1), _WHOLES)]
    answer: ViewResponse = {
        "scores": _classes(model, values, _listed(values)),
        "present": present.tolist(),
        "unfamiliar": bool(is_unfamiliar(model, image, values, error)),
    }
    if isinstance(model, Reconstructs):
        answer["wholes"] = model.decode(model(image[None]).capsules.expand(len(present), -1, -1), present)  # type: ignore[operator]
    return answer


def routing(model: Any, edited: EditedImage, options: ViewOptions) -> ViewResponse:
    """The strongest classes and parts, and any chosen ones, so that a choice outlasts a change of the image."""
    names, presences, votes, couplings, wholes, values = _routed(model, edited)
    step, winner = min(options.step or len(values), len(values)) - 1, int(values[-1].argmax())
    whole = winner if options.whole is None else min(options.whole, values.shape[1] - 1)
    classes = _listed(values[-1], whole)
    parts = (presences * couplings[-1].amax(1)).argsort(descending=True, stable=True)[:_PARTS]

    def support(step: int, whole: int) -> Tensor:
        agreement = functional.cosine_similarity(votes[:, whole], wholes[step, whole], dim=1)
        return (couplings[step, :, whole] * agreement * presences).relu()

    # The default part depends on neither the iteration nor the chosen whole, so its votes can be followed.
    part = (
        int(parts[support(-1, winner)[parts].argmax()]) if options.part is None else min(options.part, len(names) - 1)
    )
    parts = torch.cat([parts, parts.new_tensor([part])]).unique()
    if options.show_part:
        (weights, lit), presence = (presences.new_ones(1), parts.new_tensor([part])), presences[part]
    else:
        (weights, lit), presence = support(step, whole).topk(min(_LIT_PARTS, len(names))), values[step, whole]
    glow = (weights[:, None, None] * model.saliency(edited.pixels.to(model.device), lit)).sum(0)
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
        "litByPart": options.show_part,
        "presence": float(presence.nan_to_num()),
        "glow": preview(glow[None] / glow.max().clamp_min(1e-12))[0],
        "votes": votes[part, classes],
        "poses": wholes[step, classes],
        "agreement": functional.cosine_similarity(votes[part, classes], wholes[step, classes], dim=1),
    }


@functools.lru_cache(1)
def _routed(model: Any, edited: EditedImage) -> Routing:
    return model.routing(edited.pixels.to(model.device))


def pose(model: Any, edited: EditedImage, options: ViewOptions) -> ViewResponse:
    image = edited.pixels.to(model.device)
    (values,), capsules = model(image[None])
    whole = int(values.argmax()) if options.whole is None else min(options.whole, len(values) - 1)
    amounts, path = _swept(model, edited.with_edit(options.sweep, 0), options.sweep)
    answer = {
        "classes": _classes(model, values, _listed(values, whole)),
        "name": model.classes[whole],
        "sweep": options.sweep,
        "amounts": amounts,
        "path": path.capsules[:, whole],
        "lengths": path.scores[:, whole],
    }
    if isinstance(model, Reconstructs):
        offsets = image.new_tensor(options.offsets[: capsules.shape[2]])
        both = capsules.repeat(2, 1, 1)
        both[1, whole, : len(offsets)] += offsets
        answer["drawn"] = model.decode(both, torch.full((2,), whole, device=image.device))
    return answer


@functools.lru_cache(1)  # moving the swept slider, or that of a pose dimension, leaves the sweep unchanged
def _swept(model: Model, edited: EditedImage, change: str) -> tuple[list[float], Any]:
    amounts = torch.linspace(*slider_ranges(edited.source.shape[1:])[change], _SWEEP).tolist()
    return amounts, model(edited.swept(change, amounts).to(model.device))


def _listed(values: Tensor, chosen: int | None = None) -> Tensor:
    """The classes with the highest scores, and the chosen one, in the model's order."""
    strongest = values.argsort(descending=True)[:_CLASSES]
    return torch.cat([strongest, strongest.new_tensor([] if chosen is None else [chosen])]).unique()


def _classes(model: Model, values: Tensor, chosen: Tensor) -> list[ViewResponse]:
    return [{"id": k, "name": model.classes[k], "score": float(values[k].nan_to_num())} for k in chosen.tolist()]
