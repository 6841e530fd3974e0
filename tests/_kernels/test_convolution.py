import pytest
import torch
from helpers import assert_close, exact_with_grads, threads, with_grads
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from partwhole._kernels import first_layer, native
from partwhole._kernels.convolution import Geometry, TiledConvolution

pytestmark = pytest.mark.usefixtures("instruction_set")

LAYOUTS = [
    lambda tensor: tensor,
    lambda tensor: tensor.contiguous(memory_format=torch.channels_last),
    lambda tensor: tensor.mT.contiguous().mT,
    lambda tensor: tensor.repeat_interleave(2, 3)[..., ::2],
]
layouts = st.sampled_from(LAYOUTS)
channels = st.sampled_from([1, 3, 8, 16, 21, 32, 40])


@st.composite
def axes(draw):
    kernel = draw(st.integers(1, 9))
    padding = draw(st.integers(0, kernel + 1))
    geometry = Geometry(
        draw(st.integers(max(1, kernel - 2 * padding), 22)), kernel, draw(st.integers(1, min(kernel, 3))), padding
    )
    return geometry, draw(st.sampled_from(geometry.tile_sizes(10) or [1]))


def tiled(y, x, tile):
    return lambda images, weight: TiledConvolution.apply(images, weight, y, x, tile)


def check(images, weight, y, x, tile):
    def direct(images, weight):
        return functional.conv2d(images, weight, None, (y.stride, x.stride), (y.padding, x.padding))

    assert_close(with_grads(tiled(y, x, tile), images, weight), exact_with_grads(direct, images, weight), floor=1)


@given(st.integers(1, 4), channels, channels, axes(), axes(), layouts, layouts)
def test_any_geometry_and_layout_matches_conv2d(batch, inputs, outputs, y, x, image_layout, weight_layout):
    images = image_layout(torch.randn(batch, inputs, y[0].input_size, x[0].input_size))
    weight = weight_layout(torch.randn(outputs, inputs, y[0].kernel, x[0].kernel))
    check(images, weight, y[0], x[0], (y[1], x[1]))


@pytest.mark.parametrize(
    ("batch", "inputs", "outputs", "geometry", "tile"),
    [
        pytest.param(3, 256, 256, Geometry(20, 9, 2, 0), 6, id="the paper's, in several blocks of channels"),
        pytest.param(35, 32, 48, Geometry(14, 3, 1, 1), 7, id="a block of tiles ends inside an image"),
        pytest.param(33, 100, 250, Geometry(11, 9, 2, 0), 1, id="several blocks of tiles"),
        pytest.param(131, 40, 1000, Geometry(9, 2, 1, 0), 8, id="several blocks of both"),
    ],
)
def test_work_in_blocks_matches_conv2d(batch, inputs, outputs, geometry, tile):
    images = LAYOUTS[1](torch.randn(batch, inputs, geometry.input_size, geometry.input_size).relu())
    check(images, torch.randn(outputs, inputs, geometry.kernel, geometry.kernel), geometry, geometry, (tile, tile))


@pytest.mark.parametrize("wanted", [0, 1])
def test_either_gradient_alone_is_as_with_both(wanted):
    geometry, tensors = Geometry(14, 3, 1, 1), [torch.randn(13, 8, 14, 14), torch.randn(8, 8, 3, 3)]
    op = tiled(geometry, geometry, (7, 7))
    alone = with_grads(lambda tensor: op(*tensors[:wanted], tensor, *tensors[wanted + 1 :]), tensors[wanted])
    assert torch.equal(alone[1], with_grads(op, *tensors)[1 + wanted])


def test_earlier_calls_leave_nothing_in_the_work_space():
    geometry = Geometry(12, 5, 2, 1)
    op, images, weight = tiled(geometry, geometry, (3, 3)), torch.randn(3, 5, 12, 12), torch.randn(7, 5, 5, 5)
    before = with_grads(op, images, weight)
    with_grads(op, torch.full((4, 32, 12, 12), torch.nan), torch.full((32, 32, 5, 5), torch.nan))
    assert all(map(torch.equal, before, with_grads(op, images, weight)))


def test_any_number_of_threads_gives_the_same_bits_in_the_first_layer():
    images, weight, results = torch.rand(40, 1, 14, 14), torch.randn(32, 1, 3, 3), []
    for count in (1, 3):
        with threads(count):
            results.append(
                with_grads(lambda each: first_layer.first_layer(images, each, None, (1, 1), (1, 1), True), weight)
            )
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_threads_that_divide_the_batch_change_only_the_rounding_of_the_filters_gradient(layout):
    geometry, results = Geometry(14, 3, 1, 1), []
    op = tiled(geometry, geometry, (7, 7))
    images, weight = torch.rand(41, 20, 14, 14), torch.randn(24, 20, 3, 3).contiguous(memory_format=layout)
    for count in (1, 3, 3):
        with threads(count):
            results.append(with_grads(op, images, weight))
    assert all(map(torch.equal, results[0][:2], results[1][:2]))
    assert all(map(torch.equal, results[1], results[2]))
    assert_close(results[1][2:], [results[0][2].double()])
    with threads(3):
        assert torch.equal(with_grads(lambda each: op(each, weight), images)[1], results[1][1])
        assert torch.equal(with_grads(lambda each: op(images, each), weight)[1], results[1][2])


@given(st.integers(1, 5), st.integers(1, 4), st.integers(1, 3), axes(), axes(), layouts, st.booleans())
def test_the_first_layer_matches_conv2d(batch, inputs, strips, y, x, layout, rectify):
    (y, _), (x, _), outputs = y, x, strips * native.library().STRIP
    images = layout(torch.rand(batch, inputs, y.input_size, x.input_size))
    weight, bias = layout(torch.randn(outputs, inputs, y.kernel, x.kernel)), torch.randn(outputs)
    stride, padding = (y.stride, x.stride), (y.padding, x.padding)

    def fused(weight, bias):
        return first_layer.first_layer(images, weight, bias, stride, padding, rectify)

    def direct(weight, bias):
        results = functional.conv2d(images.double(), weight, bias, stride, padding)
        return results.relu() if rectify else results

    assert_close(with_grads(fused, weight, bias), exact_with_grads(direct, weight, bias))


@pytest.mark.parametrize(("kernel", "pixels"), [(2, 17), (3, 16), (4, 17), (5, 12)])
def test_a_constant_gradient_stays_accurate_at_the_largest_tile(kernel, pixels):
    """Its rounding errors add up, where a random gradient's cancel."""
    geometry = Geometry(pixels, kernel, 1, (kernel - 1) // 2)
    tile, tensors = (
        geometry.tile_sizes(10)[-1],
        (torch.rand(4, 128, pixels, pixels), torch.randn(128, 128, kernel, kernel)),
    )
    found = with_grads(lambda *both: tiled(geometry, geometry, (tile, tile))(*both).mean(), *tensors)
    assert_close(
        found[1:],
        exact_with_grads(lambda *both: functional.conv2d(*both, padding=geometry.padding).mean(), *tensors)[1:],
    )
