"""Running a model over a prepared split."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import even_sample
from partwhole.data.rows import spool
from partwhole.models.abilities import Appraises, Classifies, Inspects, Settles, Transforms
from partwhole.models.base import Familiar, Model
from partwhole.parsing import ParseTree
from partwhole.training.metrics import accuracies
from partwhole.training.motion_report import motion_report
from partwhole.training.randomness import seeded
from partwhole.training.team import Team
from partwhole.transfer import sent

FAMILIAR_SAMPLE, _ENOUGH_HELD_OUT = 512, 100
SETTLED_SAMPLE, _PARSED_SAMPLE = 128, 16
_LEAST_LIFE = 0.01  # a presence's standard deviation


def batch_size(model: Model) -> int:
    """For inference: 128, or fewer where images are large."""
    return max(1, min(128, 2**19 // math.prod(model.config.image_shape[1:])))


def batches(model: Model, split: Split) -> Iterator[tuple[Tensor, Tensor]]:
    for first in range(0, len(split), size := batch_size(model)):
        images, labels = split.batch(slice(first, first + size))
        yield sent(images, model.device), sent(labels, model.device)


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
    """What training records of each epoch, and any reason to doubt the model."""
    if isinstance(model, Settles):
        return _measure_islands(model, split)
    if isinstance(model, Transforms):
        report = motion_report(model, split, most=FAMILIAR_SAMPLE)
        return {key: report[key] for key in ("loss", "error", "copy_error", "slope")}, None
    own = split.take(team.share(torch.arange(len(split))))
    shares = [share for share in team.gathered(len(own) and score(model, own)) if share]
    scores, loss = torch.cat([each for each, _ in shares]), sum(len(each) * mean for each, mean in shares) / len(split)
    return {"loss": loss, **accuracies(scores, split.labels)}, None


@torch.no_grad()
def _measure_islands(model: Model, split: Split) -> tuple[dict[str, float], str | None]:
    """The loss is drawn in the same way each time. No mask is read."""
    assert isinstance(model, Settles)
    images = split.batch(even_sample(split, SETTLED_SAMPLE))[0].to(model.device)
    with seeded(0):
        loss = statistics.fmean(float(sum(model.loss(few).values())) for few in images.split(_PARSED_SAMPLE))
    trees = model.read_out(images[:_PARSED_SAMPLE], model.settle(images[:_PARSED_SAMPLE]))
    counts = {f"{name} islands".replace(" ", "_"): count for name, count in islands_per_image(trees).items()}
    return {"loss": loss, **counts}, usual_warning(trees)


def islands_per_image(trees: Sequence[ParseTree]) -> dict[str, float]:
    counts = Counter(node.level for tree in trees for node in tree.nodes)
    return {level.name: counts[number] / len(trees) for number, level in enumerate(trees[0].levels)}


def usual_warning(trees: Sequence[ParseTree]) -> str | None:
    """The commonest, if most of the trees have one."""
    warnings = [tree.warning for tree in trees if tree.warning]
    return statistics.mode(warnings) if 2 * len(warnings) > len(trees) else None


def encoded(model: Model, split: Split, advance: Callable[[int], object] = int) -> Split:
    """The split as the model's learner takes it, so that the frozen part sees each image once."""

    def chunks() -> Iterator[Tensor]:
        for images, _ in batches(model, split):
            yield model.encode(images).half().cpu()
            advance(len(images))

    return Split(spool(chunks()), split.labels, split.names)


def appraised(model: Classifies, images: Tensor) -> tuple[Tensor, Sequence[float | None]]:
    """The scores, and each image's reconstruction error if the model has a decoder."""
    if not isinstance(model, Appraises):
        return model.classify(images), [None] * len(images)
    scores, errors = model.appraise(images)
    return scores, errors.tolist()


@torch.no_grad()
def vitals(model: Inspects, images: Tensor) -> dict[str, Any]:
    """A capsule is alive if its presence varies over the images."""
    found = [model.inspect(few) for few in images.split(16)]
    layers = (torch.cat(layer).float() for layer in zip(*(each.presences for each in found), strict=True))
    used = [each.iterations for each in found if each.iterations is not None]
    return {
        "alive": [float((layer.std(0, correction=0) > _LEAST_LIFE).float().mean()) for layer in layers],
        "iterations": float(torch.cat(used).float().mean()) if used else None,
    }


def familiar_bounds(model: Model, train: Split, validation: Split | None) -> Familiar | None:
    """From held-out images, helped by training ones where those are few. Each bound lets about 99% through."""
    if not isinstance(model, Classifies):
        return None
    held = [] if validation is None else [validation]
    splits = held if len(validation or ()) >= _ENOUGH_HELD_OUT else [*held, train]
    samples = [split.take(even_sample(split, FAMILIAR_SAMPLE)) for split in splits]
    found = [appraised(model, images) for sample in samples for images, _ in batches(model, sample)]
    scores = torch.cat([each for each, _ in found]).float()
    errors = torch.tensor([error for _, some in found for error in some if error is not None])
    # The model fits its training images better than any others, so bounds from those need room.
    room = 1.1 if splits is held else 1.5
    return Familiar(
        least_score=round(float(scores.amax(1).quantile(0.01)) / room, 4),
        most_error=float(f"{float(errors.quantile(0.99)) * room:.4g}") if len(errors) else None,
    )
