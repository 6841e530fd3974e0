"""What each view shows of an image. A model gets the views whose abilities it has."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.transforms.motions import MOTIONS, motion_of, trained_ranges
from partwhole.errors import InputError
from partwhole.evaluation.familiarity import appraised, is_unfamiliar
from partwhole.explorer.editing import edited
from partwhole.explorer.messages import Input, Question
from partwhole.models.abilities import THRESHOLD, Classifies, Parses, Reconstructs, Routes, Settles, Transforms
from partwhole.models.base import Model
from partwhole.models.glom.columns import as_pixels

Answer = dict[str, Any]

_CLASSES, _WHOLES, _PARTS, _LIT_PARTS, _CAPSULES = 10, 4, 30, 8, 25  # the most that are shown
_SWEEP = 19


def changes(model: Model) -> dict[str, tuple[float, float]]:
    """How far the page's sliders go."""
    _, height, width = model.config.image_shape
    shifts = {"right": (-(width // 3), width // 3), "down": (-(height // 3), height // 3)}
    return {**shifts, "rotation": (-180, 180), "scale": (0.5, 1.5), "shear": (-0.8, 0.8)}


def describe(model: Model) -> Answer:
    shape = model.config.image_shape
    ranges = trained_ranges(min(shape[1:]))
    return {
        "model": model.name,
        "shape": shape,
        "light": model.preprocessing.ground == "light",
        "views": [name for name, (ability, _) in VIEWS.items() if isinstance(model, ability)],
        "changes": changes(model),
        "steps": model.config.steps if isinstance(model, Settles) else 0,
        "motions": {name: ranges[name] for name in MOTIONS[model.config.motion]}
        if isinstance(model, Transforms)
        else {},
    }


def summary(model: Model, image: Tensor) -> Answer:
    """The model's verdict, in whatever form it has one."""
    if isinstance(model, Classifies):
        return scores(model, image)
    if isinstance(model, Settles):
        return {"levels": [vars(level) for level in model.parse(image).levels]}
    return {"drawn": model(image[None])[0]}


def scores(model: Any, image: Tensor, question: Question | None = None) -> Answer:
    (values,), (error,) = appraised(model, image[None])
    order = values.argsort(descending=True)
    present = order[: min(max(int((values > THRESHOLD).sum()), 1), _WHOLES)]
    answer: Answer = {
        "scores": _classes(model, values, order[:_CLASSES].sort().values),
        "present": present.tolist(),
        "unfamiliar": bool(is_unfamiliar(model, image, values, error)),
    }
    if isinstance(model, Reconstructs):
        answer["wholes"] = model.decode(model(image[None]).capsules.expand(len(present), -1, -1), present)  # type: ignore[operator]
    return answer


def routing(model: Any, image: Tensor, question: Question) -> Answer:
    """The strongest classes, and the parts that do most for the one that wins."""
    names, presences, votes, couplings, wholes, values = model.routing(image)
    step = min(question.step or len(values), len(values)) - 1
    classes, winner = values[-1].argsort(descending=True)[:_CLASSES].sort().values, int(values[-1].argmax())
    parts = (presences * couplings[-1].amax(1)).argsort(descending=True, stable=True)[:_PARTS].sort().values
    agreement = functional.cosine_similarity(votes, wholes[step], dim=2)
    whole = question.whole if question.whole in classes.tolist() else winner
    support = (couplings[step, :, whole] * agreement[:, whole] * presences).relu()
    is_pointed_at = question.part in parts.tolist()
    part = question.part if is_pointed_at else int(parts[support[parts].argmax()])
    assert whole is not None and part is not None
    weights, lit = (
        (support.new_ones(1), parts[parts == part]) if is_pointed_at else support.topk(min(_LIT_PARTS, len(support)))
    )
    glow = (weights[:, None, None] * model.evidence(image, lit)).sum(0)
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


def pose(model: Any, image: Tensor, question: Question) -> Answer:
    (values,), capsules = model(image[None])
    whole = int(values.argmax()) if question.whole is None else min(question.whole, len(values) - 1)
    amounts, path = _swept(model, question.input.model_copy(update={question.sweep: 0}), question.sweep)
    offered = torch.cat([values.argsort(descending=True)[:_CLASSES].cpu(), torch.tensor([whole])]).unique()
    answer = {
        "classes": _classes(model, values, offered),
        "name": model.classes[whole],
        "sweep": question.sweep,
        "amounts": amounts,
        "path": path.capsules[:, whole],
        "lengths": path.scores[:, whole],
    }
    if isinstance(model, Reconstructs):
        offsets = image.new_tensor(question.offsets[: capsules.shape[2]])
        both = capsules.repeat(2, 1, 1)
        both[1, whole, : len(offsets)] += offsets
        answer["drawn"] = model.decode(both, torch.full((2,), whole, device=image.device))
    return answer


@functools.lru_cache(1)  # it stays the same while its own slider or a dimension's moves
def _swept(model: Model, given: Input, change: str) -> tuple[list[float], Any]:
    amounts = torch.linspace(*changes(model)[change], _SWEEP).tolist()
    images = torch.stack([edited(given.model_copy(update={change: each})) for each in amounts])
    return amounts, model(images.to(model.device))


def motion(model: Any, image: Tensor, question: Question) -> Answer:
    """A capsule's contribution is what it adds to the image's logits."""
    presences, poses = model.recognise(image[None])
    poses = model.move(poses, motion_of(model.config.motion, question.motion))
    shown = presences[0].argsort(descending=True)[:_CAPSULES].sort().values
    alone = torch.cat([functional.one_hot(shown, presences.shape[1]) * presences, presences * 0, presences])
    drawn = model.generate(alone, poses.expand(len(alone), -1, -1, -1))
    logits = drawn.logit(1e-6).mean(1)
    capsules = [{"id": k, "presence": float(presences[0, k])} for k in shown.tolist()]
    return {"drawn": drawn[-1], "capsules": capsules, "contributions": logits[:-2] - logits[-2]}


def islands(model: Any, image: Tensor, question: Question) -> Answer:
    hidden = torch.zeros_like(image[:1], dtype=torch.bool)
    if question.hidden:
        top, left, bottom, right = question.hidden
        hidden[:, top:bottom, left:right] = True
    settling = model.settle(image[None], steps=question.step, hidden=hidden)
    (found,), patch = model.read_out(image[None], settling), model.config.patch
    filled = model.fill(image[None], hidden, steps=question.step)[0] if hidden.any() else image
    answer = {"levels": [vars(level) for level in found.levels], "filled": filled, "warning": found.warning}
    if question.pixel and all(place < side for place, side in zip(question.pixel, image.shape[1:], strict=True)):
        states = settling.states[0]
        cosines = (states * states[:, question.pixel[0] // patch, question.pixel[1] // patch, None, None]).sum(3)
        answer["agreement"] = as_pixels(cosines, patch, image.shape[1:])
    return answer


def tree(model: Any, image: Tensor, question: Question) -> Answer:
    found = model.parse(image)
    nodes = [{**vars(node), "pose": None} for node in found.nodes]
    return {"nodes": nodes, "levels": [vars(level) for level in found.levels], "warning": found.warning}


VIEWS: dict[str, tuple[type, Callable[[Any, Tensor, Question], Answer]]] = {
    "scores": (Classifies, scores),
    "routing": (Routes, routing),
    "pose": (Routes, pose),
    "motion": (Transforms, motion),
    "islands": (Settles, islands),
    "tree": (Parses, tree),
}


@torch.no_grad()
def answer(view: str, model: Model, other: Model, question: Question) -> Answer:
    image = edited(question.input)
    if image.shape != model.shape_for(image.shape[1:]):
        raise InputError(f"The image is {tuple(image.shape)}, which this model does not take; choose another.")
    if view == "compare":
        theirs = other.shape_for(image.shape[1:])
        seen = image if theirs == image.shape else other.preprocessing.resized(image, theirs)
        sides = [
            {"image": each, **summary(side, each.to(side.device))} for side, each in ((model, image), (other, seen))
        ]
        return {"image": image, "sides": sides, "other": question.other}
    if view not in VIEWS or not isinstance(model, VIEWS[view][0]):
        raise InputError(f"The {model.name} model has no such view; reload the page.")
    return {"image": image, **VIEWS[view][1](model, image.to(model.device), question)}


def _classes(model: Model, values: Tensor, chosen: Tensor) -> list[Answer]:
    return [{"id": k, "name": model.classes[k], "score": float(values[k].nan_to_num())} for k in chosen.tolist()]
