"""Judging a classifier."""

from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import even_sample
from partwhole.data.readers.labels import named, names_of
from partwhole.evaluation import metrics
from partwhole.evaluation.batches import batches
from partwhole.evaluation.familiarity import FAMILIAR_SAMPLE
from partwhole.evaluation.splits import Chosen
from partwhole.models.abilities import Inspects, Reconstructs, decisions
from partwhole.models.base import Model
from partwhole.runtime.display import Display
from partwhole.runtime.team import Team

NAME = "classes"
_MISTAKES = 24
_INSPECTED = 200
_LEAST_LIFE = 0.01  # a presence's standard deviation


@torch.no_grad()
def score(model: Model, split: Split, advance: Callable[[int], object] = int) -> tuple[Tensor, float]:
    """The scores (count, classes), and the mean loss."""
    scores, loss = [], 0.0
    with model.evaluating():
        for images, labels in batches(model, split):
            terms, found = model.examine(images, labels, 1.0)
            assert found is not None
            loss += len(labels) * float(sum(terms.values()))
            scores.append(found.float().cpu())
            advance(len(labels))
    return torch.cat(scores), loss / len(split)


def measure(model: Model, split: Split, team: Team) -> tuple[dict[str, float], str | None]:
    own = split.take(team.share(torch.arange(len(split))))
    shares = [share for share in team.gathered(len(own) and score(model, own)) if share]
    scores, loss = torch.cat([each for each, _ in shares]), sum(len(each) * mean for each, mean in shares) / len(split)
    return {"loss": loss, **metrics.accuracies(scores, split.labels)}, None


def baseline_accuracy(split: Split) -> float:
    """Of always giving the commonest label, or the commonest set of labels."""
    return int(split.labels.unique(dim=0, return_counts=True)[1].max()) / len(split)


def closing_passes(train: Split, validation: Split | None) -> int:
    return len(validation or ()) + min(len(validation or train), FAMILIAR_SAMPLE)


def assess(
    model: Model, chosen: Chosen, steps: int | None, display: Display
) -> tuple[dict[str, Any], Callable[[], dict[str, bytes]]]:
    split = chosen.split
    with display.counting("Scoring", len(split)) as advance:
        scores, loss = score(model, split, advance)
    report, decided = metrics.report(scores, split.labels, model.classes), decisions(scores, model.multi_label)
    if absent := [name for name, row in report["per_class"].items() if not row["images"]]:
        display.warn(f"The scores leave out {len(absent):,} classes that have no image here, such as {absent[0]!r}.")
    worst = metrics.mistakes(scores, split.labels)[:_MISTAKES]
    mistakes = [
        {
            "image": split.names[index] if split.names else index,
            "true": names_of(split.labels[index], model.classes),
            "predicted": names_of(decided[index], model.classes),
        }
        for index in worst.tolist()
    ]
    report |= {"loss": loss, "mistakes": mistakes}
    if isinstance(model, Inspects):
        report |= _vitals(model, split.batch(even_sample(split, _INSPECTED))[0].to(model.device, model.dtype))
    return report, lambda: _error_pictures(split.take(worst), scores[worst], report["confusion"], model.classes)


def illustrate(model: Model, split: Split, examples: Tensor) -> dict[str, bytes]:
    from partwhole import pictures

    if not isinstance(model, Reconstructs):
        return {}
    images, labels = split.batch(examples)
    output = model(images := images.to(model.device, model.dtype))
    decided = decisions(output.scores, model.multi_label)
    names = [[named(label, model.classes) for label in row] for row in (labels, decided)]

    # The paper's figure 4: each dimension of one capsule in turn, moved from -0.25 to 0.25.
    capsules, chosen = output.capsules[0], output.scores[0].argmax()
    offsets = torch.linspace(-0.25, 0.25, 11, device=images.device)
    moves = torch.eye(capsules.shape[1], device=images.device)[:32, None] * offsets[:, None]
    moved = capsules + moves.flatten(0, 1).unsqueeze(1).to(capsules.dtype)
    sheet = model.decode(moved, chosen.expand(len(moved))).unflatten(0, moves.shape[:2])
    return {
        "reconstructions.png": pictures.reconstructions(images, model.decode(output.capsules, decided), *names),
        "perturbations.png": pictures.perturbations(sheet, offsets.tolist(), model.classes[int(chosen)]),
    }


@torch.no_grad()
def _vitals(model: Inspects, images: Tensor) -> dict[str, Any]:
    """A capsule is alive if its presence varies over the images."""
    found = [model.inspect(few) for few in images.split(16)]
    layers = (torch.cat(layer).float() for layer in zip(*(each.presences for each in found), strict=True))
    used = [each.iterations for each in found if each.iterations is not None]
    return {
        "alive": [float((layer.std(0, correction=0) > _LEAST_LIFE).float().mean()) for layer in layers],
        "iterations": float(torch.cat(used).float().mean()) if used else None,
    }


def _error_pictures(
    worst: Split, scores: Tensor, confusion: list[list[int]] | None, classes: Sequence[str]
) -> dict[str, bytes]:
    from partwhole import pictures

    images, labels = worst.batch(slice(None))
    captions = [
        f"is {named(label, classes)}\nsaid {named(said, classes)} ({float(row.max()):.2f})"
        for label, said, row in zip(labels, decisions(scores, worst.is_multi_label), scores, strict=True)
    ]
    if worst.names:
        captions = [f"{PurePath(name).name}\n{caption}" for name, caption in zip(worst.names, captions, strict=True)]
    drawn = {"mistakes.png": pictures.mistakes(images, captions)}
    if confusion:
        drawn["confusion.png"] = pictures.confusion(confusion, classes)
    return drawn
