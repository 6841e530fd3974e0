import pytest
import torch

from partwhole.data.transforms.matting import matte


def ring(paper=0.9, ink=0.3):
    image = torch.full((1, 3, 40, 40), paper)
    image[:, 1, 10:30, 12:28] = ink
    image[..., 16:24, 17:23] = paper
    return image


@pytest.mark.parametrize(("paper", "ink"), [(0.9, 0.3), (0.0, 0.1)])
def test_an_object_is_cut_from_a_plain_background_with_and_without_its_hole(paper, ink):
    found, solid = matte(ring(paper, ink), torch.ones(1, 2)), torch.zeros(40, 40)
    solid[10:30, 12:28] = 1
    assert found.is_cut_out and found.color.flatten().tolist() == pytest.approx([paper] * 3)
    assert torch.equal(found.foreground[0, 0], solid)
    assert torch.equal(found.opaque[0, 0], 1.0 * (ring(paper, ink)[0, 1] == ink))


def test_a_faint_shadow_and_the_padding_are_no_part_of_it():
    image = ring()
    image[..., 30:34, 12:28] -= 0.04
    image[..., :8] = image[..., 32:] = 0
    found = matte(image, torch.tensor([[0.6, 1]]))
    assert found.photo.sum() == 24 * 40 and found.foreground.sum() == 20 * 16


def test_a_cluttered_or_empty_photo_is_kept_whole_whatever_its_batch():
    found = matte(torch.cat([torch.rand(1, 3, 40, 40), ring(), ring(0.5, 0.5)]), torch.ones(3, 2))
    assert found.is_cut_out.flatten().tolist() == [False, True, False]
    assert found.foreground.sum((1, 2, 3)).tolist() == [1600, 320, 1600]
