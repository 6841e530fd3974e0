"""Evaluating GLOM-like models: against masks, hidden pixels or classes, where the data has them."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.models.abilities import Settles, Settling
from partwhole.models.base import Model
from partwhole.parsing import ParseTree
from partwhole.tasks.classify.metrics import accuracies

_ID_MASKS = ("parts", "wholes")  # these give each pixel an id; the mask `hidden` marks pixels to fill in
_COLUMNS_PER_BATCH = 2**15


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
            ids = {name: masks[name][index].long() for name in _ID_MASKS if name in masks}
            truths = {name: mask for name, mask in ids.items() if mask.any()}
            for key, value in _mask_scores(tree, settling.states[index].float().cpu(), truths):
                scores[key].append(value)
        if "hidden" in masks:
            hidden = masks["hidden"].bool().to(model.device)
            is_right = (model.fill(images, hidden, steps=steps) > 0.5) == (images > 0.5)
            scores["fill_exact",] += is_right.flatten(1).all(1)[hidden.any((1, 2))].tolist()
        all_trees += trees
        advance(len(batch))

    report: dict[str, Any] = {"images": len(split), "islands": islands_per_image(all_trees)}
    for (*tables, name), values in (item for item in scores.items() if item[1]):
        (report.setdefault(tables[0], {}) if tables else report)[name] = statistics.fmean(values)
    return report | {"warning": majority_warning([tree.warning for tree in all_trees])}


@torch.no_grad()
def probe_report(
    model: Model, fitted: Split, scored: Split, classes: Sequence[str], steps: int | None
) -> dict[str, Any]:
    """The accuracy on `scored` of a linear probe trained on the settled states of `fitted`."""
    from sklearn.linear_model import RidgeCV  # slow to import, and training does without it

    assert isinstance(model, Settles)
    train_features, test_features = (
        torch.cat(
            [model.probe_features(settling).float().cpu() for *_, settling in _settle_in_batches(model, split, steps)]
        )
        for split in (fitted, scored)
    )
    targets = fitted.labels if fitted.is_multi_label else fitted.labels[:, None] == torch.arange(len(classes))
    scale = train_features.std() + 1e-8
    probe = RidgeCV(alphas=[0.1, 1, 10, 100, 1000, 10_000]).fit((train_features / scale).double(), targets.double())
    scores = torch.from_numpy(probe.predict((test_features / scale).double())).float()
    return {**accuracies(scores, scored.labels), "probe_fitted": len(fitted), "probe_scored": len(scored)}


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
    if len(labels) == len(_ID_MASKS):
        yield ("edges",), right_edges(tree, labels["parts"], labels["wholes"], truths["parts"], truths["wholes"])


def islands_per_image(trees: Sequence[ParseTree]) -> dict[str, float]:
    counts = Counter(node.level for tree in trees for node in tree.nodes)
    return {level.name: counts[number] / len(trees) for number, level in enumerate(trees[0].levels)}


def majority_warning(warnings: Sequence[str | None]) -> str | None:
    """The most common of the parses' warnings, if over half of them have one."""
    given = [warning for warning in warnings if warning]
    return statistics.mode(given) if 2 * len(given) > len(warnings) else None
