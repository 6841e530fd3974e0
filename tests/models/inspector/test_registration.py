import random

import numpy as np
import pytest
import torch
from helpers import turn_between
from torch.nn import functional

from partwhole import Frame
from partwhole.data.synthetic.boards import board
from partwhole.geometry import warp_affine
from partwhole.models.inspector.template import foreground, learn_alignment

SIDE = 112
CENTRE = Frame(SIDE / 2, SIDE / 2)


def photo(seed, defect=None):
    image = board(random.Random(seed), 0, defect).image.reduce(4)
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255


def masks_of(images):
    """What is not the belt's grey, on a grid of patches."""
    return functional.avg_pool2d(((images - images[:, :, :1, :1]).abs().amax(1) > 0.2).float(), 4) > 0.3


def moved(image, motion):
    return warp_affine(image[None], (CENTRE @ motion @ CENTRE.inverse()).matrix(), padding_mode="border")


@pytest.fixture(scope="module")
def registration():
    images = torch.stack([photo(seed) for seed in range(5)])
    return learn_alignment(images, masks_of(images), always=False).registration


@pytest.mark.parametrize("angle", [0, 37, 90, 180, -121])
@pytest.mark.parametrize("defect", [None, "missing"])
def test_the_frame_moves_with_the_piece(registration, angle, defect):
    image, motion = photo(9, defect), Frame(3, -2, angle)
    before, after = (Frame(*registration(each)[0][0]) for each in (image[None], moved(image, motion)))
    expected = CENTRE @ motion @ CENTRE.inverse() @ before
    assert turn_between(after.angle, expected.angle) < 1
    assert (after.x, after.y) == pytest.approx((expected.x, expected.y), abs=0.5)


def test_an_empty_belt_matches_far_worse_than_a_piece_in_other_light(registration):
    belt = 0.6 + 0.02 * torch.randn(3, SIDE, SIDE)
    piece, empty, blank = registration(torch.stack([0.6 * photo(9) + 0.1, belt, torch.zeros_like(belt)]))[1]
    assert piece > 0.85 and empty < 0.2 and blank == 0


def test_a_stray_image_among_the_good_ones_does_not_spoil_the_template(registration):
    images = torch.stack([*(photo(seed) for seed in range(5)), torch.rand(3, SIDE, SIDE)])
    box = learn_alignment(images, masks_of(images), always=False).registration.box
    assert sorted(box) == pytest.approx(sorted(registration.box), abs=4)


def test_a_round_piece_is_centred():
    y, x = torch.meshgrid(*[torch.arange(SIDE) + 0.5] * 2, indexing="ij")
    centres = torch.tensor([[50.0, 60], [62, 48], [55, 55], [44, 52]])
    images = torch.stack([(((x - a).hypot(y - b) - 22).abs() < 8).float()[None] for a, b in centres])
    found = learn_alignment(images, functional.max_pool2d(images, 4)[:, 0] > 0, always=False).registration(images)[0]
    assert (found[:, :2] - centres).abs().max() < 2 and (found[:, 3] == 1).all()


def test_a_piece_that_lies_still_on_a_pattern_is_aligned_only_on_request():
    image, pattern = photo(0), torch.rand(3, SIDE // 2, SIDE // 2).repeat_interleave(2, 1).repeat_interleave(2, 2)
    masks = masks_of(image[None]).expand(3, -1, -1)
    images = image.where(masks[0].repeat_interleave(4, 0).repeat_interleave(4, 1), pattern).expand(3, -1, -1, -1)
    assert learn_alignment(images, masks, always=False) is None
    assert not learn_alignment(images, masks, always=True).is_plain


def test_the_foreground_is_what_the_edges_lack_even_if_it_touches_one():
    features = torch.eye(8)[0] + 0.05 * torch.randn(3, 10, 10, 8)
    assert foreground([features]) is None
    features[:, 4:, 3:7] = torch.eye(8)[1]
    assert torch.equal(foreground([features]), features[..., 1] == 1)
