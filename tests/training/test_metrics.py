import pytest
import torch

from partwhole.tasks.classify.metrics import mistakes, report

SCORES = torch.tensor([[0.95, 0.1, 0.0], [0.65, 0.3, 0.0], [0.25, 0.65, 0.0], [0.92, 0.2, 0.0], [0.1, 0.95, 0.0]])
LABELS = torch.tensor([0, 0, 0, 1, 1])


def test_a_report_worked_out_on_paper():
    found = report(SCORES, LABELS, ["a", "b", "absent"])
    assert found["confusion"] == [[2, 1, 0], [1, 1, 0], [0, 0, 0]]
    assert (found["accuracy"], found["balanced_accuracy"]) == pytest.approx((3 / 5, (2 / 3 + 1 / 2) / 2))
    assert found["per_class"]["a"] == pytest.approx({"images": 3, "precision": 2 / 3, "recall": 2 / 3, "auroc": 4 / 6})
    assert found["per_class"]["absent"] == {"images": 0, "precision": None, "recall": None, "auroc": None}
    assert found["auroc"] == pytest.approx(4 / 6)
    assert found["calibration_error"] == pytest.approx((2 * (0.65 - 0.5) + 3 * (0.94 - 2 / 3)) / 5)


def test_with_several_labels_all_must_be_right():
    labels = torch.tensor([[1, 0], [1, 1], [0, 1], [1, 0], [0, 0]], dtype=torch.bool)
    found = report(SCORES[:, :2], labels, ["a", "b"])
    assert found["accuracy"] == pytest.approx(3 / 5)
    assert found["balanced_accuracy"] == pytest.approx((1 + (1 / 2 + 2 / 3) / 2) / 2)
    assert (found["per_class"]["b"]["precision"], found["confusion"]) == (0.5, None)


def test_the_most_confident_mistakes_come_first():
    assert mistakes(SCORES, LABELS).tolist() == [3, 2]


def test_top_k_accuracy_needs_every_label_above_every_other_class():
    labels = torch.tensor([[True, True, False], [True, True, False], [False, False, True], [True, False, False]])
    scores = torch.tensor([[0.3, 0.2, 0.1], [0.9, 0.6, 0.7], [0.6, 0.7, 0.8], [0.5, 0.5, 0.1]])
    assert report(scores, labels, "abc")["top_k_accuracy"] == 0.5
    labels[1] = False
    assert report(scores, labels, "abc")["top_k_accuracy"] == pytest.approx(2 / 3)
    assert report(scores, torch.tensor([0, 1, 2, 0]), "abc")["top_k_accuracy"] is None
