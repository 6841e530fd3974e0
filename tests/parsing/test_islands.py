import pytest
import torch
from torch.nn import functional

from partwhole.parsing import Region, islands
from partwhole.parsing.scores import cosine_within, rand_index, resized, right_edges

PARTS = torch.tensor([[1, 1, 0, 3], [2, 2, 0, 3], [4, 4, 4, 0]])
WHOLES = torch.tensor([[1, 1, 0, 1], [2, 2, 0, 1], [2, 2, 2, 0]])


def tree_of(parts, wholes):
    inked = PARTS > 0
    states = functional.one_hot(torch.stack([parts[inked], wholes[inked]]), 8).float()
    places = (inked.flatten().cumsum(0).view_as(inked) - 1).where(inked, -1)
    return islands.island_tree(states, places, ("parts", "wholes"), 0.6)


@pytest.mark.parametrize("most", [2048, 16])
@pytest.mark.parametrize("count", [1, 3, 40])
def test_islands_are_found_without_being_told_how_many(monkeypatch, most, count):
    monkeypatch.setattr(islands, "_MAX_LINKED", most)
    truth = torch.randint(count, (300,))
    vectors = functional.normalize(torch.randn(count, 128)[truth] + 0.3 * torch.randn(300, 128))
    assert rand_index(islands.find_islands(vectors, 0.6), truth + 1) == 1


def test_the_tree_has_each_islands_parent_region_position_and_vector():
    tree = tree_of(PARTS, WHOLES)
    part = tree.nodes[tree.levels[0].labels[0, 3]]
    assert (part.region, part.position, part.presence, part.coupling) == (Region(0, 3, 2, 4), (0.5, 3.0), 1, 1)
    assert part.pose.argmax() == 3 and part.parent == tree.levels[1].labels[0, 0]
    assert [len(tree.children(root)) for root in tree.roots] == [2, 2]
    assert all(torch.equal(level.labels < 0, PARTS == 0) for level in tree.levels)


def test_an_edge_is_right_only_if_its_part_and_its_whole_both_are():
    def share(parts, wholes):
        tree = tree_of(parts, wholes)
        return right_edges(tree, *(level.labels for level in tree.levels), PARTS, WHOLES)

    assert share(PARTS, WHOLES) == 1
    assert share(PARTS, WHOLES.where(PARTS != 2, 3)) == 0.75  # one part strays from its whole
    assert share(PARTS.where(PARTS != 3, 1), WHOLES) == 0.5  # two parts merge
    assert share(PARTS, WHOLES.sign()) == 0.5  # the wholes merge, and count as the larger


def test_scores_leave_out_the_background_and_a_pixels_agreement_with_itself():
    assert rand_index(PARTS + 10 * (PARTS == 0) * torch.arange(4), PARTS) == 1
    vectors = functional.one_hot(PARTS).float()
    assert cosine_within(vectors, PARTS) == 1
    assert cosine_within(vectors, WHOLES) == pytest.approx((2 + 2 + 2 + 6) / (12 + 20))
    assert torch.equal(resized(PARTS, (6, 8))[::2, 1::2], PARTS)
