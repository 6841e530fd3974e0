"""Each study's scores, with training replaced by a model whose right score is known."""

import pytest
import torch
from torch.nn import functional

import partwhole
from partwhole.data import DataSet, Split, make_figure_scenes, make_figures
from partwhole.data.synthetic import digits
from partwhole.models.abilities import Classification
from partwhole.models.base import ModelConfig
from partwhole.models.classifier import Classifier
from partwhole.studies import affine, few_shot, overlap, pose, robustness, scrambled, tree, viewpoint
from partwhole.studies.comparison import CAPSULES, CNN
from partwhole.studies.runner import Lab


class Scorer(Classifier):
    """A classifier whose scores are a given function of the images."""

    def __init__(self, data, score):
        super().__init__(ModelConfig(image_shape=data.train.images.shape[1:], num_classes=len(data.classes)))
        self.score, self.unused = score, torch.nn.Parameter(torch.zeros(1))

    def forward(self, images):
        return Classification(self.score(images))


def nearest(images, known, features=lambda images: images):
    return torch.cdist(features(images).flatten(1), features(known).flatten(1)).argmin(1)


def nearest_neighbour(data, options):
    """On Fourier magnitudes, so that it ignores translation but not rotation."""
    known, labels = data.train.batch(slice(None))

    def spectrum(images):
        return functional.normalize(torch.fft.rfft2(images).abs().flatten(1))

    return Scorer(data, lambda images: functional.one_hot(labels[nearest(images, known, spectrum)], 10).float())


@pytest.fixture
def tables(made_up_mnist, tmp_path, monkeypatch):
    """Runs an experiment in which `make_model(data, options)` stands in for each training."""
    for study in ("overlap", "robustness", "scrambled"):
        monkeypatch.setattr(f"partwhole.studies.{study}.image_rows", lambda rows: b"")

    def run(experiment, make_model, effort=0.001):
        def trained(lab, name, data, **options):
            return make_model(data(), options), {"images": 0}

        monkeypatch.setattr(Lab, "trained", trained)
        return list(experiment(Lab(tmp_path, tmp_path, 0, effort, torch.device("cpu"), None)).values())

    return run


@pytest.fixture
def shipped(monkeypatch):
    """The shipped `figures` model, with figures in place of the test digits."""

    def figures(lab, count):
        made = make_figures(60, seed=3, max_rotation=15)
        return Split(made.images, made.labels)

    for study in (pose, robustness):
        monkeypatch.setattr(study, "mnist_test_sample", figures)
    for study in (pose, robustness, scrambled):
        monkeypatch.setattr(study, "COMPARED_MODELS", {CAPSULES: {}})
    return partwhole.load("figures")


def test_affine_finds_that_a_translation_invariant_model_fails_on_turned_digits(tables):
    accuracies, by_rotation = (table[CAPSULES] for table in tables(affine.transfer, nearest_neighbour))
    assert accuracies["translated, %"] == by_rotation["0"] == by_rotation["180"] == 100
    assert by_rotation["90"] < 10 and accuracies["affine, %"] < 90


def test_few_shot_gives_a_model_one_image_of_every_class(tables):
    sizes = []
    (table,) = tables(few_shot.images, lambda *given: sizes.append(len(given[0].train)) or nearest_neighbour(*given))
    assert table[CAPSULES] == {"1": 100} and set(sizes) == {10}


def test_viewpoint_finds_that_memorising_fails_only_on_unseen_views(tables, monkeypatch):
    views = torch.cartesian_prod(torch.arange(5), torch.tensor([0, 20, 160, 180]), torch.tensor([30, 40, 60, 70]))
    split = Split(torch.rand(len(views), 2, 32, 32), views[:, 0], views=views)
    monkeypatch.setattr(viewpoint, "_solids", lambda *counts: DataSet("", tuple("abcde"), train=split, test=split))
    azimuths, elevations = tables(viewpoint.vectors, nearest_neighbour)
    for row in (azimuths[CAPSULES], elevations[CAPSULES]):
        assert row["familiar error, %"] == 0 and row["unseen error, %"] > 50


