import io

import numpy as np
import pytest
import torch
from helpers import TINY, small_model
from PIL import Image

import partwhole
from partwhole.data import Split
from partwhole.drawing.sheets import plain
from partwhole.parsing.tree_picture import parse_tree
from partwhole.tasks.classify.pictures import confusion, decoder_pictures


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB")).astype(int)


def test_a_plain_picture_keeps_every_pixel():
    values = torch.randint(256, (3, 5, 7))
    assert np.array_equal(pixels(plain(values / 255)), values.permute(1, 2, 0))


@pytest.mark.parametrize("channels", [3, 4])
def test_class_names_stay_text_and_parts_are_coloured(channels):
    model, image = (
        small_model("compact", image_shape=(channels, 9, 30)),
        torch.rand(1, 9, 30).expand(channels, -1, -1),
    )
    model.classes = (r"$\unknown{$",) * 3  # as mathematics, this could not be drawn
    drawn = pixels(parse_tree(image, model.parse(image)))
    assert (np.ptp(drawn, axis=2) > 50).mean() > 0.005


@pytest.mark.filterwarnings("error")
def test_any_class_name_can_be_drawn():
    names = ["K\udce4fer", "猫", "$\\oops$", "long " * 50]
    assert Image.open(io.BytesIO(confusion(torch.eye(4).int().tolist(), names))).width < 1000


def test_sheets_of_large_images_hold_only_thumbnails(monkeypatch, sketches):
    model = partwhole.create_model(
        "compact", image_shape=(1, 200, 400), num_classes=2, **TINY | {"class_dim": 2}
    ).eval()
    split, sizes = Split(torch.rand(2, 1, 200, 400), torch.arange(2)), []
    monkeypatch.setattr("partwhole.tasks.classify.pictures.show", lambda axes, pixels: sizes.append(pixels.shape[:2]))
    with torch.no_grad():
        decoder_pictures(model, split, torch.arange(2))
    assert sizes == [(2 * 98, 2 * 194), (2 * 98, 11 * 194)]  # cells of 96×192, and their margins
