import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageDraw, ImageOps

from partwhole import Frame
from partwhole.data import DataSet, Split, flat_motion, open_data
from partwhole.data.readers import images as image_files
from partwhole.data.transforms.augment import Augmentation
from partwhole.data.transforms.background import DrawingStats
from partwhole.data.transforms.input_transform import InputTransform
from partwhole.data.transforms.preprocessing import Preprocessing

SIZES = st.tuples(st.integers(8, 60), st.integers(8, 60))
RESIZES = st.sampled_from(["pad", "crop", "stretch"])
FRAMES = st.builds(Frame, st.floats(-50, 50), st.floats(-50, 50), st.floats(-179, 179), st.floats(0.1, 10))
EVERY_MOVE = Augmentation(3, 180, 0.2, 0.2, 0.2, hflip=True, vflip=True, transpose=True)


def coordinates(height, width):
    """An image (2, height, width) whose channels hold each pixel's own x and y."""
    return torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy")) + 0.5


def centroid(image):
    return (coordinates(*image.shape) * image).sum((1, 2)).double() / image.sum()


@given(SIZES, SIZES, RESIZES)
def test_the_inverse_says_where_each_preprocessed_pixel_came_from(size, target, resize):
    image, transform, _ = Preprocessing(resize=resize).preprocess(coordinates(*size) / 60, (2, *target))
    assert (transform.input_size, transform.output_size) == (size, target)
    sources = transform.inverse().map_points(coordinates(*target).movedim(0, 2))
    # Away from the edges of the image and of the crop, where the filter is one-sided.
    zoom, ends = transform.matrix.diagonal(), torch.tensor([size[::-1], target[::-1]])
    pixels, margin = coordinates(*target).movedim(0, 2), (1 / zoom).clamp_min(1)
    is_inner = (sources.minimum(ends[0] - sources) > margin) & (pixels.minimum(ends[1] - pixels) > margin * zoom)
    errors = (60 * image.movedim(0, 2) - sources)[is_inner.all(2)]
    assert (errors.abs() < 0.1 * margin).all()


@given(SIZES, SIZES, RESIZES, FRAMES)
def test_a_frame_comes_back_unchanged_and_its_axis_follows_the_points(size, target, resize, frame):
    transform = Preprocessing(resize=resize).transform(size, target)
    there = transform.map_frame(frame)
    torch.testing.assert_close(transform.inverse().map_frame(there).matrix(), frame.matrix())
    origin, tip = there.inverse().apply(transform.map_points(frame.apply([(0, 0), (1, 0)]))).tolist()
    assert [*origin, tip[1]] == pytest.approx([0, 0, 0], abs=1e-6) and tip[0] > 0


