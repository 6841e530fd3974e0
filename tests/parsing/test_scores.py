import math

import pytest
import torch
from sklearn.metrics import adjusted_rand_score

from partwhole.parsing.scores import best_overlap, rand_index


@pytest.mark.parametrize(("ids", "islands"), [(1, 1), (1, 4), (4, 1), (5, 7), (200, 200)])
def test_the_scores_equal_their_definitions(ids, islands):
    truth = torch.randint(ids + 1, (12, 9)).byte()
    labels = 1000 * torch.randint(islands, (12, 9)) - 1
    assert rand_index(labels, truth) == pytest.approx(adjusted_rand_score(truth[truth > 0], labels[truth > 0]))
    best = [
        max(((truth == k) & (labels == j)).sum() / ((truth == k) | (labels == j)).sum() for j in labels.unique())
        for k in truth[truth > 0].unique()
    ]
    assert best_overlap(labels, truth) == pytest.approx(sum(best) / len(best))


def test_an_island_that_spills_over_unlabelled_pixels_overlaps_less():
    truth, labels = torch.tensor([[1, 1, 0, 0, 7]]), torch.tensor([[3, 3, 3, 3, 4]])
    assert (best_overlap(labels, truth), rand_index(labels, truth)) == (0.75, 1)


def test_a_truth_without_ids_has_no_overlap_and_no_disagreement():
    labels = torch.arange(6).view(2, 3)
    assert math.isnan(best_overlap(labels, 0 * labels)) and rand_index(labels, 0 * labels) == 1


def test_counts_of_pairs_do_not_overflow_in_a_large_image():
    truth = torch.arange(1, 5).repeat_interleave(300_000).view(1200, 1000)
    assert rand_index((truth + 1) // 2, truth) == pytest.approx(0.5, abs=1e-5)
