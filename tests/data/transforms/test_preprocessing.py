import numpy as np
import pytest
import torch
from PIL import Image

from partwhole.data import Split
from partwhole.data.dataset import LazyImages
from partwhole.data.scan import scan_images
from partwhole.data.transforms.background import DrawingStats
from partwhole.data.transforms.preprocessing import Preprocessing
from partwhole.errors import InputError


def lazy(*images):
    return Split(LazyImages(images, lambda image: image), torch.arange(len(images)) % 2)


@pytest.mark.parametrize(("resize", "rows", "columns"), [("pad", 4, 4), ("crop", 8, 8), ("stretch", 8, 4)])
def test_only_stretching_turns_a_square_oblong(resize, rows, columns):
    pixels = np.full((40, 80), 100, np.uint8)
    pixels[10:30, 30:50] = 255
    image = Preprocessing(resize=resize).read(pixels, (1, 16, 16))[0]
    assert ((image > 0.7).any(1).sum(), (image > 0.7).any(0).sum()) == (rows, columns)
    assert image[0, 0] == pytest.approx(100 / 255)


def test_a_file_an_image_and_arrays_in_either_order_agree(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (30, 20, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    sources = tmp_path / "a.png", Image.fromarray(pixels), pixels, torch.from_numpy(pixels).permute(2, 0, 1) / 255
    first, *others = (Preprocessing(resize="pad").read(source, (3, 12, 12)) for source in sources)
    for other in others:
        torch.testing.assert_close(other, first, atol=1 / 255, rtol=0)


def test_a_dark_frame_of_a_deep_set_keeps_the_sets_scale():
    split = lazy(np.full((8, 8), 3000, np.uint16), np.full((8, 8), 60_000, np.uint16))
    assert (
        scan_images(split).max_value
        == scan_images(lazy(*split.images.keys, np.zeros((8, 8), np.uint8))).max_value
        == 65535
    )
    assert "never passes 4,095" in Preprocessing(max_value=65535).read_with_warning(split.images[0], (1, 8, 8))[1]
    ready, _ = Preprocessing(max_value=65535).prepare(split, (1, 8, 8))
    assert ready.batch(slice(None))[0][:, 0, 0, 0].tolist() == pytest.approx([3000 / 65535, 60_000 / 65535], rel=1e-3)


def test_a_set_of_mixed_depths_is_scaled_image_by_image():
    assert scan_images(lazy(np.full((8, 8), 3000, np.uint16), np.full((8, 8), 200, np.uint8))).max_value is None


def test_grey_saved_as_colour_is_one_channel_until_one_image_is_tinted():
    grey = Image.new("RGB", (9, 8), (90, 90, 90))
    assert scan_images(lazy(grey, grey)).channels == 1
    assert scan_images(lazy(*[grey] * 9, Image.new("RGB", (9, 8), (90, 90, 120)))).channels == 3
    assert scan_images(Split(torch.rand(4, 1, 8, 8).expand(-1, 3, -1, -1), torch.arange(4))).channels == 1


def test_unreadable_images_drop_out_with_their_labels(tmp_path):
    ready, errors = Preprocessing().prepare(lazy(tmp_path / "gone.png", np.ones((8, 8), bool)), (1, 8, 8))
    assert (ready.labels.tolist(), ready.images.unique().tolist()) == ([1], [255])
    assert "gone.png cannot be read" in str(*errors)


@pytest.mark.parametrize(("mean", "std"), [(0.5, 0.5), (0.13, 0.31), (0, 0.7)])
def test_standardised_arrays_are_refused_with_the_way_out(mean, std):
    with pytest.raises(InputError, match="leave normalising to the model"):
        scan_images(Split((torch.rand(4, 1, 8, 8) - mean) / std, torch.arange(4)))


def test_a_drawing_that_is_only_off_centre_keeps_its_size():
    page = np.zeros((100, 100), np.uint8)
    page[10:30, 60:80] = 255
    preprocessing = Preprocessing(background="dark", drawings=DrawingStats(extents=(0.2, 0.8), offset=0.05))
    image, said = preprocessing.read_with_warning(page, (1, 20, 20))
    assert "centred" in said
    assert torch.equal(image[0] > 0.5, torch.nn.functional.pad(torch.ones(4, 4), [8] * 4).bool())


def test_a_cut_out_goes_on_the_runs_own_background():
    cut_out = Image.new("RGBA", (8, 8))
    cut_out.paste((90, 90, 90, 255), (2, 2, 6, 6))
    assert [
        Preprocessing(background=background).read(cut_out, (1, 8, 8))[0, 0, 0] for background in ("dark", "light")
    ] == [0, 1]
