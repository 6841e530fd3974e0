"""Whether routing builds the true parse tree (Mitterreiter et al. 2023 found that it does not)."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data import FIGURE_CLASSES, DataSet, Split, make_figure_scenes
from partwhole.data.wholes import PARTS
from partwhole.models.capsule_classifier import CapsuleClassifier
from partwhole.models.capsule_parse import gradient_evidence
from partwhole.models.classifier import Classifier
from partwhole.models.cnn import Cnn
from partwhole.studies.contenders import CONTENDERS, classifier, percent, scores_of, training_set
from partwhole.studies.runner import Lab, Study, by_name
from partwhole.studies.tables import Table

_TRAINING, _SCORED = 16_000, 100


def _scenes(count: int, seed: int) -> tuple[Split, Tensor]:
    """Two figures of different classes, labelled with both, and the id of each pixel's part."""
    scenes = make_figure_scenes(count, wholes=2, seed=seed)
    kept = scenes.kinds[:, 0] != scenes.kinds[:, 1]
    return Split(scenes.images[kept], scenes.kinds[kept]), scenes.parts[kept]


def _claims(model: Classifier, image: Tensor, classes: Tensor) -> dict[str, Tensor]:
    """In several ways, how strongly each of the two classes claims each pixel: (2, height, width)."""

    def strengths(images: Tensor) -> Tensor:
        """A CNN's score can round to one, which has no gradient."""
        return (model.logits(images) if isinstance(model, Cnn) else model(images).scores.log())[..., None]

    claims = {"by gradients": gradient_evidence(image, strengths, classes, image.new_ones(2, 1))}
    if isinstance(model, CapsuleClassifier):
        with torch.no_grad():
            children = model.parts(image[None])
            parents, couplings = (each[0] for each in model.routed(children, return_couplings=True))
            votes = torch.einsum("iwod,id->iwo", model.routed.matrices()[:, classes], children[0])
        # A child lies where the pixels are that lengthen it.
        places = gradient_evidence(image, model.parts, torch.arange(len(couplings)), children[0])
        agreement = (votes * functional.normalize(parents[classes])).sum(2)
        claims["by couplings"] = torch.einsum("iw,iyx->wyx", couplings[:, classes], places)
        claims["by coupled votes"] = torch.einsum("iw,iyx->wyx", couplings[:, classes] * agreement, places)
    return claims


def edges_right(claims: Tensor, parts: Tensor) -> Tensor:
    """For each visible part of `parts` (height, width): 1 if its own whole claims it more, and a half for a tie."""
    ids = parts.unique()[parts.unique() > 0].long()
    lead = ((claims[0] - claims[1]).cpu() * (parts == ids[:, None, None])).sum((1, 2))
    return (1 + lead.sign() * torch.where(ids <= len(PARTS), 1, -1)) / 2


def edges(lab: Lab) -> dict[str, Table]:
    @functools.cache
    def data() -> DataSet:
        split = _scenes(lab.scaled(_TRAINING, 80), 100 + lab.seed)[0]
        labels = functional.one_hot(split.labels, len(FIGURE_CLASSES)).any(1)
        return training_set(Split(split.images, labels), FIGURE_CLASSES)

    (test, parts), table = _scenes(lab.scaled(_SCORED), 1), Table()
    images, classes = (each.to(lab.device) for each in test.batch(slice(None)))
    for name, options in CONTENDERS.items():
        model, cost = classifier(lab, "figure-pairs", data, epochs=2, validation=0, **options)
        best = scores_of(model, test).topk(2).indices.sort().values
        claims = [_claims(model.requires_grad_(False), *scene) for scene in zip(images, classes, strict=True)]
        table[name] = {"both named, %": percent((best == test.labels.sort().values).all(1))}
        for way in claims[0]:
            right = [edges_right(each[way], ids) for each, ids in zip(claims, parts, strict=True)]
            table[name][f"edges {way}, %"] = percent(torch.cat(right))
        table[name] |= cost
    return {"Parts given to the right one of two figures; chance is 50%": table}


STUDY = Study("tree", "Do the couplings join each part to its true whole?", (1, 2), by_name(edges))