def test_overlap_counts_an_answer_only_if_both_digits_are_right(tables):
    ((layers, classes),) = digits.overlapping(digits.mnist("test"), 10, seed=1)

    def knows_the_test_set(data, options):
        """The CNN's stand-in names the first digit and one that is absent."""
        first, second = functional.one_hot(classes, 10).float().unbind(1)
        scores = first + (-second if options.get("model") == "cnn" else second)
        return Scorer(data, lambda images: scores[nearest(images, digits.added(layers) / 255)])

    accuracies, _ = tables(overlap.naming, knows_the_test_set)
    assert (accuracies[CAPSULES]["both right, %"], accuracies[CNN]["both right, %"]) == (100, 0)


def test_tree_gives_full_marks_only_to_a_model_that_looks_at_each_class_own_pixels(tables):
    scenes = make_figure_scenes(4, wholes=2, seed=1)

    def knows_the_masks(data, options):
        """The CNN's stand-in scores each class by the other figure's pixels."""
        ids = torch.tensor([2, 1] if options.get("model") == "cnn" else [1, 2]).view(2, 1, 1)
        regions = (scenes.wholes[:, None] == ids).float()
        masks = torch.einsum("nwyx,nwc->ncyx", regions, functional.one_hot(scenes.kinds, 10).float())
        return Scorer(data, lambda x: (x * masks[nearest(x.detach(), scenes.images / 255)]).mean((2, 3)) + 1e-6)

    (table,) = tables(tree.edges, knows_the_masks)
    assert table[CAPSULES]["both named, %"] == 100
    assert table[CAPSULES]["edges by gradients, %"] > 90 and table[CNN]["edges by gradients, %"] < 10


def test_scrambled_finds_that_a_trained_model_prefers_intact_figures(tables, shipped):
    shuffled, swapped = (table[CAPSULES] for table in tables(scrambled.rejection, lambda *_: shipped, 0.03))
    assert shuffled["AUROC, all"] > 0.9 and shuffled["AUROC, by reconstruction"] > 0.8
    assert shuffled["still over 0.5, %"] < swapped["still over 0.5, %"]


def test_robustness_finds_that_attacks_hurt_and_that_noise_is_detected(tables, shipped, monkeypatch):
    monkeypatch.setattr(robustness, "_STEPS", 3)
    monkeypatch.setattr(robustness, "_EPSILON", 0.5)
    monkeypatch.setattr(robustness, "_CANDIDATES", 1)
    accuracies, detection = tables(robustness.changes, lambda *_: shipped)
    assert accuracies[CAPSULES]["clean"] > 95 and accuracies[CAPSULES]["PGD"] < 50
    assert detection[f"{CAPSULES}: reconstruction"]["noise"] > 0.9


def test_pose_reads_from_a_direction_only_the_change_that_it_encodes(tables, shipped, monkeypatch):
    def horizontal_position(images):
        """Capsules of a fixed length that rotate by 3° for each pixel that the centroid moves to the right."""
        x = (images * torch.arange(32)).sum((1, 2, 3)) / images.sum((1, 2, 3))
        angles = (3 * x + 0.01 * torch.randn(len(x))).deg2rad()  # PCA needs some variance
        capsules = 0.8 * torch.stack([angles.cos(), angles.sin()], 1)[:, None].expand(-1, 10, -1)
        return Classification(capsules.norm(dim=2), capsules)

    monkeypatch.setattr(shipped, "forward", horizontal_position)
    r_squared, degrees, length_change = (table[CAPSULES] for table in tables(pose.tracking, lambda *_: shipped))
    assert r_squared["across"] > 0.98 and r_squared["down"] < 0.1
    assert (degrees["across"], degrees["down"]) == pytest.approx((3 * 1.5, 0), abs=0.2)  # shifts of 1 and 2 pixels
    assert max(length_change.values()) < 1e-6
