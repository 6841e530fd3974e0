"""Images unlike the training ones get the same corrections and warnings, however they reach a model."""

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageDraw
from scipy import ndimage

import partwhole
from partwhole.data import make_figures
from partwhole.data.transforms import background

ROWS, COLUMNS = np.mgrid[:120, :160]
WOOD = 100 + ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 150, (120, 160)), (1, 6))


@pytest.fixture(scope="module")
def mnist():
    return partwhole.load("mnist")


def seven(paper=220, ink=20):
    image = Image.new("L", (160, 120), paper)
    ImageDraw.Draw(image).line([62, 35, 98, 35, 74, 85], ink, 5)
    return np.asarray(image, float)


def on_desk(page, desk):
    return np.where((abs(ROWS - 60) < 48) & (abs(COLUMNS - 80) < 42), page, desk)


SCENES = {
    "grey paper": seven(140),
    "dark paper": seven(97),
    "chalk": seven(90, 230),
    "shadow beside it": seven() * np.where(COLUMNS < 32, 0.4, 1),
    "shadow across it": seven() * np.where(COLUMNS + ROWS < 130, 0.5, 1),
    "desk": on_desk(seven(), 70),
    "black desk": on_desk(seven(), 0),
    "white desk": on_desk(seven(140), 250),
    "wooden desk": on_desk(seven(), WOOD),
    "wood along one side": np.where(COLUMNS < 35, WOOD, seven()),
}


@pytest.mark.parametrize("name", SCENES)
def test_a_photographed_digit_is_found(mnist, name):
    image, warning = mnist.preprocess(SCENES[name].astype("u1"))
    clean, _ = mnist.preprocess(seven(0, 255).astype("u1"))
    assert (image - clean).abs().mean() < 0.03 and mnist.classify(image[None]).argmax() == 7
    assert ("background removed" if name == "chalk" else "polarity was inverted") in warning


def test_the_hole_of_a_bold_zero_is_no_drawing_on_a_sheet(mnist):
    image = Image.new("L", (100, 100))
    ImageDraw.Draw(image).rounded_rectangle([25, 12, 75, 88], 16, outline=255, width=18)
    assert mnist.preprocess(image)[0].sum() > 150


@pytest.mark.parametrize("run", ["figures", "glom-figures"])
@pytest.mark.parametrize("frame", [0, 3])
def test_a_photograph_is_left_alone_with_a_warning(run, frame):
    from matplotlib import cbook

    model = partwhole.load(run)
    photograph = np.pad(Image.open(cbook.get_sample_data("grace_hopper.jpg")).convert("L").reduce(3), frame)
    with pytest.warns(UserWarning, match="These weights know drawings"):
        image = model.read(photograph)
    assert torch.equal(image, model.preprocessing.read(photograph, image.shape))


def test_a_long_strip_is_shrunk_before_it_is_padded():
    strip = torch.zeros(40, 20_000)
    strip[10:30, 100:-100] = 1
    framed, _ = background.DrawingStats(extents=(0.5, 0.7), offset=0.05).reframe(strip, (28, 28))
    assert max(framed.shape) <= 2048 and framed.any(0).float().mean() == pytest.approx(0.7, abs=0.01)


def test_evaluate_corrects_and_names_inverted_images_as_predict_does():
    model, figures = partwhole.load("figures"), make_figures(20, seed=1)
    images, labels = figures.images.clone(), [model.classes[label] for label in figures.labels]
    images[:6] = 255 - images[:6]
    with pytest.warns(UserWarning, match="polarity was inverted.* 6 of 20"):
        assert partwhole.evaluate(model, (images, labels), quiet=True)["accuracy"] == 1


def test_training_names_pages_that_it_leaves_out_and_stores_the_range(tmp_path):
    frames = np.random.default_rng(0).integers(0, 4096, (8, 12, 12)).astype("u2")
    frames[0, 0, 0] = 65535
    for index in range(8):
        (folder := tmp_path / "data" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / f"{index}.tif", frames[index : index + 1 + (index < 3)], photometric="minisblack")
    with pytest.warns(UserWarning, match="several pages.* 3 of 8"):
        run = partwhole.train(tmp_path / "data", model="cnn", epochs=1, validation=0, out=tmp_path / "run", quiet=True)
    assert partwhole.load(run.folder).preprocessing.max_value == 4095
    with pytest.warns(UserWarning, match="never passes 255"):
        partwhole.evaluate(run.model, (frames[2:] // 16, ["a", "b"] * 3), quiet=True)


def test_values_out_of_range_get_a_warning_except_in_a_training_step(mnist, recwarn):
    images = torch.rand(2, 1, 28, 28)
    mnist.classify(images), mnist.classify(images[:0]), mnist.loss(255 * images, torch.tensor([0, 1]))
    assert not recwarn
    with pytest.warns(UserWarning, match=r"Expected images in \[0, 1\]"):
        mnist.classify(255 * images)
    for model in (mnist, partwhole.load("glom-glyphs")):
        with pytest.warns(UserWarning, match="NaN"):
            model.parse(torch.full(model.config.image_shape, torch.nan))


@pytest.mark.parametrize("count", [1, 5])
def test_flattened_images_get_a_warning(mnist, count):
    with pytest.warns(UserWarning, match=r"flattened images; reshape it to \(-1, 1, 28, 28\)"):
        partwhole.predict(mnist, np.zeros((count, 784)))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_model_of_another_dtype_reads_predicts_parses_and_evaluates(dtype, tmp_path):
    model, figures = partwhole.load("figures").to(dtype), make_figures(4, seed=1)
    labels = [model.classes[label] for label in figures.labels]
    assert [each.label for each in partwhole.predict(model, figures.images)] == labels
    assert partwhole.evaluate(model, (figures.images, labels), out=tmp_path, quiet=True)["accuracy"] == 1
    for each in (model, partwhole.load("glom-figures").to(dtype)):
        assert each.parse(each.read(figures.images[0])).to_dict()["nodes"]
