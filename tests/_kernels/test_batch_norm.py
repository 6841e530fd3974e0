import pytest
import torch
from helpers import assert_close, exact_with_grads, threads, with_grads
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from partwhole._kernels import batch_norm

pytestmark = pytest.mark.usefixtures("instruction_set")

sides, windows = st.integers(1, 19), st.tuples(st.integers(1, 2), st.integers(1, 2))


def fused(pool):
    return lambda *tensors: batch_norm.BatchNormRelu.apply(*tensors, pool, 1e-5)[0]


def plain(pool):
    return lambda *tensors: batch_norm.reference(*tensors, pool, 1e-5)


def layer(*shape):
    return torch.randn(shape), torch.randn(shape[1]), torch.randn(shape[1])


@given(st.integers(4, 9), st.sampled_from([16, 48]), sides, sides, windows, st.booleans(), st.booleans())
def test_outputs_and_gradients_match_the_reference(batch, channels, height, width, pool, has_ties, channels_last):
    images, weight, bias = layer(batch, channels, height, width)
    images = (4 * images).round() if has_ties else images
    images = images.contiguous(memory_format=torch.channels_last) if channels_last else images
    found, exact = with_grads(fused(pool), images, weight, bias), exact_with_grads(plain(pool), images, weight, bias)
    assert_close(found, exact, floor=1)


def test_a_large_mean_keeps_its_variance():
    images, weight, bias = layer(40, 16, 15, 15)
    _, *found = batch_norm.BatchNormRelu.apply(images + 1000, weight, bias, (2, 2), 1e-5)
    pooled = functional.max_pool2d((images + 1000).double(), 2, ceil_mode=True)
    assert_close(found, torch.var_mean(pooled, (0, 2, 3), correction=0)[::-1], 1e-5)


@pytest.mark.parametrize("pixel", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_a_nan_reaches_its_whole_channel_and_no_other(pixel):
    images, weight, bias = layer(2, 16, 4, 4)
    images[1, 3, pixel[0], pixel[1]] = torch.nan
    assert torch.equal(fused((2, 2))(images, weight, bias).isnan(), plain((2, 2))(images, weight, bias).isnan())


def test_second_derivatives_match_the_reference():
    def penalty(op):
        def of(*tensors):
            return torch.autograd.grad(op(*tensors).pow(3).sum(), tensors[0], create_graph=True)[0]

        return of

    tensors = layer(3, 16, 5, 4)
    assert_close(with_grads(penalty(fused((2, 1))), *tensors), exact_with_grads(penalty(plain((2, 1))), *tensors))


def test_any_number_of_threads_gives_the_same_bits():
    tensors, results = layer(33, 32, 21, 20), []
    for count in (1, 3):
        with threads(count):
            results.append(with_grads(fused((2, 2)), *tensors))
    assert all(map(torch.equal, *results))
