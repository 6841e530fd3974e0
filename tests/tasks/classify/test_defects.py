import csv

import pytest
import torch
from helpers import noisy_bar, small_model, write_class_folders

import partwhole
from partwhole.tasks.classify.defects import DefectRule

CLASSES = ("crack", "good", "dent")


@pytest.mark.parametrize("classes", [2, 10])
def test_the_default_threshold_agrees_with_the_label_whatever_the_scores_sum_to(classes):
    lengths = torch.rand(200, classes) * torch.rand(200, 1)
    scores = DefectRule(tuple(map(str, range(classes))), 1, 0.5, False).defect_scores(lengths)
    assert torch.equal(scores > 0.5, lengths.argmax(1) != 1) and 0 <= scores.min() <= scores.max() <= 1


def test_with_two_probabilities_the_score_is_that_of_the_defect():
    assert DefectRule(CLASSES[:2], 1, 0.5, False).defect_scores(torch.tensor([0.25, 0.75])) == 0.25


def test_misses_and_false_alarms_overall_and_by_class():
    # Their defect scores are 0.1, 0.6, 0.9, 0.3 and 0.8. The last crack is taken for a dent.
    scores = torch.tensor([[0.1, 0.9, 0], [0, 0.4, 0.6], [0.9, 0.1, 0], [0.2, 0.6, 0], [0.1, 0.2, 0.8]])
    labels = torch.tensor([1, 1, 0, 0, 0])
    report = DefectRule(CLASSES, 1, 0.5, False).report(scores, labels)
    assert [report[key] for key in ("good", "good_images", "defective_images", "missed")] == ["good", 2, 3, 1]
    assert (report["false_alarm_rate"], report["miss_rate"], report["auroc"]) == pytest.approx((1 / 2, 1 / 3, 5 / 6))
    crack, dent = ([row[key] for key in ("missed", "false_alarms", "auroc")] for row in report["per_class"].values())
    assert (crack, dent) == ([1, 0, pytest.approx(5 / 6)], [0, 1, None])
    assert DefectRule(CLASSES, 1, 0.2, False).report(scores, labels)["missed"] == 0
    only_defects = DefectRule(CLASSES, 1, 0.5, False).report(scores[2:], labels[2:])
    assert only_defects["auroc"] is only_defects["false_alarm_rate"] is None


def test_with_several_labels_an_image_is_good_if_it_has_no_defect():
    model = small_model("cnn", num_classes=2)
    model.multi_label = True
    scores, labels = torch.tensor([[0.1, 0.4], [0.9, 0.8], [0.2, 0.1]]), torch.tensor([[0, 0], [1, 1], [1, 0]]).bool()
    report = DefectRule.of(model, None, 0.3).report(scores, labels)
    assert [report[key] for key in ("good", "good_images", "missed", "false_alarms")] == [None, 1, 1, 1]
    report = DefectRule.of(model, model.classes[0], None).report(scores, labels)
    assert [report[key] for key in ("good_images", "missed", "false_alarms")] == [2, 0, 0]


def test_predict_and_evaluate_agree(photo_run, cli, tmp_path):
    images = [noisy_bar(label, 5) for label in range(3)]
    assert [each.defective for each in partwhole.predict(photo_run, images, good="LEVEL")] == [False, True, True]
    assert [each.defective for each in partwhole.predict(photo_run, images)] == [None] * 3

    data, options = write_class_folders(tmp_path / "data", (2, 2, 2), seed=70), ["--good", "level", "--threshold"]
    scores = sorted(
        line["defect_score"] for line in cli("predict", photo_run.folder, data, "--json", *options, 0).json_lines()
    )
    options.append(scores[2])  # the best-looking defect passes
    rows = csv.DictReader(cli("predict", photo_run.folder, data, "--csv", *options).out.splitlines())
    assert [row["defective"] for row in rows].count("true") == 3
    assert cli("predict", photo_run.folder, data, *options).out.count("\tdefective") == 3
    options[-1] = (scores[2] + scores[3]) / 2
    printed = cli("evaluate", photo_run.folder, data, "--out", "out", *options).out
    assert "missed defects  1 of 4 (25.0%)" in printed and "false alarms    0 of 2 (0.0%)" in printed


@pytest.mark.parametrize("command", [("predict", "--csv"), ("evaluate",)])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--good", "fine"], "no class 'fine'; give --good one of '=cross', 'level', 'upright'"),
        (["--threshold", "0.3"], "needs the good class"),
        (["--good", "level", "--threshold", "30"], "from 0 to 1"),
        (["--good", "level", "--threshold", "nan"], "from 0 to 1"),
    ],
)
def test_wrong_options_are_explained(photo_run, cli, command, options, message):
    outcome = cli(*command, photo_run.folder, photo_run.folder.parent / "data", *options)
    assert (outcome.status, outcome.out) == (2, "") and message in outcome.err


def test_other_tasks_refuse_a_threshold():
    with pytest.raises(partwhole.InputError, match="leave out --good and --threshold"):
        partwhole.evaluate(small_model("glom"), torch.rand(2, 1, 20, 20), threshold=0.5)
