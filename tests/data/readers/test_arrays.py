import numpy as np
import pytest
import torch

from partwhole.data.readers import arrays
from partwhole.errors import InputError

IMAGES = np.arange(2 * 3 * 5 * 6, dtype=np.uint8).reshape(2, 3, 5, 6)


@pytest.mark.parametrize(
    ("given", "expected"), [(IMAGES, IMAGES), (IMAGES.transpose(0, 2, 3, 1), IMAGES), (IMAGES[:, 0], IMAGES[:, :1])]
)
def test_channels_come_first(given, expected):
    images = arrays.as_images(given, "x")
    assert images.dtype == torch.uint8
    assert images.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("value", "expected", "dtype"),
    [(True, 255, torch.uint8), (np.uint16(4095), 4095, torch.float32), (np.int8(-3), -3, torch.float32)],
)
def test_pixels_keep_their_units(value, expected, dtype):
    images = arrays.as_images(np.full((1, 1, 1), value), "x")
    assert (images.item(), images.dtype) == (expected, dtype)


@pytest.mark.parametrize(
    ("shape", "complaint"),
    [
        ((9, 784), "flattened"),
        ((9, 28, 28, 28), "volumes"),
        ((9, 1, 28, 28, 1), "2D images"),
        ((9, 3, 28, 3), "either end"),
        ((0, 28, 28), "empty"),
        ((-1, -28, 28), "empty"),
        ((10**8, 28, 28), "64 GiB"),
        ((10**8 + 1, 2, 2), "100,000,000 images"),
        ((1, 9000, 9000, 3), "80,000,000 pixels"),
    ],
)
def test_shapes_that_are_refused(shape, complaint):
    with pytest.raises(InputError, match=f"^x .*{complaint}"):
        arrays.check_size("x", "images", shape)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([10, -1], [("10",), ("-1",)]),
        ([[1], [0]], [("1",), ("0",)]),
        ([2.0, 0.0], [("2",), ("0",)]),
        ([True, False], [("1",), ("0",)]),
        (["dog", "cat"], [("dog",), ("cat",)]),
        (["ü".encode(), b"a"], [("ü",), ("a",)]),
        ([[0.0, 0, 1], [1, 0, 0]], [("2",), ("0",)]),
        ([[1, 0, 1], [0, 0, 0]], [("0", "2"), ()]),
    ],
)
def test_label_names(labels, expected):
    assert arrays.label_names(np.array(labels), "y") == expected


@pytest.mark.parametrize("labels", [[0.5], [np.nan], [np.inf], [""], [1j], [[0.9, 0.1]], [[2, 3]], [[[0, 1], [1, 0]]]])
def test_labels_that_name_no_class(labels):
    with pytest.raises(InputError, match=r"^y has"):
        arrays.label_names(np.array(labels), "y")
