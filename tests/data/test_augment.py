import torch

from partwhole.data.augment import Augmentation
from partwhole.data.ground import common_ground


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


def test_a_light_ground_gets_no_black_border():
    images = torch.ones(8, 3, 10, 10)
    torch.testing.assert_close(Augmentation(3, 30, 0.2, 0.2)(images, torch.Generator()), images)


def test_the_ground_is_named_only_where_images_agree():
    dark = torch.zeros(10, 1, 8, 8, dtype=torch.uint8)
    dark[..., 1:-1, 1:-1] = 255
    found = [common_ground(images) for images in (dark, 1 - dark / 255, torch.cat([dark, 255 - dark]), dark * 0 + 128)]
    assert found == ["dark", "light", None, None]
