import dataclasses

import pytest
import torch

import partwhole
from partwhole.data import open_data
from partwhole.data.synthetic import digits

pytestmark = pytest.mark.usefixtures("made_up_mnist")


def test_overlapping_digits_differ_in_class_keep_their_ink_and_move_by_four_pixels():
    source = digits.mnist("train")
    ((layers, classes),) = digits.overlapping(source, 500, seed=0)
    assert layers.shape == (500, 2, 36, 36) and (classes[:, 0] != classes[:, 1]).all()
    assert torch.equal(layers.bool().sum((2, 3)), (3 + classes) * (14 - classes))
    for axis in (2, 3):
        assert layers.any(axis).byte().argmax(2).unique().tolist() == list(range(6, 15))
    mixed = digits.multi_mnist(source, 500, seed=0)
    assert torch.equal(mixed.images, layers.int().sum(1, keepdim=True).clamp(max=255).byte())
    assert mixed.labels.gather(1, classes).all() and (mixed.labels.sum(1) == 2).all()


def test_affine_digits_stay_in_the_frame_and_only_the_test_split_is_distorted():
    data = open_data("affine-mnist")
    for split, source in ((data.train, digits.source_digits("train")), (data.test, digits.mnist("test"))):
        ratios = split.images[: len(source)].sum((1, 2, 3)) / source.images.sum((1, 2, 3))
        assert split.images.shape[1:] == (1, 40, 40) and torch.equal(split.labels[: len(source)], source.labels)
        assert (ratios == 1).all() if split is data.train else 0.6 < ratios.min() < 0.9 < 1.1 < ratios.max() < 1.5
    assert data.train.images.any(0)[0, [0, -1]].any(1).all()
    assert len(data.train) // 2 + len(data.validation) == 200


def test_training_draws_new_pairs_but_a_subset_keeps_its_own(monkeypatch):
    monkeypatch.setattr("partwhole.data.rows.IN_MEMORY_BYTES", 0)
    split, model = digits.endless_multi_mnist(digits.mnist("train"), 20, seed=0), partwhole.create_model("cnn")
    indices, batches = torch.arange(20), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        batches.append(model.get_batch(split, indices))
    assert all(map(torch.equal, *batches[:2])) and not torch.equal(batches[0][0], batches[2][0])
    images, labels = batches[0]
    assert images.shape == (20, 1, 36, 36) and images.max() == 1 and (labels.sum(1) == 2).all()
    for other in (split.take(indices), dataclasses.replace(split, labels=~split.labels)):
        assert all(map(torch.equal, model.get_batch(other, indices), other.batch(indices)))
