import dataclasses
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from partwhole import Frame, InputError
from partwhole.geometry import similarity_matrix, warp_affine

frames = st.builds(Frame, st.floats(-500, 500), st.floats(-500, 500), st.floats(-720, 720), st.floats(0.1, 10))
POINTS = torch.tensor([[0, 0], [1, 0], [-3.5, 20]], dtype=torch.float64)


def assert_same(first, second):
    assert_close(first.matrix(), second.matrix())


def about_centre(width, height, **motion):
    centre = Frame(width / 2, height / 2)
    return centre @ Frame(**motion) @ centre.inverse()


def test_a_frame_scales_then_turns_counter_clockwise_on_the_screen_then_moves():
    right_and_down = Frame(10, 20, angle=90, scale=2).apply([[1, 0], [0, 1]])
    assert_close(right_and_down, torch.tensor([[10, 18], [12, 20]], dtype=torch.float64))  # now up, and right


@given(frames, frames, frames)
def test_frames_form_a_group_that_acts_on_points(a, b, c):
    assert_close((a @ b).apply(POINTS), a.apply(b.apply(POINTS)))
    assert_same((a @ b) @ c, a @ (b @ c))
    assert_same(a @ a.inverse(), Frame())
    assert_same(a.inverse() @ a, Frame())
    assert -180 < (a @ b).angle <= 180


@given(frames)
def test_a_frame_and_its_matrix_convert_both_ways(frame):
    assert_close(frame.apply(POINTS), POINTS @ frame.matrix()[:, :2].T + frame.matrix()[:, 2])
    assert_same(Frame.from_matrix(frame.matrix()), frame)
    assert_same(Frame.from_matrix(frame.matrix().tolist()), frame)
    assert Frame.from_matrix(frame.matrix().float().numpy()).scale == pytest.approx(frame.scale)


def test_a_frame_holds_plain_numbers_and_one_angle_for_each_direction():
    frame = Frame(torch.tensor(1.5), np.float32(2), -180, 3)
    assert json.dumps(dataclasses.astuple(frame)) == "[1.5, 2.0, 180.0, 3.0]"
    assert len({Frame(angle=angle) for angle in (-90, 270, 630)}) == 1


def test_points_keep_their_dtype_and_gradient_or_become_float64():
    points = torch.ones(4, 3, 2, requires_grad=True)
    with torch.autocast("cpu"):
        moved = Frame(1000.25, scale=2).apply(points)
    assert moved.dtype == torch.float32 and (moved[..., 0] == 1002.25).all()
    assert (torch.autograd.grad(moved.sum(), points)[0] == 2).all()
    assert Frame(0.5).apply(torch.tensor([1, 2])).tolist() == [1.5, 2]
    assert Frame(0.5).apply(np.array([[1, 2]])[:, ::-1]).tolist() == [[2.5, 1]]


@pytest.mark.parametrize("fields", [{"scale": 0}, {"scale": -1}, {"x": float("nan")}, {"angle": float("inf")}])
def test_an_impossible_frame_is_refused(fields):
    with pytest.raises(InputError, match="not a valid frame"):
        Frame(**fields)


@pytest.mark.parametrize("linear", [[[1, 0], [0, -1]], [[1, 0.1], [0, 1]], [[1, 0], [0, 1.1]], [[0, 0], [0, 0]]])
def test_a_matrix_that_is_no_similarity_is_refused(linear):
    with pytest.raises(InputError):
        Frame.from_matrix([[*row, 0] for row in linear])


def test_batched_matrices_broadcast_and_match_single_frames():
    angles, scales = 360 * torch.rand(3, 1, dtype=torch.float64), 0.5 + torch.rand(4, dtype=torch.float64)
    expected = torch.stack([Frame(0.1, 2, angle, scale).matrix() for angle in angles[:, 0] for scale in scales])
    assert_close(similarity_matrix(0.1, 2, angles, scales), expected.view(3, 4, 2, 3), atol=1e-12, rtol=0)
    assert_close(similarity_matrix(angle=torch.tensor([90])), torch.tensor([[[0.0, 1, 0], [-1, 0, 0]]]))
    assert similarity_matrix(angle=torch.zeros(2, device="meta")).is_meta


@given(st.builds(Frame, st.floats(-4, 4), st.floats(-4, 4), st.floats(-180, 180), st.floats(0.8, 1.5)))
def test_a_warp_moves_a_blob_to_where_the_frame_moves_its_centre(motion):
    def pixel_centres(width, height):
        return torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), -1) + 0.5

    centre, frame = torch.tensor([17.3, 13.9]), Frame(32, 28) @ motion @ Frame(-20, -12)
    blob = (-(pixel_centres(40, 24) - centre).square().sum(-1) / 8).exp()
    warped = warp_affine(blob[None, None], frame.matrix(), (56, 64))[0, 0]
    found = (warped[..., None] * pixel_centres(64, 56)).sum((0, 1)) / warped.sum()
    assert_close(found, frame.apply(centre), atol=0.03, rtol=0)
    assert warped.sum() / blob.sum() == pytest.approx(frame.scale**2, rel=0.02)


def test_each_image_takes_its_own_affine_map():
    images = torch.rand(3, 2, 6, 6)
    mirror = torch.tensor([[-1, 0, 6], [0, 1, 0]])
    warped = warp_affine(images, torch.stack([about_centre(6, 6, angle=90).matrix(), mirror, Frame(2).matrix()]))
    shifted = torch.nn.functional.pad(images[2], (2, -2))
    assert_close(warped, torch.stack([images[0].rot90(1, (1, 2)), images[1].flip(2), shifted]))
    assert_close(warp_affine(images, Frame(9).matrix(), padding_mode="border"), images[..., :1].expand_as(images))
    assert warp_affine(images[:0], mirror, (2, 3)).shape == (0, 2, 2, 3)


@pytest.mark.parametrize(("dtype", "high"), [(torch.bool, 2), (torch.uint8, 256), (torch.int64, 2**31)])
def test_a_mask_keeps_its_labels(dtype, high):
    masks, turn = torch.randint(high, (2, 1, 5, 8)).to(dtype), Frame(0, 8, 90).matrix()
    assert_close(warp_affine(masks, turn, (8, 5), mode="nearest"), masks.rot90(1, (2, 3)))
    with pytest.raises(TypeError, match="nearest"):
        warp_affine(masks, turn)


def test_half_precision_does_not_blur_positions():
    images = (torch.arange(1000) % 2).bfloat16().view(1, 1, 1, -1)
    with torch.autocast("cpu"):
        assert_close(warp_affine(images, Frame().matrix()), images, atol=1e-3, rtol=0)


def test_a_warp_has_gradients_for_images_and_frames():
    images = torch.rand(1, 1, 4, 5, dtype=torch.float64, requires_grad=True)
    fields = torch.tensor([0.3, -0.2, 17, 1.1], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x, frame: warp_affine(x, similarity_matrix(*frame)), (images, fields))
