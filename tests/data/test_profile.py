import pytest
import torch
from torch.nn import functional

from partwhole.data import Split, make_figures
from partwhole.data.profile import profile
from partwhole.models.recipes import augmentation_for

LABELS = torch.arange(300) % 2


def stamped(shapes, anywhere):
    """Noisy images, each with its class's shape."""
    images = 0.4 + 0.05 * torch.rand(len(LABELS), 1, 24, 24)
    for image, label in zip(images, LABELS, strict=True):
        row, column = torch.randint(16, (2,)).tolist() if anywhere else (8, 8)
        image[0, row : row + 8, column : column + 8] += 0.4 * shapes[label]
    return profile(Split(images, LABELS), 2)


def test_textures_have_no_place_and_every_mirror():
    noise = torch.rand(len(LABELS), 1, 24, 24)
    images = torch.where(LABELS.view(-1, 1, 1, 1) == 0, noise, functional.avg_pool2d(noise, 3, 1, 1, False, False))
    found = profile(Split(images, LABELS), 2)
    assert (found.aligned, found.symmetries, found.drawings) == (False, {"hflip", "vflip", "transpose"}, None)
    assert found.mean == pytest.approx([0.5], abs=0.01)
    assert found.std == pytest.approx([float(images.std())], abs=0.01)


@pytest.mark.parametrize("anywhere", [False, True])
def test_arrows_are_never_mirrored_into_each_other(anywhere):
    wedge = torch.ones(4, 8).tril().repeat_interleave(2, 1)[:, :8]
    left = torch.cat([wedge, wedge.flip(0)])
    found = stamped([left, left.flip(1)], anywhere)
    assert found.symmetries == {"vflip"}
    assert found.aligned != anywhere


def test_a_fixture_that_every_image_shares_does_not_count_as_alignment():
    images = torch.rand(24, 24) * 0.6 + 0.05 * torch.rand(len(LABELS), 1, 24, 24)
    assert not profile(Split(images, LABELS), 2).aligned


def test_figures_are_drawings():
    figures = make_figures(200)
    found = profile(Split(figures.images, figures.labels), 10)
    assert found.background == "dark"
    assert 0.3 < found.drawings.extents[0] < found.drawings.extents[1] < 1


def test_lighting_is_left_alone_where_it_tells_the_classes_apart():
    images = 0.4 + 0.04 * LABELS.view(-1, 1, 1, 1) + 0.02 * torch.randn(len(LABELS), 1, 8, 8)
    assert augmentation_for(profile(Split(images, LABELS), 2)).brightness < 0.01
    assert (
        augmentation_for(profile(Split(images + 0.3 * torch.rand(len(LABELS), 1, 1, 1), LABELS), 2)).brightness > 0.08
    )
