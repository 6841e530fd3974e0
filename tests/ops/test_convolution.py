import pytest
import torch
from helpers import assert_close, exact_with_grads, with_grads
from torch.nn import functional

import partwhole
from partwhole.ops.convolution import conv2d


def path_of(images, weight, **options):
    return type(conv2d(images, weight.requires_grad_(), **options).grad_fn).__name__


def test_the_form_is_chosen_by_cost():
    weight = torch.randn(64, 64, 9, 9)
    assert path_of(torch.randn(32, 64, 20, 20), weight, stride=2) == "TiledConvolutionBackward"
    assert path_of(torch.randn(64, 8, 9, 9), torch.randn(4, 8, 1, 1)) == "ConvolutionBackward0"
    assert path_of(torch.randn(2, 1, 12, 12), torch.randn(32, 1, 5, 5)) == "_FirstLayerBackward"
    with partwhole.backend("reference"):
        assert path_of(torch.randn(32, 64, 20, 20), weight, stride=2) == "ConvolutionBackward0"


@pytest.mark.parametrize("shape", [(32, 32, 14, 13), (1, 32, 5, 5), (0, 32, 14, 14), (4, 1, 9, 9), (0, 1, 9, 9)])
@pytest.mark.parametrize("stride", [1, (2, 1), 7])
def test_every_form_matches_pytorch(shape, stride):
    tensors = torch.randn(shape), torch.randn(32, shape[1], 5, 5), torch.randn(32)
    found = with_grads(lambda *all_three: conv2d(*all_three, stride, (1, 2)), *tensors)
    assert_close(found, exact_with_grads(lambda *all_three: functional.conv2d(*all_three, stride, (1, 2)), *tensors))
    assert_close([conv2d(*tensors, stride, (1, 2), rectify=True)], [found[0].relu()])


def test_an_edit_through_data_is_seen():
    images, weight = torch.randn(32, 32, 14, 14), torch.nn.Parameter(torch.randn(32, 32, 5, 5))
    with torch.inference_mode():
        before = conv2d(images, weight)
    weight.data.mul_(2)
    with torch.inference_mode():
        assert torch.equal(conv2d(images, weight), 2 * before)


@pytest.mark.parametrize("shape", [(32, 64, 20, 20), (1, 64, 9, 9), (2, 1, 20, 20)])
def test_autocast_gives_its_own_dtype(shape):
    images, weight = torch.randn(shape), torch.randn(64, shape[1], 9, 9)
    with torch.autocast("cpu", torch.bfloat16):
        results = conv2d(images.bfloat16(), weight, stride=2)
    assert results.dtype == torch.bfloat16
    assert_close([results], [functional.conv2d(images, weight, stride=2)], 0.02)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 4, 9, 9), {}, r"\(batch, 3, height, width\).*\(2, 4, 9, 9\)"),
        ((2, 3, 4, 9), {}, r"at least 5×5.*\(2, 3, 4, 9\)"),
        ((2, 3, 9, 9), {"bias": torch.zeros(3)}, r"\(32,\).*\(3,\)"),
        ((2, 3, 9, 9), {"stride": 0}, "stride"),
        ((2, 3, 9, 9), {"padding": -1}, "padding"),
    ],
)
def test_bad_arguments_are_named(shape, options, message):
    with pytest.raises(ValueError, match=message):
        conv2d(torch.zeros(shape), torch.zeros(32, 3, 5, 5), **options)
