"""The frames of generated scenes are true: each is measured back from the pixels."""

import csv
import math

import numpy as np
import pytest
import torch
from helpers import turn_between
from PIL import Image

from partwhole import InputError
from partwhole.data import write_pieces
from partwhole.data.synthetic.pieces import write_trays
from partwhole.data.synthetic.views import SceneStyle, compose_scenes


def arrow(side):
    """A bar about the centre, (3, side, side) on black: its upper half is red, and its lower half blue."""
    image, (top, middle, bottom) = torch.zeros(3, side, side), (side // 4, side // 2, 3 * side // 4)
    image[0, top:middle, 3 * side // 8 : 5 * side // 8] = image[2, middle:bottom, 3 * side // 8 : 5 * side // 8] = 1
    return image


def measured(red, blue, side):
    """The x, y, angle and scale of an arrow, from its two halves' pixels."""
    y, x = torch.meshgrid(*(torch.arange(length) + 0.5 for length in red.shape), indexing="ij")
    top, bottom = (torch.stack([(each * x).sum(), (each * y).sum()]) / each.sum() for each in (red, blue))
    right, down = (top - bottom).tolist()
    return *((top + bottom) / 2).tolist(), math.degrees(math.atan2(-right, -down)), math.hypot(right, down) / (side / 4)


@pytest.mark.parametrize("drawings", [False, True])
def test_each_object_lies_in_its_frame(drawings):
    style = SceneStyle(drawings=drawings, color_jitter=0, distortion=0, occlusion_prob=0)
    scenes, targets = compose_scenes(arrow(40).expand(48, -1, -1, -1), torch.arange(48), torch.ones(48, 2), style)
    assert scenes.shape == (12, 3, 80, 80) and 0 <= scenes.min() <= scenes.max() <= 1
    is_present = targets.labels >= 0
    assert 32 < len(targets.labels[is_present].unique()) == is_present.sum() < 48
    assert not targets.masks[~is_present].any()
    errors = []
    for scene, slot in is_present.nonzero().tolist():
        redness, mask = scenes[scene, 0] - scenes[scene, 2], targets.masks[scene, slot]
        x, y, angle, scale = measured(mask * (redness > 0.2), mask * (redness < -0.2), 40)
        true = targets.frames[scene, slot].tolist()
        errors.append([math.dist((x, y), true[:2]), turn_between(angle, true[2]), abs(math.log(scale) - true[3])])
    assert (torch.tensor(errors).median(0).values < torch.tensor([0.3, 3, 0.08])).all()


@pytest.mark.parametrize(("count", "channels"), [(1, 1), (61, 4)])
def test_the_ranges_are_kept_for_any_count_and_channels(count, channels):
    style, images = SceneStyle(max_angle=30, max_log_scale=0.1), torch.rand(count, channels, 24, 24)
    scenes, targets = compose_scenes(images, torch.zeros(count).long(), torch.ones(count, 2), style)
    assert scenes.shape == (math.ceil(count / 4), channels, 48, 48) and (targets.labels >= 0).sum() <= count
    shares = targets.frames[..., 2:].abs().amax((0, 1)) / torch.tensor([30, 0.1])
    assert (shares <= 1).all() and (count == 1 or (shares > 0.8).all())


def test_each_piece_on_a_tray_lies_in_the_frame_of_its_row(tmp_path):
    pixels = torch.cat([arrow(64), arrow(64).amax(0, keepdim=True)]).permute(1, 2, 0)
    sprite = Image.fromarray((255 * pixels).byte().numpy())
    write_trays(tmp_path / "test", {"arrow": [sprite]}, lambda rng: Image.new("RGB", (320, 240)), 7)
    rows = list(csv.DictReader((tmp_path / "test/frames.csv").read_text().splitlines()))
    assert len(rows) == 6 + 5 + 4 + 3 + 2 + 1 and (tmp_path / "test/6.jpg").exists()
    for row in rows:
        x, y = int(row["x"]), int(row["y"])
        crop = Image.open(tmp_path / "test" / row["file_name"]).crop((x - 24, y - 24, x + 24, y + 24))
        red, _, blue = torch.tensor(np.array(crop)).unbind(2)
        right, down, angle, scale = measured(1.0 * (red > 128), 1.0 * (blue > 128), 64)
        assert math.dist((right, down), (24, 24)) < 1 and turn_between(angle, float(row["angle"])) < 4
        assert scale == pytest.approx(float(row["scale"]), abs=0.1)


def test_pieces_are_the_same_every_time_and_replace_no_other_file(tmp_path):
    write_pieces(write_pieces(tmp_path, 1), 1)
    assert sorted(path.parent.name for path in tmp_path.glob("train/*/0.png")) == ["bracket", "key", "spanner"]
    assert (tmp_path / "test/0.jpg").read_bytes() != (tmp_path / "validation/0.jpg").read_bytes()
    (mine := tmp_path / "train/key/0.png").write_text("mine")
    with pytest.raises(InputError, match="would be replaced"):
        write_pieces(tmp_path, 1)
    assert mine.read_text() == "mine"
    with pytest.raises(InputError, match="trays is 0"):
        write_pieces(tmp_path, 0)
