import pytest
import torch
from helpers import digit_page

from partwhole import Frame
from partwhole.data.transforms.pages import as_ink, with_white_strokes

INK = digit_page([("3", Frame(20, 40)), ("7", Frame(105, 50))])
SHADE = torch.linspace(0.45, 0.95, 128)


def test_ink_on_black_is_left_alone():
    page, is_changed = as_ink(INK, 28)
    assert torch.equal(page, INK) and not is_changed


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("page", [1 - INK, SHADE * (1 - 0.7 * INK), 1 - SHADE * (1 - 0.7 * INK) * 0.9])
def test_any_paper_becomes_black_and_the_ink_white_in_light_and_shade(page, channels):
    ink, is_changed = as_ink(page.expand(channels, -1, -1) + 0.005 * torch.randn(channels, 96, 128), 28)
    assert is_changed and ink.shape == (channels, 96, 128)
    assert ink[:, INK[0] == 0].mean() < 0.01 and ink[:, INK[0] == 1].min() > 0.85


def test_the_grain_of_bare_paper_stays_dark():
    assert with_white_strokes(as_ink(SHADE + 0.005 * torch.randn(1, 96, 128), 28)[0][None]).mean() < 0.02


def test_faded_strokes_are_brightened():
    assert (with_white_strokes(0.3 * INK[None]) - INK).abs().max() < 0.1
