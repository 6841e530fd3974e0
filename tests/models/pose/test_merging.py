import pytest
import torch

from partwhole.models.pose.merging import merge
from partwhole.models.pose.networks import CROP_SIDE, CropClassifier


def merged(*candidates, opinions=None):
    """Each candidate is its x, its angle, and its two classes' probabilities."""
    frames = torch.tensor([[[x, 0.0, angle, 0] for x, angle, *_ in candidates]])
    scores, is_best = merge(torch.tensor([[each[2:] for each in candidates]]), frames, opinions, 40)
    return scores[0], is_best[0].tolist()


def test_repeats_are_averaged_and_distant_candidates_left_alone():
    scores, is_best = merged((0, 175, 0.4, 0), (2, -175, 0.42, 0), (30, 175, 0, 0.3), (60, 0, 0, 0))
    assert is_best == [False, True, True, False]
    torch.testing.assert_close(scores[1:], torch.tensor([[0.41, 0], [0, 0.3], [0, 0]]), atol=0.01, rtol=0)


def test_the_two_ways_up_of_a_symmetric_object_add_up_to_one_instance():
    scores, is_best = merged((0, 10, 0.45, 0), (1, -170, 0.4, 0))
    assert is_best == [True, False] and scores[0, 0] == pytest.approx(0.85, abs=0.01)
    assert 0.9 < merged((0, 10, 0.9, 0), (1, -170, 0.8, 0))[0].max() < 1


def test_the_best_candidate_is_that_of_the_class_that_wins_together():
    scores, is_best = merged((0, 0, 0.4, 0), (0, 120, 0, 0.3), (0, 240, 0, 0.25))
    assert is_best == [False, True, False] and scores[1].argmax() == 1


def test_the_classifier_decides_between_alternatives_and_keeps_the_total_score():
    alternatives = (0, 0, 0.6, 0), (1, 180, 0, 0.2)
    plain, was_best = merged(*alternatives)
    scores, is_best = merged(*alternatives, opinions=torch.tensor([0.05, 0.95]).log().expand(1, 2, 2))
    assert (was_best, is_best) == ([True, False], [False, True]) and scores[1].argmax() == 1
    torch.testing.assert_close(scores.sum(1), plain.sum(1))


def test_the_classifier_is_invariant_to_quarter_turns():
    classifier, crops = CropClassifier(3, 5, 2).eval(), torch.rand(2, 3, CROP_SIDE, CROP_SIDE)
    classifier.output.reset_parameters()
    torch.testing.assert_close(classifier(crops.rot90(1, (2, 3))), logits := classifier(crops))
    assert not torch.allclose(classifier(crops.flip(3)), logits)
