"""MNIST's digits at any angle, alone and in scenes."""

import math
from typing import Any

import torch
from torch import Tensor

from partwhole.data import Split, hold_out
from partwhole.data.dataset import sample
from partwhole.data.synthetic import digits
from partwhole.data.transforms.input_transform import InputTransform, size_of
from partwhole.geometry import Frame, similarity_matrix
from partwhole.models.pose import Pose
from partwhole.runtime.randomness import seeded
from partwhole.studies.comparison import CNN, DIGITS, classifier, mnist_test_sample, percent
from partwhole.studies.locate.ablations import ablate
from partwhole.studies.locate.peers import sift_finder, template_finder
from partwhole.studies.locate.scoring import Scene, best_threshold, pose_finder, scores_at
from partwhole.studies.runner import Lab
from partwhole.studies.tables import Table
from partwhole.tasks.locate.metrics import Truth

POSE, TEMPLATES, SIFT = "Pose capsules", "Template matching", "SIFT with RANSAC"
# The angles and scales that the pose model trains on, and about its changes of shape and place.
ANY_ANGLE = {"rotation": 180, "zoom": 0.25, "scale": 0.08, "shear": 0.1, "shift": 2, "skip_affine_prob": 0}
_MINUTES = 40
_VALIDATION = 0.05  # what `train` holds out of MNIST
_SCENE_SIDE, _MAX_DIGITS = 96, 6
_MIN_SPACING = 17  # between centres. A digit is 20 pixels long, so neighbours may touch.
_BATCH = 100


def turned_digits(lab: Lab) -> dict[str, Table]:
    images, labels = mnist_test_sample(lab).batch(slice(None))
    images, angles = turned(images)
    pose, last = pose_model(lab)
    cnn, cost = classifier(
        lab, "mnist", lambda: "mnist", model="cnn", minutes=_MINUTES * lab.effort, augmentation=ANY_ANGLE
    )
    table: Table = {}
    for name, model, seen in ((POSE, pose, last["images"]), (CNN, cnn, cost["images seen"])):
        scores = torch.cat([model.classify(batch.to(lab.device)).cpu() for batch in images.split(_BATCH)])
        table[name] = {"accuracy, %": percent(scores.argmax(1) == labels), "images seen": seen}
    best = [_best(pose, batch.to(lab.device)) for batch in images.split(_BATCH)]
    found, frames = (torch.cat(each) for each in zip(*best, strict=True))
    table[f"{POSE}, not told where the digit is"] = {
        "accuracy, %": percent(found == labels),
        "angle error, °": float(((frames[:, 2] - angles + 180) % 360 - 180).abs().median()),
        "centre error, px": float((frames[:, :2] - images.shape[3] / 2).norm(dim=1).median()),
    }
    return {"Digits at any angle": table}


def digit_scenes(lab: Lab) -> dict[str, Table]:
    model = pose_model(lab)[0]
    train, held_out = hold_out(digits.mnist("train"), _VALIDATION, lab.seed)
    validation, test = _scenes(held_out, lab.scaled(60)), _scenes(digits.mnist("test"), lab.scaled(300))
    images, labels = sample(train, lab.scaled(5000, 50)).batch(slice(None))
    photos = {name: images[labels == label] for label, name in enumerate(DIGITS)}
    table: Table = {}
    for name, finder in {
        POSE: pose_finder(model),
        TEMPLATES: template_finder(photos, [1]),
        SIFT: sift_finder(photos),
    }.items():
        threshold = model.config.threshold if name == POSE else best_threshold(model, finder, validation, "f1")
        scores = scores_at(model, [finder(scene.image) for scene in test], test, threshold)
        table[name] = {title: scores[title.lower()] or 0.0 for title in ("F1", "precision", "recall")}
    ablated = {name: {"digit scenes": f1} for name, f1 in ablate(model, validation, test, "f1").items()}
    return {"Scenes of digits": table, "Ablation, F1": ablated}


def pose_model(lab: Lab) -> tuple[Pose, dict[str, Any]]:
    model, last = lab.trained("mnist", lambda: "mnist", model="pose", minutes=_MINUTES * lab.effort)
    assert isinstance(model, Pose)
    return model, last


def turned(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each image turned about its centre by a random angle, and those angles. They are the same at every call."""
    angles = 360 * torch.rand(len(images), generator=torch.Generator().manual_seed(0)) - 180
    return InputTransform.about_centre(similarity_matrix(angle=angles), size_of(images)).warp_images(images), angles


@torch.no_grad()
def _best(pose: Pose, images: Tensor) -> tuple[Tensor, Tensor]:
    """The label and the frame of each image's best instance."""
    found = pose.detector(images)
    best = torch.arange(len(images)), found.scores.argmax(1)
    return found.labels[best].cpu(), found.frames[best].cpu()


def _scenes(split: Split, count: int) -> list[Scene]:
    scenes = []
    with seeded(0):
        images, labels = split.batch(torch.randint(len(split), (count * _MAX_DIGITS,)))
        (images, angles), side = turned(images), images.shape[3]
        for number in range(count):
            canvas, truths = torch.zeros(1, _SCENE_SIDE, _SCENE_SIDE), list[Truth]()
            while len(truths) <= number % _MAX_DIGITS:
                left, top = torch.randint(_SCENE_SIDE - side + 1, (2,)).tolist()
                index, centre = number * _MAX_DIGITS + len(truths), (left + side / 2, top + side / 2)
                if all(math.dist(centre, (each.frame.x, each.frame.y)) >= _MIN_SPACING for each in truths):
                    canvas[:, top : top + side, left : left + side].clamp_(min=images[index])
                    truths.append(Truth(DIGITS[labels[index]], Frame(*centre, float(angles[index]))))
            scenes.append(Scene(canvas, truths))
    return scenes
