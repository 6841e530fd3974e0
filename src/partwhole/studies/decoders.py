"""Three decoders as training signals: the paper's, one that fills in hidden patches, and a diffusion model."""

import torch
from torch import Tensor

from partwhole.data import DataSet
from partwhole.data.dataset import sample
from partwhole.drawing.sheets import image_rows
from partwhole.models.abilities import Reconstructs
from partwhole.models.classifier import Classifier
from partwhole.studies import pose
from partwhole.studies.comparison import accuracy, capsules, classifier, preprocess, train_and_test, training_set
from partwhole.studies.runner import Lab, Study, by_name
from partwhole.studies.tables import Table

DECODERS = {
    "None": capsules(reconstruction_weight=0),
    "Plain": capsules(),
    "Masked": capsules(mask_ratio=0.15),
    "Diffusion": capsules(decoder="diffusion"),
}
_EPOCHS, _POSE_IMAGES, _PICTURE_IMAGES = 3, 1000, 14


def decoders(lab: Lab) -> dict[str, Table]:
    dataset, test = train_and_test(lab, "mnist")

    def data() -> DataSet:
        assert dataset.train
        return training_set(sample(dataset.train, lab.scaled(len(dataset.train), 40)), dataset.classes)

    test, table, rows = sample(test, lab.scaled(len(test), 40)), Table(), dict[str, Tensor]()
    for name, options in DECODERS.items():
        model = classifier(lab, lab.named("mnist"), data, epochs=lab.scaled(_EPOCHS, 1), validation=0, **options)[0]
        images, labels = preprocess(model, sample(test, _POSE_IMAGES)).batch(slice(None))
        table[name] = {"error, %": 100 - accuracy(model, test), "pose R²": _pose_r_squared(model, images, labels)}
        if model.config.reconstruction_weight:
            assert isinstance(model, Reconstructs)
            with torch.no_grad():
                drawn = model.reconstruct(images.to(lab.device)).cpu()
            table[name] |= {"squared error": float((drawn - images).square().mean())}
            table[name] |= {"sharpness": _edge_energy(drawn) / _edge_energy(images)}
            rows |= {"input": images[:_PICTURE_IMAGES], name.lower(): drawn[:_PICTURE_IMAGES]}
    lab.keep("drawn.png", image_rows(rows))
    return {"Decoders": table}


def _pose_r_squared(model: Classifier, images: Tensor, labels: Tensor) -> float:
    """The mean over the changes of the `pose` study."""
    values = [pose.linear_r_squared(pose.responses(model, images, labels, kind)[1], labels) for kind in pose.CHANGES]
    return sum(values) / len(values)


def _edge_energy(images: Tensor) -> float:
    """The mean squared difference between neighbouring pixels, which blur lowers."""
    return sum(float(images.diff(dim=axis).square().mean()) for axis in (2, 3))


STUDY = Study(
    "decoders",
    "Is a diffusion decoder a stronger training signal?",
    (1, 4),
    by_name(decoders),
    takes="images with one label each",
)
