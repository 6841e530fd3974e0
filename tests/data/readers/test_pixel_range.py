import numpy as np
import pytest
import torch

from partwhole.data import Split
from partwhole.data.dataset import LazyImages
from partwhole.data.scan import scan_images
from partwhole.data.transforms.preprocessing import Preprocessing

SHAPE = (1, 16, 16)
RAMP = np.linspace(0, 1, 256).reshape(16, 16)


def splits(frames):
    """The same frames as separate images and as one array."""
    labels = torch.zeros(len(frames), dtype=torch.long)
    array = torch.from_numpy(np.stack(frames).astype("f4"))[:, None]
    return Split(LazyImages(frames, lambda frame: frame), labels), Split(array, labels)


def read_every_way(preprocessing, frame):
    """The image and its warning, which are the same for `predict`, for files and for an array."""
    image, warning = preprocessing.read_with_warning(frame, SHAPE)
    for split in splits([frame]):
        said = {}
        ready, _ = preprocessing.prepare(split, SHAPE, warn=said.__setitem__)
        torch.testing.assert_close(ready.batch(slice(None))[0][0], image, atol=1e-3, rtol=0)
        assert said.get(0) == warning
    return image[0].numpy(), warning


@pytest.mark.parametrize("dtype", ["u2", "i8", "f4"])
def test_zeros_and_ones_are_black_in_a_deep_run(dtype):
    image, warning = read_every_way(Preprocessing(max_value=65535), RAMP.round().astype(dtype))
    assert image.max() < 1e-4 and "dark image" in warning


def test_fractions_below_one_are_dark_only_if_the_training_values_had_fractions():
    whole, fractional = (
        scan_images(splits([frame])[1]).preprocessing("pad") for frame in ((RAMP * 255).round(), RAMP * 250)
    )
    image, warning = read_every_way(whole, RAMP)
    assert np.allclose(image, RAMP) and warning is None
    image, warning = read_every_way(fractional, RAMP)
    assert np.allclose(image, RAMP / 255) and "dark image" in warning


@pytest.mark.parametrize(
    ("max_value", "outlier"), [(4095, 4096), (4095, 65535), (4095, -3), (255, 256), (255, 9999), (1, 7), (1, -5)]
)
def test_an_outlier_is_clipped(max_value, outlier):
    clean = RAMP if max_value == 1 else (RAMP * max_value).round()
    frame = clean.copy()
    frame[3, 3] = outlier
    for split in splits([clean, frame]):
        assert scan_images(split).max_value == max_value
    for preprocessing in (Preprocessing(max_value=max_value), Preprocessing()):
        assert np.allclose(preprocessing.read(frame, SHAPE)[0], (frame / max_value).clip(0, 1))


def test_small_bright_spots_are_no_outliers():
    field, dot = np.full((100, 100), 200), np.zeros((100, 100))
    field[5:7, 5:7] = dot[5, 5] = 50_000
    assert [scan_images(splits([frame])[0]).max_value for frame in (field, dot)] == [65535, 65535]


def test_values_over_the_training_range_get_a_warning():
    run, frame = Preprocessing(max_value=4095), (RAMP * 5000).round()
    image, warning = read_every_way(run, frame)
    assert np.allclose(image, (frame / 4095).clip(0, 1)) and "clipped" in warning
    image, warning = read_every_way(run, (RAMP * 65535).round())
    assert np.allclose(image, RAMP, atol=1e-4) and "does not fit" in warning


def test_a_signed_range_holds_for_a_frame_with_no_negative_value():
    tissue = np.full((16, 16), 40)
    run = scan_images(splits([(RAMP * 2000 - 1000).round(), tissue])[0]).preprocessing("pad")
    assert (run.min_value, run.max_value) == (-1024, 3071)
    assert np.allclose(read_every_way(run, tissue)[0], 1064 / 4095)


@pytest.mark.parametrize(("max_value", "glint"), [(4095, 65535), (255, 4000), (1, 200)])
def test_a_glint_in_one_image_does_not_darken_the_set(max_value, glint):
    frames = [RAMP * max_value for _ in range(20)]
    frames[7][:2, :2] = glint
    for split in splits(frames):
        assert scan_images(split).max_value == max_value
    image, warning = read_every_way(scan_images(split).preprocessing("pad"), frames[7])
    assert np.allclose(image[2:], RAMP[2:], atol=1e-3) and "clipped" in warning
    frames[7][:4] = glint  # a quarter of the image is its subject
    assert scan_images(splits(frames)[0]).max_value >= glint
