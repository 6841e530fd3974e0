import re

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import partwhole
from partwhole.data import FIGURE_CLASSES, make_figures
from partwhole.storage.run_folder import SHIPPED, read_config


def seven(size, background, ink, place=(0.25, 0.2), scale=0.55, pen=0.05, mode="L"):
    image = Image.new(mode, size, background)
    points = (np.array([(0, 0), (0.9, 0), (0.35, 1.1)]) * scale + place) * min(size)
    ImageDraw.Draw(image).line(points.ravel().tolist(), ink, max(2, round(pen * min(size))))
    return image


def photographed(image):
    shade = np.linspace(0.6, 0.85, image.width)[:, None] + np.random.default_rng(0).normal(
        0, 0.015, (image.height, 1, 1)
    )
    return Image.fromarray((np.asarray(image) * shade).astype(np.uint8))


def test_a_digit_like_the_training_ones_needs_no_change(recwarn):
    (found,) = partwhole.predict("mnist", seven((28, 28), 0, 255))
    assert (found.label, found.unfamiliar, found.warning, len(recwarn)) == ("7", False, None, 0)


@pytest.mark.parametrize(
    "image",
    [
        seven((28, 28), 255, 0),
        seven((300, 300), 255, 0, pen=0.007),
        seven((128, 128), (0, 0, 0, 0), "black", mode="RGBA"),
        photographed(seven((640, 480), "white", "navy", place=(0.1, 0.1), scale=0.2, pen=0.015, mode="RGB")),
    ],
)
def test_a_digit_on_paper_is_read_and_its_polarity_named(image):
    with pytest.warns(UserWarning, match="polarity was inverted"):
        (found,) = partwhole.predict("mnist", image)
    assert (found.label, found.unfamiliar) == ("7", False)


@pytest.mark.filterwarnings("ignore")
def test_blank_pages_and_noise_are_unfamiliar():
    images = torch.cat([torch.zeros(1, 1, 28, 28), torch.ones(1, 1, 28, 28), torch.rand(60, 1, 28, 28)])
    assert all(found.unfamiliar for found in partwhole.predict("mnist", images))


def test_two_overlapping_digits_are_named_and_drawn_apart():
    zero = Image.new("L", (36, 36))
    ImageDraw.Draw(zero).ellipse((14, 9, 29, 28), outline=255, width=3)
    layers = torch.tensor(np.stack([zero, seven((36, 36), 0, 255, (0.17, 0.22), 0.45, 0.06)])) / 255
    pair, model = layers.amax(0)[None], partwhole.load("multimnist")
    scores = partwhole.predict("multimnist", pair)[0].scores
    assert set(sorted(scores, key=scores.get)[-2:]) == {"0", "7"}
    assert {node.name for node in model.parse(pair).roots} >= {"0", "7"}
    with torch.no_grad():
        drawn = model.decode(model(pair[None]).capsules.expand(2, -1, -1), torch.tensor([0, 7]))
    assert (drawn * layers).sum((2, 3)).argmax(1).tolist() == [0, 1]


def test_new_figures_are_named():
    figures = make_figures(50, seed=12345)
    found = partwhole.predict("Figures", figures.images)
    assert [each.label for each in found] == [FIGURE_CLASSES[label] for label in figures.labels]


def test_scoring_shipped_weights_writes_nothing_into_the_package():
    figures, before = make_figures(10), sorted(SHIPPED.rglob("*"))
    assert partwhole.evaluate("figures", (figures.images, [FIGURE_CLASSES[k] for k in figures.labels]))["accuracy"] == 1
    assert sorted(SHIPPED.rglob("*")) == before
    assert sum(path.stat().st_size for path in before) < 8e6


def test_a_run_of_the_same_name_comes_first(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    partwhole.save(run.model, "mnist")
    assert partwhole.load("mnist").classes == ("0", "1", "2")


def test_no_shipped_config_names_a_folder_and_a_backbone_is_pinned():
    for folder in SHIPPED.iterdir():
        assert not re.search(r'": "(/|[A-Z]:)', (folder / "config.json").read_text("utf-8")), folder
    assert re.fullmatch("[0-9a-f]{40}", read_config("glom-photos").model_config["backbone_commit"])
