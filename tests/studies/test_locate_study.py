import math

import pytest
import torch
from helpers import TINY_FIELDS, digit_page, first_seed, turn_between
from torch.nn import functional

import partwhole
from partwhole import Frame
from partwhole.geometry import warp_affine
from partwhole.studies import STUDIES, run_study
from partwhole.studies.locate import ablations, peers, scoring, swaps
from partwhole.studies.runner import Lab
from partwhole.tasks.locate.metrics import Truth
from partwhole.training import checkpoint_manager


@pytest.mark.parametrize("make", [lambda photos: peers.template_finder(photos, [1]), peers.sift_finder])
def test_a_peer_finds_every_copy_of_a_textured_object_in_our_convention(make):
    pytest.importorskip("cv2")
    photo = functional.interpolate(torch.rand(1, 1, 14, 14), 56, mode="bicubic").clamp(0, 1)
    frames = [Frame(42, 48, 30), Frame(121, 50, -110)]
    scene = sum(warp_affine(photo, (frame @ Frame(-28, -28)).matrix(), (96, 164))[0] for frame in frames)
    finds = sorted(make({"a": photo})(scene)[:2], key=lambda find: find.frame.x)
    for find, frame in zip(finds, frames, strict=True):
        assert math.dist((find.frame.x, find.frame.y), (frame.x, frame.y)) < 1.2
        assert turn_between(find.frame.angle, frame.angle) < 2 and find.frame.scale == pytest.approx(1, abs=0.03)


def test_a_peer_gets_the_threshold_that_suits_it_best():
    finds = [scoring.Find("3", Frame(x, 0), score) for x, score in ((0, 9), (50, 7), (100, 3), (150, 2))]
    scene = scoring.Scene(None, [Truth("3", Frame(0, 0)), Truth("3", Frame(50, 0))])
    assert scoring.best_threshold(partwhole.load("pose-digits"), lambda image: finds, [scene], "f1") == 5


def test_the_whole_model_and_the_sliding_window_find_plain_digits():
    digits = [Truth("3", Frame(18, 20, 40)), Truth("4", Frame(48, 18, -120))]
    scenes = [scoring.Scene(digit_page(digits, (40, 66)), digits)]
    scores = ablations.ablate(partwhole.load("pose-digits"), scenes, scenes, "f1")
    assert scores["Whole model"] == 1 and scores["Without voting: the verifier in a sliding window"] > 0.6


def test_the_control_has_the_same_seams_as_the_swapped_face():
    faces = torch.rand(4, 1, 50, 40)
    control, swapped = swaps._pasted(faces, torch.tensor([0, 1, 0, 1]))
    assert torch.equal(control != faces, swapped != faces) and (control != faces).any()
    assert torch.equal(control[0, :, 19:27, 8:32], faces[2, :, 19:27, 8:32])
    assert torch.equal(swapped[0, :, 34:42, 8:32], faces[2, :, 19:27, 8:32])


def test_the_experiments_fill_their_tables(tmp_path, monkeypatch, made_up_mnist, few_scenes, sketches):
    """With tiny models, trained for a step or two."""
    pytest.importorskip("cv2")
    trained = Lab.trained

    def briefly(lab, name, data, *, model, minutes, **options):
        fields = TINY_FIELDS[model] | ({"threshold": 0.5} if model == "pose" else {})
        return trained(lab, name, data, model=model, epochs=1, model_options=fields, **options)

    monkeypatch.setattr(Lab, "trained", briefly)
    monkeypatch.setattr(Lab, "scaled", lambda lab, count, least=1: least)
    monkeypatch.setattr(checkpoint_manager, "draw_run", lambda *arguments: None)
    monkeypatch.setattr(peers, "_ANGLES", [0])
    only = ["turned_digits", "digit_scenes", "swapped_figures", "pieces"]
    with pytest.warns(UserWarning, match="F1 is only"):
        tables = first_seed(run_study(STUDIES["locate"], tmp_path, effort=0.01, only=only, device="cpu"))
    turned, scenes, _, figures, pieces, *_ = tables
    assert (len(turned), len(figures)) == (3, 2) and all(0 <= row["AUROC"] <= 1 for row in figures.values())
    assert (
        set(scenes)
        == set(pieces["generated-pieces, test"])
        == {"Pose capsules", "Template matching", "SIFT with RANSAC"}
    )
