"""Judging a model that settles: against masks, hidden pixels or classes, where the data has them."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from partwhole.data import Split, hold_out
from partwhole.data.dataset import TRUTHS, even_sample, sample
from partwhole.evaluation import metrics
from partwhole.evaluation.preparation import ready_for
from partwhole.evaluation.splits import Chosen
from partwhole.models.abilities import Settles, Settling
from partwhole.models.base import Model
from partwhole.parsing import ParseTree
from partwhole.runtime.display import Display
from partwhole.runtime.randomness import seeded
from partwhole.runtime.team import Team

NAME = "islands"
# Numbers of images: for each epoch's loss and its islands; for a report without masks; for the probe; for a picture.
_MEASURED, _PARSED, _COUNTED, _PROBED, _SHOWN = 128, 16, 200, 5000, 8
_COLUMNS_AT_ONCE = 2**15


@torch.no_grad()
def measure(model: Model, split: Split, team: Team) -> tuple[dict[str, float], str | None]:
    """The loss is drawn in the same way each time. No mask is read."""
    assert isinstance(model, Settles)
    images = split.batch(even_sample(split, _MEASURED))[0].to(model.device)
    with seeded(0):
        loss = statistics.fmean(float(sum(model.loss(few).values())) for few in images.split(_PARSED))
    trees = model.read_out(images[:_PARSED], model.settle(images[:_PARSED]))
    counts = {f"{name} islands".replace(" ", "_"): count for name, count in _islands_per_image(trees).items()}
    return {"loss": loss, **counts}, _usual_warning(trees)


def closing_passes(train: Split, validation: Split | None) -> int:
    return 4 * _MEASURED


def assess(
    model: Model, chosen: Chosen, steps: int | None, display: Display
) -> tuple[dict[str, Any], Callable[[], dict[str, bytes]]]:
    split, classes = chosen.split, chosen.found.classes
    splits = [split if split.masks else sample(split, _COUNTED)]
    splits += [ready_for(model, other, name, display) for name, other in chosen.others.items()]
    with display.counting("Parsing", sum(map(len, splits))) as advance:
        report, *rest = (island_report(model, each, steps, advance) for each in splits)
    if report["warning"]:
        display.warn(report["warning"])
    if split.has_labels and 1 < len(classes) < len(split):
        if chosen.train and chosen.train.has_labels:
            fitted, scored = ready_for(model, sample(chosen.train, _PROBED), "train", display), split
        else:
            fitted, scored = hold_out(split, 0.5, seed=0)
        fitted = sample(fitted, _PROBED)
        display.say(f"Fitting a linear probe to {len(fitted):,} images.")
        report |= _probe_report(model, fitted, scored, classes, steps)
    report["others"] = dict(zip(chosen.others, rest, strict=True))
    return report, lambda: _sheet(model, split, steps)


def illustrate(model: Model, split: Split, examples: Tensor) -> dict[str, bytes]:
    return _sheet(model, split, None)


@torch.no_grad()
def island_report(
    model: Model, split: Split, steps: int | None = None, advance: Callable[[int], object] = int
) -> dict[str, Any]:
    """Every score is a mean over images."""
    assert isinstance(model, Settles)
    scores, outlines = defaultdict[tuple[str, ...], list[float]](list), list[ParseTree]()
    for few, images, settling in _settled(model, split, steps):
        trees = model.read_out(images, settling)
        masks = {name: mask[:] for name, mask in few.masks.items()}
        for index, tree in enumerate(trees):
            truths = {name: masks[name][index].long() for name in TRUTHS if name in masks and masks[name][index].any()}
            for key, value in _compared(tree, settling.states[index].float().cpu(), truths):
                scores[key].append(value)
        if "hidden" in masks:
            hidden = masks["hidden"].bool().to(model.device)
            is_right = (model.fill(images, hidden, steps=steps) > 0.5) == (images > 0.5)
            scores["fill_exact",] += is_right.flatten(1).all(1)[hidden.any((1, 2))].tolist()
        outlines += trees
        advance(len(few))

    report: dict[str, Any] = {"images": len(split), "islands": _islands_per_image(outlines)}
    for (*tables, name), values in (item for item in scores.items() if item[1]):
        (report.setdefault(tables[0], {}) if tables else report)[name] = statistics.fmean(values)
    return report | {"warning": _usual_warning(outlines)}


@torch.no_grad()
def _probe_report(
    model: Model, fitted: Split, scored: Split, classes: Sequence[str], steps: int | None
) -> dict[str, Any]:
    """What a linear probe, fitted to the settled states of one split, makes of another's classes."""
    from sklearn.linear_model import RidgeCV  # slow to import, and training does without it

    assert isinstance(model, Settles)
    known, unknown = (
        torch.cat([model.describe(settling).float().cpu() for *_, settling in _settled(model, split, steps)])
        for split in (fitted, scored)
    )
    targets = fitted.labels if fitted.is_multi_label else fitted.labels[:, None] == torch.arange(len(classes))
    scale = known.std() + 1e-8
    probe = RidgeCV(alphas=[0.1, 1, 10, 100, 1000, 10_000]).fit((known / scale).double(), targets.double())
    scores = torch.from_numpy(probe.predict((unknown / scale).double())).float()
    return {**metrics.accuracies(scores, scored.labels), "probe_fitted": len(fitted), "probe_scored": len(scored)}


def _settled(model: Model, split: Split, steps: int | None) -> Iterator[tuple[Split, Tensor, Settling]]:
    assert isinstance(model, Settles)
    pixels = split.batch(slice(0, 1))[0][0, 0].numel()
    for indices in torch.arange(len(split)).split(max(1, _COLUMNS_AT_ONCE // pixels)):
        images = (few := split.take(indices)).batch(slice(None))[0].to(model.device)
        yield few, images, model.settle(images, steps=steps)


def _compared(tree: ParseTree, states: Tensor, truths: dict[str, Tensor]) -> Iterator[tuple[tuple[str, ...], float]]:
    """Each level against the mask of its own name."""
    from partwhole.parsing.scores import cosine_within, rand_index, resized, right_edges

    labels = {}
    for level, vectors in zip(tree.levels, states, strict=True):
        if (truth := truths.get(level.name)) is not None:
            labels[level.name] = resized(level.labels, truth.shape)
            yield ("ari", level.name), rand_index(labels[level.name], truth)
            yield ("cosine", level.name), cosine_within(resized(vectors, truth.shape), truth)
    if len(labels) == len(TRUTHS):
        yield ("edges",), right_edges(tree, labels["parts"], labels["wholes"], truths["parts"], truths["wholes"])


def _islands_per_image(trees: Sequence[ParseTree]) -> dict[str, float]:
    counts = Counter(node.level for tree in trees for node in tree.nodes)
    return {level.name: counts[number] / len(trees) for number, level in enumerate(trees[0].levels)}


def _usual_warning(trees: Sequence[ParseTree]) -> str | None:
    """The commonest, if most of the trees have one."""
    warnings = [tree.warning for tree in trees if tree.warning]
    return statistics.mode(warnings) if 2 * len(warnings) > len(trees) else None


@torch.no_grad()
def _sheet(model: Model, split: Split, steps: int | None) -> dict[str, bytes]:
    from partwhole import pictures

    assert isinstance(model, Settles)
    images = split.batch(even_sample(split, _SHOWN))[0].to(model.device)
    trees = model.read_out(images, model.settle(images, steps=steps))
    rows = {level.name: [tree.levels[k].labels for tree in trees] for k, level in enumerate(trees[0].levels)}
    return {"islands.png": pictures.island_sheet(images, rows)}
