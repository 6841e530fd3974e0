"""Evaluating GLOM-like models: against masks, hidden pixels or classes, where the data has them."""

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
_LOSS_IMAGES, _PARSE_IMAGES = 128, 16  # for each epoch's validation loss, and for its island counts
_REPORT_IMAGES = 200  # for a report on data without masks
_PROBE_IMAGES, _PICTURE_IMAGES = 5000, 8
_COLUMNS_PER_BATCH = 2**15


@torch.no_grad()
def measure(model: Model, split: Split, team: Team) -> tuple[dict[str, float], str | None]:
    """Validation metrics, which use no masks. The loss is stochastic, so it is seeded to make epochs comparable."""
    assert isinstance(model, Settles)
    images = split.batch(even_sample(split, _LOSS_IMAGES))[0].to(model.device, model.dtype)
    with seeded(0):
        loss = statistics.fmean(float(sum(model.loss(batch).values())) for batch in images.split(_PARSE_IMAGES))
    trees = model.read_out(images[:_PARSE_IMAGES], model.settle(images[:_PARSE_IMAGES]))
    counts = {f"{name} islands".replace(" ", "_"): count for name, count in _islands_per_image(trees).items()}
    return {"loss": loss, **counts}, _majority_warning(trees)


def closing_passes(train: Split, validation: Split | None) -> int:
    return 4 * _LOSS_IMAGES


def assess(
    model: Model, chosen: Chosen, steps: int | None, display: Display
) -> tuple[dict[str, Any], Callable[[], dict[str, bytes]]]:
    split, classes = chosen.split, chosen.found.classes
    splits = [split if split.masks else sample(split, _REPORT_IMAGES)]
    splits += [ready_for(model, other, name, display) for name, other in chosen.others.items()]
    with display.counting("Parsing", sum(map(len, splits))) as advance:
        report, *rest = (island_report(model, each, steps, advance) for each in splits)
    if report["warning"]:
        display.warn(report["warning"])
    if split.has_labels and 1 < len(classes) < len(split):
        if chosen.train and chosen.train.has_labels:
            fitted, scored = ready_for(model, sample(chosen.train, _PROBE_IMAGES), "train", display), split
        else:
            fitted, scored = hold_out(split, 0.5, seed=0)
        fitted = sample(fitted, _PROBE_IMAGES)
        display.say(f"Fitting a linear probe to {len(fitted):,} images.")
        report |= _probe_report(model, fitted, scored, classes, steps)
    report["others"] = dict(zip(chosen.others, rest, strict=True))
    return report, lambda: _island_pictures(model, split, steps)


def illustrate(model: Model, split: Split, examples: Tensor) -> dict[str, bytes]:
    return _island_pictures(model, split, None)


@torch.no_grad()
def island_report(
    model: Model, split: Split, steps: int | None = None, advance: Callable[[int], object] = int
) -> dict[str, Any]:
    """Every score is a mean over images."""
    assert isinstance(model, Settles)
    scores, all_trees = defaultdict[tuple[str, ...], list[float]](list), list[ParseTree]()
    for batch, images, settling in _settle_in_batches(model, split, steps):
        trees = model.read_out(images, settling)
        masks = {name: mask[:] for name, mask in batch.masks.items()}
        for index, tree in enumerate(trees):
            truths = {name: masks[name][index].long() for name in TRUTHS if name in masks and masks[name][index].any()}
            for key, value in _mask_scores(tree, settling.states[index].float().cpu(), truths):
                scores[key].append(value)
        if "hidden" in masks:
            hidden = masks["hidden"].bool().to(model.device)
            is_right = (model.fill(images, hidden, steps=steps) > 0.5) == (images > 0.5)
            scores["fill_exact",] += is_right.flatten(1).all(1)[hidden.any((1, 2))].tolist()
        all_trees += trees
        advance(len(batch))

    report: dict[str, Any] = {"images": len(split), "islands": _islands_per_image(all_trees)}
    for (*tables, name), values in (item for item in scores.items() if item[1]):
        (report.setdefault(tables[0], {}) if tables else report)[name] = statistics.fmean(values)
    return report | {"warning": _majority_warning(all_trees)}


@torch.no_grad()
def _probe_report(
    model: Model, fitted: Split, scored: Split, classes: Sequence[str], steps: int | None
) -> dict[str, Any]:
    """The accuracy on `scored` of a linear probe trained on the settled states of `fitted`."""
    from sklearn.linear_model import RidgeCV  # slow to import, and training does without it

    assert isinstance(model, Settles)
    train_features, test_features = (
        torch.cat([model.describe(settling).float().cpu() for *_, settling in _settle_in_batches(model, split, steps)])
        for split in (fitted, scored)
    )
    targets = fitted.labels if fitted.is_multi_label else fitted.labels[:, None] == torch.arange(len(classes))
    scale = train_features.std() + 1e-8
    probe = RidgeCV(alphas=[0.1, 1, 10, 100, 1000, 10_000]).fit((train_features / scale).double(), targets.double())
    scores = torch.from_numpy(probe.predict((test_features / scale).double())).float()
    return {**metrics.accuracies(scores, scored.labels), "probe_fitted": len(fitted), "probe_scored": len(scored)}


def _settle_in_batches(model: Model, split: Split, steps: int | None) -> Iterator[tuple[Split, Tensor, Settling]]:
    assert isinstance(model, Settles)
    pixels = split.batch(slice(0, 1))[0][0, 0].numel()
    for indices in torch.arange(len(split)).split(max(1, _COLUMNS_PER_BATCH // pixels)):
        images = (batch := split.take(indices)).batch(slice(None))[0].to(model.device, model.dtype)
        yield batch, images, model.settle(images, steps=steps)


def _mask_scores(tree: ParseTree, states: Tensor, truths: dict[str, Tensor]) -> Iterator[tuple[tuple[str, ...], float]]:
    """Score each level against the ground-truth mask of the same name."""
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


def _majority_warning(trees: Sequence[ParseTree]) -> str | None:
    """The most common warning, if over half of the trees have one."""
    warnings = [tree.warning for tree in trees if tree.warning]
    return statistics.mode(warnings) if 2 * len(warnings) > len(trees) else None


@torch.no_grad()
def _island_pictures(model: Model, split: Split, steps: int | None) -> dict[str, bytes]:
    from partwhole import pictures

    assert isinstance(model, Settles)
    images = split.batch(even_sample(split, _PICTURE_IMAGES))[0].to(model.device, model.dtype)
    trees = model.read_out(images, model.settle(images, steps=steps))
    rows = {level.name: [tree.levels[k].labels for tree in trees] for k, level in enumerate(trees[0].levels)}
    return {"islands.png": pictures.island_sheet(images, rows)}
