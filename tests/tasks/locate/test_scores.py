import pytest

from partwhole import Frame
from partwhole.tasks.locate.metrics import Truth, match, summarise, tolerance_for

LIMITS = {"a": 4, "b": 10}


def at(label, x, angle=0, scale=1):
    return Truth(label, Frame(x, 0, angle, scale))


def test_each_truth_is_taken_once_by_the_best_instance_of_its_class_within_reach():
    truths = [at("a", 0), at("a", 3), at("b", 50), at("a", 100), at("a", 200)]
    found = [at("a", 2), at("a", 3.5), at("a", 0), at("b", 59), at("b", 100), at("a", 204.5)]
    result = match(found, truths, LIMITS)
    assert result.pairs == [(found[0], truths[1]), (found[1], truths[0]), (found[3], truths[2])]
    assert (result.false, result.missed) == ([found[2], *found[4:]], truths[3:])
    assert (tolerance_for(28), tolerance_for(150)) == (4, 15)


def test_the_scores_of_a_known_case():
    results = [
        match([at("a", 1, 178, 2.2), at("a", 53, 30), at("b", 0)], [at("a", 0, -178, 2), at("a", 50)], LIMITS),
        match([], [at("a", 0), at("a", 20)], LIMITS),
    ]
    counts = {"objects": 4, "found": 3, "precision": 2 / 3, "recall": 1 / 2, "f1": 4 / 7, "strict_f1": 2 / 7}
    assert summarise(results) == pytest.approx(counts | {"position_error": 2, "angle_error": 17, "scale_error": 0.05})
    assert summarise(results, "a")["precision"] == 1
    assert [summarise(results, "b")[key] for key in ("precision", "recall", "f1", "angle_error")] == [0, None, 0, None]
