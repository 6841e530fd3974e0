import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from partwhole.data import Split, hold_out, rows
from partwhole.errors import InputError


def numbered(class_sizes):
    labels = torch.arange(len(class_sizes)).repeat_interleave(torch.tensor(class_sizes))
    return Split(torch.arange(len(labels)).to(torch.uint8).reshape(-1, 1, 1, 1), labels)


@pytest.mark.parametrize("indices", [slice(254, None), torch.tensor([254, 255])])
def test_a_batch_is_float32_between_0_and_1(indices):
    images, labels = numbered([255, 1]).batch(indices)
    assert torch.equal(images.flatten(), torch.tensor([254.0, 255.0]) / 255)
    assert labels.tolist() == [0, 1]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.floats(0.001, 0.999))
def test_hold_out_partitions_and_leaves_every_class(sizes, share):
    split = numbered(sizes)
    rest, held = hold_out(split, share, seed=0)
    numbers = torch.cat([rest.images, held.images]).flatten().long()
    assert sorted(numbers.tolist()) == list(range(len(split)))
    assert torch.equal(split.labels[numbers], torch.cat([rest.labels, held.labels]))
    assert len(rest.labels.unique()) == len(sizes)
    assert (len(held) > 0) == (max(sizes) > 1)


def test_hold_out_is_stratified():
    assert hold_out(numbered([150, 50, 10]), 0.2, seed=0)[1].labels.bincount().tolist() == [30, 10, 2]


def test_hold_out_reaches_its_share_when_classes_are_small():
    held = hold_out(numbered([4] * 50), 0.1, seed=0)[1]
    assert len(held) == len(held.labels.unique()) == 20


def test_hold_out_depends_on_its_seed_alone():
    state = torch.get_rng_state()
    first, again, other = (hold_out(numbered([50, 50]), 0.2, seed)[1].images for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("share", [0, 1, -0.1, float("nan")])
def test_an_impossible_share_is_refused(share):
    with pytest.raises(InputError, match=str(share)):
        hold_out(numbered([5]), share, seed=0)


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_data_loader_gives_the_batches_of_a_split(monkeypatch, on_disk):
    monkeypatch.setattr(rows, "IN_MEMORY_BYTES", 0 if on_disk else 2**20)
    split = Split(rows.spool([torch.randint(256, (400, 1, 40, 40), dtype=torch.uint8)]), torch.arange(400))
    # Forked workers share the open file of a split on disk.
    images, labels = map(torch.cat, zip(*DataLoader(split, 100, shuffle=True, num_workers=2 * on_disk), strict=True))
    assert sorted(labels.tolist()) == list(range(400))
    assert torch.equal(images, split.batch(labels)[0])
    assert len(list(split)) == 400
    assert torch.equal(pickle.loads(pickle.dumps(split))[-1][0], split[399][0])  # as for spawned workers
