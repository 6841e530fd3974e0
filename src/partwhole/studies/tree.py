"""Whether routing builds the true parse tree (Mitterreiter et al. 2023 found that it does not)."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data import FIGURE_CLASSES, DataSet, Split, make_figure_scenes
from partwhole.data.synthetic.figure_layouts import PARTS
from partwhole.models.capsule_classifier import CapsuleClassifier
from partwhole.models.capsule_parse import gradient_saliency
from partwhole.models.classifier import Classifier
from partwhole.models.cnn import Cnn
from partwhole.studies.comparison import COMPARED_MODELS, classifier, percent, predict_scores, training_set
from partwhole.studies.runner import Lab, Study, by_name
from partwhole.studies.tables import Table

_TRAINING, _TEST_IMAGES = 16_000, 100


def _scenes(count: int, seed: int) -> tuple[Split, Tensor]:
    """Two figures of different classes, labelled with both, and the id of each pixel's part."""
    scenes = make_figure_scenes(count, wholes=2, seed=seed)
    kept = scenes.kinds[:, 0] != scenes.kinds[:, 1]
    return Split(scenes.images[kept], scenes.kinds[kept]), scenes.parts[kept]


def _attributions(model: Classifier, image: Tensor, classes: Tensor) -> dict[str, Tensor]:
    """For each attribution method, how much of each pixel goes to each of the two classes: (2, height, width)."""

    def strengths(images: Tensor) -> Tensor:
        """Logits or log scores, since a CNN's softmax can round to one and lose its gradient."""
        return (model.logits(images) if isinstance(model, Cnn) else model(images).scores.log())[..., None]

    attributions = {"by gradients": gradient_saliency(image, strengths, classes, image.new_ones(2, 1))}
    if isinstance(model, CapsuleClassifier):
        with torch.no_grad():
            children = model.parts(image[None])
            parents, couplings = (each[0] for each in model.routed(children, return_couplings=True))
            votes = torch.einsum("iwod,id->iwo", model.routed.matrices()[:, classes], children[0])
        # Locate each child capsule by the saliency of its length.
        saliency = gradient_saliency(image, model.parts, torch.arange(len(couplings)), children[0])
        agreement = (votes * functional.normalize(parents[classes])).sum(2)
        attributions["by couplings"] = torch.einsum("iw,iyx->wyx", couplings[:, classes], saliency)
        attributions["by coupled votes"] = torch.einsum("iw,iyx->wyx", couplings[:, classes] * agreement, saliency)
    return attributions


def edges_right(attributions: Tensor, parts: Tensor) -> Tensor:
    """For each visible part of `parts` (height, width): 1 if attributed more to its own whole, 0.5 for a tie."""
    ids = parts.unique()[parts.unique() > 0].long()
    difference = ((attributions[0] - attributions[1]).cpu() * (parts == ids[:, None, None])).sum((1, 2))
    return (1 + difference.sign() * torch.where(ids <= len(PARTS), 1, -1)) / 2


def edges(lab: Lab) -> dict[str, Table]:
    @functools.cache
    def data() -> DataSet:
        split = _scenes(lab.scaled(_TRAINING, 80), 100 + lab.seed)[0]
        labels = functional.one_hot(split.labels, len(FIGURE_CLASSES)).any(1)
        return training_set(Split(split.images, labels), FIGURE_CLASSES)

    (test, parts), table = _scenes(lab.scaled(_TEST_IMAGES), 1), Table()
    images, classes = (each.to(lab.device) for each in test.batch(slice(None)))
    for name, options in COMPARED_MODELS.items():
        model, cost = classifier(lab, "figure-pairs", data, epochs=2, validation=0, **options)
        best = predict_scores(model, test).topk(2).indices.sort().values
        attributions = [
            _attributions(model.requires_grad_(False), *scene) for scene in zip(images, classes, strict=True)
        ]
        table[name] = {"both named, %": percent((best == test.labels.sort().values).all(1))}
        for method in attributions[0]:
            right = [edges_right(each[method], ids) for each, ids in zip(attributions, parts, strict=True)]
            table[name][f"edges {method}, %"] = percent(torch.cat(right))
        table[name] |= cost
    return {"Parts given to the right one of two figures; chance is 50%": table}


STUDY = Study("tree", "Do the couplings join each part to its true whole?", (1, 2), by_name(edges))
