"""What the commands show of two overlapping digits, with the shipped weights."""

import torch
from helpers import digit_page
from PIL import Image

from partwhole import Frame, Prediction
from partwhole.parsing import tree_picture
from partwhole.tasks.classify import prediction

DIGITS = {"3": Frame(15, 16), "7": Frame(21, 20)}


def write_pair(path):
    Image.fromarray((255 * digit_page(DIGITS.items(), (36, 36))[0]).byte().numpy()).save(path)
    return path


def test_predict_prints_each_labels_score_best_first(cli, tmp_path, monkeypatch):
    scores = {"1": 0.6, "3": 0.2, "7": 0.9}
    predictions = [Prediction(path="a", labels=("1", "7"), scores=scores), Prediction(path="b", scores={"3": 0.2})]
    monkeypatch.setattr(prediction, "predict_each", lambda *arguments: predictions)
    assert cli("predict", "multimnist", write_pair(tmp_path / "pair.png")).out == "a\t7;1\t0.900;0.600\nb\t\t0.200\n"


def test_parse_draws_each_whole_as_its_capsule_decodes_it(cli, tmp_path, monkeypatch):
    pair, shown, show = write_pair(tmp_path / "pair.png"), [], tree_picture.show
    monkeypatch.setattr(tree_picture, "show", lambda axes, pixels: shown.append((axes, pixels)) or show(axes, pixels))
    (tree,) = cli("parse", "multimnist", pair, "--out", tmp_path / "drawn", "--json").json_lines()
    wholes = [node["name"] for node in tree["nodes"] if node["parent"] is None]
    decoded = [torch.tensor(pixels[..., 0]) for axes, pixels in shown if "decoded" in axes.get_title()]
    assert sorted(wholes) == list(DIGITS)
    for name, image in zip(wholes, decoded, strict=True):
        errors = {each[0]: (image - digit_page([each], (36, 36))).square().sum() for each in DIGITS.items()}
        assert min(errors, key=errors.get) == name
