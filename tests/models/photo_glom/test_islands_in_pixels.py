"""The steps between a backbone's features and a tree, on made-up features whose right answer is known."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from partwhole.data import Split
from partwhole.models.patch_encoder import grid_size
from partwhole.models.photo_glom import teaching
from partwhole.models.photo_glom.borders import pixel_labels
from partwhole.models.photo_glom.config import PhotoGlomConfig
from partwhole.models.photo_glom.features import ArrayCache
from partwhole.models.photo_glom.head import Head, encoded_split
from partwhole.models.photo_glom.readout import Islands, photo_tree, read_islands
from partwhole.models.photo_glom.tracking import Tracker
from partwhole.parsing.scores import rand_index


def boxes(*corners, size=4, grid=(12, 16)):
    """0 for the background, and a number for the box at each (top, left)."""
    labels = torch.zeros(grid, dtype=torch.long)
    for number, (top, left) in enumerate(corners, 1):
        labels[top : top + size, left : left + size] = number
    return labels


def features_of(kinds):
    return 4 * functional.one_hot(kinds, 16) + 0.1 * torch.randn(*kinds.shape, 16)


def head(**fields):
    config = PhotoGlomConfig(image_shape=(3, 8, 8), num_classes=0, dim=16, width=64, steps=2, dropout=0, **fields)
    return Head(config, 16)


@given(st.tuples(st.integers(1, 20_000), st.integers(1, 20_000)))
def test_a_grid_has_nearly_all_the_columns_and_the_images_proportions(size):
    rows, columns = grid_size(size, 588)
    assert 560 <= rows * columns <= 588 and (rows <= columns) == (size[0] <= size[1])
    assert min(rows, columns) < 8 or rows / columns == pytest.approx(size[0] / size[1], rel=0.15)


def test_the_teacher_finds_regions_and_a_mask_overrules_it():
    truth = boxes((1, 1), (6, 9), size=5)
    segments = teaching.clusters(features_of(truth), 1)
    assert all(rand_index(each.long(), truth + 1) == 1 for each in segments.flatten(0, 1))
    mask = torch.zeros(120, 160, dtype=torch.long)
    mask[:30, :40] = 70_000
    taught = teaching.with_mask(segments, mask, 1)
    assert torch.equal(taught[0], segments[0]) and (taught[1, :, :3, :4] < 0).all() and (taught[1] < 0).sum() == 3 * 12


@pytest.mark.parametrize("size", [(60, 80), (301, 399)])
def test_a_border_moves_from_the_patch_grid_to_the_images_edge(size):
    y, x = torch.meshgrid(*((torch.arange(side) + 0.5) / side for side in size), indexing="ij")
    disc = (torch.hypot(y - 0.45, x - 0.52) < 0.3).float()
    coarse = functional.adaptive_avg_pool2d(disc[None], (6, 8))[0]
    labels = pixel_labels(torch.stack([1 - coarse, coarse]), torch.arange(2), (0.2 + 0.5 * disc).expand(3, -1, -1))
    blocks = functional.interpolate(coarse[None, None], size)[0, 0] > 0.5
    assert (labels != disc).float().mean() < 0.01 < 0.04 < (blocks != disc).float().mean()


@given(st.tuples(st.integers(1, 90), st.integers(1, 90)), st.floats(0.01, 0.9))
def test_a_tree_covers_any_image_and_its_parts_nest(size, threshold):
    states = functional.normalize(torch.randn(2, *grid_size(size, 48), 3), dim=3)
    tree = photo_tree(states, read_islands(states, (threshold, threshold)), torch.rand(3, *size))
    parts, wholes = (level.labels for level in tree.levels)
    assert parts.shape == wholes.shape == size and [node.id for node in tree.nodes] == list(range(len(tree.nodes)))
    assert {*parts.flatten().tolist(), *wholes.flatten().tolist()} == set(range(len(tree.nodes)))
    for node in tree.nodes:
        pixels = (mask := tree.levels[node.level].labels == node.id).nonzero()
        assert node.region == type(node.region).around(mask)
        assert node.position == pytest.approx(pixels.double().mean(0).tolist())
        assert node.parent is None if node.level else (wholes[mask] == node.parent).all()


def test_two_like_objects_are_two_islands_because_a_vector_holds_its_place():
    def scene():
        top, left = torch.randint(8, (2,)).tolist(), torch.randint(3, (2,)).tolist()
        return boxes((top[0], left[0]), (top[1], 10 + left[1]))

    def trained(**fields):
        model, truths = head(sampled_columns=96, **fields), [scene() for _ in range(16)]
        pairs = ((features_of(each.clamp(max=1)), each.expand(2, 1, -1, -1)) for each in truths)
        split = encoded_split(pairs, Split(torch.zeros(16), torch.zeros(16)), 192)
        optimizer = torch.optim.Adam(model.parameters(), 5e-3)
        for _ in range(60):
            optimizer.zero_grad()
            sum(model.batch_loss(split, torch.randint(16, (2,))).values()).backward()
            optimizer.step()
        return model

    truth = scene()
    placed, unplaced = (trained(location=each).islands(features_of(truth.clamp(max=1)))[1] for each in (True, False))
    assert rand_index(placed.wholes, truth) > 0.9 and rand_index(unplaced.wholes, truth) < 0.1


def test_a_collapse_is_named_even_though_the_places_differ():
    model, features = head(), features_of(boxes((2, 2)))
    assert model.islands(torch.randn(12, 16, 16) * 10)[2] is None
    torch.nn.init.zeros_(model.network.embedding[1].weight)
    assert "collapsed" in model.islands(features)[2]


def test_an_island_keeps_its_id_as_it_moves_and_hides_and_a_new_one_gets_another():
    tracker = Tracker()

    def ids_of(labels, kinds):
        islands = Islands(labels, torch.arange(len(kinds)))
        return tracker(islands, features_of(torch.tensor(kinds)[labels]))[1].tolist()

    back, left, right = ids_of(boxes((1, 1), (6, 10)), [0, 1, 1])
    assert ids_of(boxes((6, 8), (2, 2)), [0, 1, 1]) == [back, right, left]
    assert ids_of(boxes((6, 7)), [0, 1]) == [back, right]
    _, again, other = ids_of(boxes((3, 2), (6, 7)), [0, 1, 2])
    assert again == left and other not in (back, left, right)


def test_the_cache_computes_once_for_each_image_and_key(tmp_path):
    cache, image, calls = ArrayCache(str(tmp_path / "new")), torch.rand(3, 4, 4), []

    def compute():
        calls.append(1)
        return [torch.full((2,), len(calls))]

    asked = [(image, "a"), (image.clone(), "a"), (image, "b"), (image.flip(1), "a"), (image, "a")]
    assert [int(cache.get(each, [key], compute)[0][0]) for each, key in asked] == [1, 1, 2, 3, 1]
