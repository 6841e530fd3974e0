import pytest
import torch
from helpers import assert_close

from partwhole import InputError
from partwhole.data import flat_motion, make_solids, view_motion
from partwhole.data.synthetic.solids import _render, camera
from partwhole.data.transforms.motions import apply_motion, flat_pairs, view_pairs


@pytest.fixture(scope="module")
def solids():
    return make_solids(range(6, 8), size=12)


def test_solids_have_every_view_of_distinct_toys_in_frame(solids):
    assert solids.images.shape == (2 * 5 * 18 * 9, 2, 12, 12) and solids.lightings.unique().tolist() == [0, 1]
    assert len(solids.split().views.unique(dim=0)) == len(solids.images.unique(dim=0)) == 1620
    assert solids.images.amax((2, 3)).min() > 60 and solids.images[..., [0, -1], [0, -1]].max() == 0
    assert (solids.images[:, 0] != solids.images[:, 1]).any((1, 2)).all()
    assert torch.equal(make_solids(range(7, 8), size=12).images, solids.images[810:])
    with pytest.raises(InputError, match="cannot be drawn"):
        make_solids(range(0))


@pytest.mark.parametrize("is_box", [False, True])
def test_a_piece_is_drawn_where_the_camera_puts_it_and_lit_from_the_lights_side(is_box):
    centre, view = torch.tensor([0.5, 0.2, -0.3]), camera(torch.tensor(40), torch.tensor(30))
    piece = is_box, torch.eye(3) / 0.25, centre, 1.0
    left, right = (_render([piece], view[None], torch.tensor([x, 0, 0.6]), 44)[0].float() for x in (-0.8, 0.8))
    x, y, _ = (view @ centre * 20).tolist()
    assert (left > 20).nonzero().float().mean(0).tolist() == pytest.approx([21.5 - y, 21.5 + x], abs=0.5)
    assert (left - right)[:, : round(22 + x)].sum() > 0 > (left - right)[:, round(22 + x) :].sum()


def test_near_things_lie_further_right_in_the_left_eye(monkeypatch):
    monkeypatch.setattr(
        "partwhole.data.synthetic.solids._random_instance",
        lambda *_: [(False, torch.eye(3) / 0.2, torch.tensor([0, 0.4, 0.7]), 1)],
    )
    left, right = make_solids(size=16).images[0].float().sum(1)
    assert left @ torch.arange(16.0) / left.sum() > 0.3 + right @ torch.arange(16.0) / right.sum()


def test_a_view_pair_is_one_toy_and_its_motion_takes_one_camera_to_the_other(solids):
    split, indices = solids.split(), torch.arange(0, 1620, 50)
    _, pairs = view_pairs(split, indices)
    partners = torch.cdist(pairs.after.flatten(1), split.images.flatten(1) / 255).argmin(1)
    assert (split.views[partners, 0] == split.views[indices, 0]).all() and (partners != indices).all()
    assert_close([pairs.motions @ camera(*split.views[indices, 1:].T)], [camera(*split.views[partners, 1:].T)])
    before, after = camera(torch.tensor([100, 130]), torch.tensor([50, 40]))
    assert_close([view_motion(30, -10) @ before], [after])


def test_flat_motions_go_right_down_and_clockwise_and_join_each_pair():
    image = torch.zeros(1, 1, 9, 15)
    image[0, 0, 4, 10] = 1
    assert (apply_motion(image, flat_motion((2, -1), rotation=90)[None])[0, 0] > 0.9).nonzero().tolist() == [[6, 9]]
    blobs = torch.nn.functional.pad(torch.rand(8, 1, 10, 10), [9] * 4)
    for affine in (False, True):
        before, pairs = flat_pairs(blobs, affine)
        torch.testing.assert_close(apply_motion(before, pairs.motions), pairs.after, atol=1e-3, rtol=0)
