import copy
import pickle

import pytest
import torch
from helpers import assert_close, threads
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from partwhole import _reference
from partwhole._kernels.frozen import FrozenNetwork, Layer, Routing
from partwhole.ops import transformer
from partwhole.ops.transformer import dense_attention, fast_attention

pytestmark = pytest.mark.usefixtures("instruction_set")


def layer(inputs, outputs, kernel=(3, 3), **fields):
    filters = torch.randn(outputs, inputs, *kernel) / (inputs * kernel[0] * kernel[1]) ** 0.5
    return Layer(filters, torch.randn(outputs), torch.randn(outputs), **fields)


def reference(images, layers):
    features = 2 * images.double() - 1
    for each in layers:
        features = functional.conv2d(features, each.filters.double(), None, each.stride, each.padding)
        features = functional.max_pool2d(features, each.pool, ceil_mode=True)
        features = features * each.scales[:, None, None] + each.shifts[:, None, None]
        features = features.relu() if each.rectify else features
        if each.global_pool:
            features = torch.cat([features.mean((2, 3), True), features.amax((2, 3), True)], 1)
    return features.permute(0, 2, 3, 1)


def network(images, layers, *head):
    return FrozenNetwork(images.shape[1:], layers, [2] * images.shape[1], [-1] * images.shape[1], *head)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


CHANNELS = st.sampled_from([1, 3, 8, 20, 32, 48, 70])


@given(pairs(5, 40), CHANNELS, CHANNELS, pairs(1, 5), pairs(1, 2), pairs(0, 2), pairs(1, 2), st.integers(1, 3))
def test_any_convolution_gives_the_references_outputs(size, inputs, outputs, kernel, stride, padding, pool, count):
    images = torch.rand(3, inputs, *size)
    layers = [layer(inputs, outputs, kernel, stride=stride, padding=padding, pool=pool, rectify=True)]
    with threads(count):
        assert_close(network(images, layers)(images)[:1], [reference(images, layers)], floor=1)


@given(pairs(3, 45), CHANNELS, CHANNELS, pairs(0, 1), pairs(1, 2), st.booleans(), st.integers(1, 3))
def test_winograd_tiles_pool_and_stack(size, middle, outputs, padding, pool, global_pool, count):
    images = torch.rand(2, 9, *size)
    layers = [
        layer(9, middle, padding=padding, pool=pool, rectify=True),
        layer(middle, outputs, padding=(1, 1), global_pool=global_pool),
        layer(outputs * (1 + global_pool), 5, (1, 1)),
    ]
    frozen = network(images, layers)
    frozen(torch.full_like(images, torch.nan))  # which must leave nothing behind in its workspace
    with threads(count):
        assert_close(frozen(images)[:1], [reference(images, layers)], floor=1)


def test_a_long_filter_is_summed_a_row_at_a_time():
    images, layers = torch.rand(1, 300, 14, 17), [layer(300, 40, (9, 9), stride=(2, 1))]
    assert_close(network(images, layers)(images)[:1], [reference(images, layers)])


@given(st.integers(1, 5), st.sampled_from([3, 8]), st.integers(1, 12), st.sampled_from([5, 16]), st.integers(1, 4))
def test_routing_gives_the_references_parents_and_lengths(types, dim, parents, parent_dim, iterations):
    images, layers = torch.rand(3, 2, 7, 6), [layer(2, types * dim)]
    weight = 0.3 * torch.randn(20 * types, parents, parent_dim, dim)
    children = _reference.squash(reference(images, layers).reshape(3, -1, dim))
    exact = _reference.dynamic_routing(children, weight.double(), iterations)[0]
    assert_close(network(images, layers, dim, Routing(weight, iterations))(images), [exact, exact.norm(dim=2)])
    assert_close([network(images, layers, dim)(images)[0].view_as(children)], [children])


def test_copies_work_and_a_wrong_shape_is_refused():
    images, layers = torch.rand(2, 3, 9, 9), [layer(3, 4)]
    frozen = network(images, layers)
    for other in (copy.deepcopy(frozen), pickle.loads(pickle.dumps(frozen))):
        assert torch.equal(other(images.mT.contiguous().mT)[0], frozen(images)[0])
    with pytest.raises(ValueError, match="Expected images"):
        frozen(images[..., 1:])
    with pytest.raises(ValueError, match="Expected layers"):
        network(images, [layer(4, 4)])


@given(st.integers(1, 40), st.integers(1, 70), st.sampled_from([1, 24, 64]), st.sampled_from([7, 64]))
def test_dense_attention_gives_the_references_outputs(queries, keys, dim, value_dim):
    shapes = ((queries, dim), (keys, dim), (keys, value_dim))
    tensors = [2 * torch.randn(2, tokens, 3, width).transpose(1, 2) for tokens, width in shapes]
    exact = functional.scaled_dot_product_attention(*(each.double() for each in tensors), scale=0.3)
    assert_close([dense_attention(*tensors, 0.3)], [exact])


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"attn_mask": torch.eye(5) > 0}, {"scale": 2.0}])
def test_a_transformers_calls_keep_their_meaning(options, monkeypatch):
    calls = []
    monkeypatch.setattr(transformer, "dense_attention", lambda *inputs: calls.append(1) or dense_attention(*inputs))
    inputs, weight, bias = torch.randn(2, 3, 5, 8), torch.randn(8, 8), torch.randn(8)

    def block():
        projected = functional.linear(inputs, weight, bias), functional.linear(inputs, weight)
        return functional.scaled_dot_product_attention(*projected, inputs, **options)

    with fast_attention(inputs):
        found = block()
        weight.requires_grad_()
        assert block().requires_grad
    assert_close([found], [block().double()])
    assert len(calls) == (options.keys() <= {"scale"})
