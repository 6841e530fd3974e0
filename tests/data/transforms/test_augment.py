import pytest
import torch

from partwhole.data.transforms.augment import Augmentation
from partwhole.data.transforms.background import common_background


def ink_positions(augmentation, height, width, row, column):
    images = torch.zeros(400, 1, height, width)
    images[:, 0, row, column] = 1
    moved = augmentation(images, torch.Generator().manual_seed(0))[:, 0]
    grid = torch.cartesian_prod(torch.arange(height), torch.arange(width)).float()
    return moved, moved.flatten(1) @ grid / moved.sum((1, 2))[:, None]


def test_shifts_are_whole_pixels_and_cover_the_range():
    moved, positions = ink_positions(Augmentation(shift=2), 12, 20, 5, 9)
    torch.testing.assert_close(moved.amax((1, 2)), torch.ones(400))
    shifts = {tuple(shift) for shift in (positions.round() - torch.tensor([5, 9])).tolist()}
    assert shifts == {(y, x) for y in range(-2, 3) for x in range(-2, 3)}


def test_rotation_does_not_stretch_an_oblong_image():
    _, positions = ink_positions(Augmentation(rotation=90), 21, 41, 10, 27)
    offsets = positions - torch.tensor([10, 20])
    torch.testing.assert_close(offsets.norm(dim=1), torch.full((400,), 7.0), atol=0.2, rtol=0)
    assert offsets[:, 0].abs().max() > 6.8


def test_a_light_background_gets_no_black_border():
    images = torch.ones(8, 3, 10, 10)
    torch.testing.assert_close(Augmentation(3, 30, 0.2, 0.2)(images, torch.Generator()), images)


def test_the_background_is_named_only_where_images_agree():
    dark = torch.zeros(10, 1, 8, 8)
    dark[..., 1:-1, 1:-1] = 1
    found = [common_background(images) for images in (dark, 1 - dark, torch.cat([dark, 1 - dark]), dark * 0 + 0.5)]
    assert found == ["dark", "light", None, None]


@pytest.mark.parametrize(("name", "moved"), [("hflip", (2, 7)), ("vflip", (8, 3)), ("transpose", (3, 2))])
def test_a_flip_applies_to_about_half_of_the_images(name, moved):
    _, positions = ink_positions(Augmentation(**{name: True}), 11, 11, 2, 3)
    places = [tuple(place) for place in positions.round().tolist()]
    assert set(places) == {(2, 3), moved}
    assert 160 < places.count(moved) < 240


def test_a_share_of_the_images_stays_sharp():
    moved, _ = ink_positions(Augmentation(shift=1, rotation=30, zoom=0.2, skip_affine_prob=0.25), 21, 21, 4, 4)
    assert 70 < (moved.amax((1, 2)) > 0.9999).sum() < 130


def test_lighting_changes_stay_within_their_bounds():
    images = torch.tensor([0.4, 0.6]).expand(300, 1, 1, 2)
    lit = Augmentation(brightness=0.1, contrast=0.3)(images, torch.Generator().manual_seed(0)).flatten(1)
    assert 0.09 < (lit.mean(1) - 0.5).abs().max() <= 0.1001
    assert 0.28 < (lit.diff() / 0.2).log().abs().max() <= 0.3001
