import numpy as np
import pytest
import torch
from helpers import bar_image
from PIL import Image

import partwhole
from partwhole.data import DataSet, make_solids

AUTOENCODER = ("--model", "transforming-autoencoder")


def centre(path):
    ink = np.asarray(Image.open(path).convert("L"), float) ** 2
    return np.array([(ink.sum(1 - axis) * np.arange(len(ink))).sum() / ink.sum() for axis in (0, 1)])


@pytest.mark.parametrize(
    "options",
    [
        ("--model", "matrix", "--set", "widths=[8,4,4,4]"),
        (
            "--routing",
            "early-exit",
            "--set",
            "capsule_layers=4 share_weights=true none_of_the_above=true mask_ratio=0.2",
        ),
    ],
)
def test_a_classifier_trains_and_goes_through_every_command(cli, bars, options):
    assert cli("train", bars, *options, "--epochs", 6, "--batch-size", 16, "--out", "run").status == 0
    (report,) = cli("evaluate", "run", "--json").json_lines()
    assert report["accuracy"] > 0.7 and min(report["alive"]) > 0.2
    assert (len(report["alive"]), report["iterations"] is None) == ((4, True) if "matrix" in options else (6, False))
    Image.fromarray(bar_image(1, 2)).save("upright.png")
    assert cli("predict", "run", "upright.png", "--csv").out.splitlines()[1].startswith("upright.png,1,")
    (tree,) = cli("parse", "run", "upright.png", "--json", "--out", "drawn").json_lines()
    assert [node["name"] for node in tree["nodes"] if node["parent"] is None] == ["1"]


def test_a_shift_autoencoder_learns_from_unlabelled_images_to_move_them(cli, tmp_path):
    images = np.zeros((400, 28, 28), np.uint8)
    for image, (top, left) in zip(images, np.random.default_rng(0).integers(8, 14, (400, 2)), strict=True):
        image[top : top + 6, left : left + 6] = 255
    np.savez("squares.npz", train_images=images)
    fields = "motion=shift capsules=4 upper_capsules=2"
    length = ("--epochs", 70, "--learning-rate", 0.01)
    assert cli("train", "squares.npz", *AUTOENCODER, "--set", fields, *length, "--out", "run").status == 0
    assert {"fields.png", "poses.png", "transformations.png"} <= {path.name for path in (tmp_path / "run").iterdir()}
    (report,) = cli("evaluate", "run", "--json").json_lines()
    assert report["error_ratio"] < 1 / 3 and report["upper_error_ratio"] < 1 / 3 and report["r_squared"] > 0.8

    Image.fromarray(images[0]).save("square.png")
    move = ("transform", "run", "square.png", "--right", 3, "--down", -2)
    assert cli(*move, "--out", "all.png").status == cli(*move, "--capsule", 0, "--out", "one.png").status == 0
    assert centre("all.png") - centre("square.png") == pytest.approx([-2, 3], abs=0.5)
    assert (tmp_path / "all.png").read_bytes() != (tmp_path / "one.png").read_bytes()
    for extra, cause in [(("--rotation", 5), "--right, --down"), (("--capsule", 4), "0 to 3")]:
        assert cause in cli(*move, *extra, "--out", "new.png").err
    assert "overwrite" in cli(*move, "--out", "all.png").err
    assert "matrix" in cli("predict", "run", "square.png").err and "glom" in cli("parse", "run", "square.png").err
    assert "transforming-autoencoder" in cli("transform", "mnist", "square.png", "--out", "new.png").err


def test_views_make_a_viewpoint_autoencoder_and_nothing_else_does(cli, bars, tmp_path):
    split = make_solids(size=10).split()
    data = DataSet("", tuple("abcde"), train=split.take((split.labels < 4).nonzero()[:, 0]), test=split)
    run = partwhole.train(data, model=AUTOENCODER[1], epochs=12, out="run", model_options={"capsules": 6}, quiet=True)
    report = partwhole.evaluate(run.folder, data, quiet=True)
    assert (
        run.model.config.motion == "viewpoint" and max(report["per_class"][name]["error_ratio"] for name in "ae") < 0.8
    )
    assert cli("transform", "run", "run/example.png", "--azimuth", 40, "--out", "turned.png").status == 0
    assert Image.open("turned.png").size == (20, 10)
    assert not cli("transform", "run", "turned.png", "--azimuth", 90, "--out", "far.png").err
    assert "more than any in" in cli("transform", "run", "turned.png", "--elevation", 30, "--out", "high.png").err
    assert "solids" in cli("train", bars, *AUTOENCODER, "--set", "motion=viewpoint", "--out", "other").err
    assert not (tmp_path / "other").exists()
    with pytest.raises(ValueError, match="Pairs"):
        run.model.loss(torch.rand(2, 2, 10, 10))