@given(SIZES, st.integers(0, 1000))
def test_augmentation_moves_images_masks_and_points_together(size, seed):
    pixels = coordinates(*size).expand(4, -1, -1, -1)
    images, transform = EVERY_MOVE.with_transform(pixels, torch.Generator().manual_seed(seed))
    assert torch.equal(images, EVERY_MOVE(pixels, torch.Generator().manual_seed(seed)))
    sources = transform.inverse().map_points(pixels.flatten(2).mT)
    clamped = sources.clamp_min(0.5).minimum(torch.tensor(size[::-1]) - 0.5)
    torch.testing.assert_close(images.flatten(2).mT, clamped, atol=1e-3, rtol=0)

    ids = transform.warp_masks(1 + torch.arange(math.prod(size)).view(size).expand(4, -1, -1)).flatten(1)
    found = torch.stack([(ids - 1) % size[1], (ids - 1) // size[1]], 2) + 0.5
    assert ((found - sources)[ids > 0].abs() <= 0.501).all()
    assert ((sources - clamped).abs().amax(2)[ids == 0] >= 0.499).all()


@given(SIZES, FRAMES, st.integers(0, 1000))
def test_preprocessing_and_augmentation_compose(size, frame, seed):
    first = Preprocessing(resize="pad").transform(size, (16, 20))
    generator = torch.Generator().manual_seed(seed)
    _, second = Augmentation(2, 90, 0.2, 0.2).with_transform(torch.zeros(3, 1, 16, 20), generator)
    in_turn = second[2].map_frame(first.map_frame(frame))
    torch.testing.assert_close((second @ first)[2].map_frame(frame).matrix(), in_turn.matrix())
    torch.testing.assert_close((second @ first).inverse()[2].map_frame(in_turn).matrix(), frame.matrix())


def test_flat_motion_is_clockwise_and_a_frame_counter_clockwise():
    transform = InputTransform.about_centre(flat_motion(rotation=90, scale=2)[:2], (20, 20))
    torch.testing.assert_close(transform.map_frame(Frame(13, 10)).matrix(), Frame(10, 16, -90, 2).matrix())


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_file_shrunk_while_decoding_maps_back_to_its_upright_pixels(tmp_path, monkeypatch, orientation, suffix):
    monkeypatch.setattr(image_files, "_MAX_KEPT_PIXELS", 2**13)
    blob = (-(coordinates(401, 603) - torch.tensor([200, 150]).view(2, 1, 1)).square().sum(0) / 3000).exp()
    exif, path = Image.Exif(), tmp_path / f"blob.{suffix}"
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray((255 * blob).round().byte().numpy()).save(path, exif=exif, quality=98)
    with Image.open(path) as file:
        upright = torch.from_numpy(np.array(ImageOps.exif_transpose(file))) / 255

    assert torch.equal(Preprocessing().read_full_size(path, 1)[0], upright)
    pixels, transform = image_files.decode(path, side=16)
    assert transform.input_size == upright.shape and pixels.numel() < upright.numel() / 16
    assert transform.inverse().map_points(centroid(pixels[0].float())).dist(centroid(upright)) < 0.3
    image, transform, _ = Preprocessing(resize="pad").preprocess(path, (1, 24, 24))
    assert transform.inverse().map_points(centroid(image[0])).dist(centroid(upright)) < 0.7


def test_a_full_size_image_is_read_in_the_runs_range():
    image = Preprocessing(max_value=4095).read_full_size(np.full((9, 7), 819, np.uint16), 3)
    torch.testing.assert_close(image, torch.full((3, 9, 7), 0.2))


@pytest.mark.parametrize(("scale", "desk"), [(1, 230), (1, 60), (3, 60)])
def test_a_drawing_that_is_cut_out_and_centred_maps_back_to_its_place(scale, desk):
    photo = Image.new("L", (400 * scale, 300 * scale), desk)
    ImageDraw.Draw(photo).rectangle([scale * each for each in (120, 40, 380, 260)], 230)
    ImageDraw.Draw(photo).ellipse([scale * each for each in (270, 80, 330, 140)], outline=20, width=6 * scale)
    preprocessing = Preprocessing(
        resize="pad", background="dark", drawings=DrawingStats(extents=(0.5, 0.7), offset=0.05)
    )
    image, transform, warning = preprocessing.preprocess(photo, (1, 28, 28))
    assert "centred" in warning
    assert (transform.inverse().map_points(centroid(image[0])) / scale).tolist() == pytest.approx([300, 110], abs=1.5)


def test_the_masks_of_a_split_are_resized_with_its_images():
    masks = torch.zeros(3, 20, 40, dtype=torch.uint8)
    masks[:, 4:12, 8:32] = 7
    split = Split(255 * (masks[:, None] > 0).byte(), torch.arange(3), masks={"defects": masks, "hidden": masks > 0})
    ready = open_data(DataSet("", (), train=split), image_shape=(1, 10, 10)).train
    is_bright = ready.images[:, 0] > 127
    assert is_bright.sum() == 3 * 2 * 6
    assert torch.equal(ready.masks["defects"], 7 * is_bright.byte()) and torch.equal(ready.masks["hidden"], is_bright)


def test_what_a_transform_cannot_map_is_refused():
    resize = InputTransform.resize((4, 6), (8, 8))
    with pytest.raises(ValueError, match=r"size \(4, 6\)"):
        resize.warp_masks(torch.zeros(1, 8, 8))
    with pytest.raises(ValueError, match=r"gives \(8, 8\)"):
        resize @ resize
    with pytest.raises(ValueError, match="mirrors"):
        InputTransform.axis_aligned((4, 4), (4, 4), (-1, 1), (4, 0)).map_frame(Frame())


def test_a_padded_split_keeps_each_images_original_size_and_border_colour(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (600, 300), (200, 0, 0)).save(tmp_path / "a.jpg", exif=exif)
    (tmp_path / "b.png").write_bytes(b"damaged")
    Image.new("RGB", (90, 30), (0, 100, 0)).save(tmp_path / "c.png")
    with pytest.warns(UserWarning, match="b.png"):
        split = open_data(tmp_path, labelled=False, image_shape=(3, 16, 16)).train
    assert split.original_sizes.tolist() == [[600, 300], [30, 90]]
    assert split.take(torch.tensor([1])).original_sizes.tolist() == [[30, 90]]
    assert (split.images - torch.tensor([[200, 0, 0], [0, 100, 0]])[..., None, None]).abs().max() <= 1
    array = open_data(torch.zeros(2, 9, 7), labelled=False, image_shape=(1, 5, 5)).train
    assert array.original_sizes.tolist() == [[9, 7], [9, 7]]
