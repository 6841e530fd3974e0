"""Training a pose model, for a step or two, on photos as users have them."""

import shutil

import numpy as np
import pytest
import torch
from helpers import TINY_FIELDS, batch_for, digit_page, warned
from PIL import Image

import partwhole
from partwhole import Frame, InputError
from partwhole.explorer.runs import ServedRun
from partwhole.storage.run_folder import read_config

pytestmark = pytest.mark.filterwarnings("ignore:After .* steps F1 is only", "ignore:All 24 images")


def photo(digit="4", angle=0, size=(48, 36), scale=1.8, seed=0):
    """A blue digit on a light table, which no other seed repeats."""
    ink = digit_page([(digit, Frame(size[1] / 2, size[0] / 2, angle, scale))], size)[0, ..., None].numpy()
    noise = np.random.default_rng(seed).integers(0, 4, (*size, 1))
    return Image.fromarray((230 - ink * [200, 150, 40] + noise).astype(np.uint8))


@pytest.fixture
def write(tmp_path):
    def call(photos):
        for name, image in photos.items():
            (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
            image.save(tmp_path / "data" / name)
        return tmp_path / "data"

    return call


@pytest.fixture
def fit(train, few_scenes):
    def call(data, fields=None, **options):
        fields = TINY_FIELDS["pose"] | {"threshold": 0.9} | (fields or {})
        return train(data, **{"model": "pose", "model_options": fields, "epochs": 1, "batch_size": 4} | options)

    return call


@pytest.mark.parametrize(
    ("file", "given", "name"),
    [("key/0.png", "", "key"), ("key/0.png", "key", "key"), ("nut.png", "nut.png", "nut"), ("train/a/0.png", "", "a")],
)
def test_one_photo_is_enough_wherever_it_lies(file, given, name, write, fit):
    with pytest.warns(UserWarning, match="F1 is only"):
        run = fit(write({file: photo()}) / given)
    assert run.model.classes == (name,) and run.model.config.box_sizes == [(36, 48)]
    with pytest.warns(UserWarning, match="generated from the training photos"):
        report = partwhole.evaluate(run)
    assert (report["split"], report["generated"]) == ("train", True) and report["objects"] > 12
    assert ServedRun(str(run.folder), "cpu").gallery.result().note == "36 generated scenes"


def test_of_many_photos_in_a_flat_folder_some_are_held_out_and_scored(write, fit):
    with pytest.warns(UserWarning, match="All 24 images .* one class") as record:
        run = fit(data := write({f"{k}.png": photo(seed=k) for k in range(24)}))
        assert partwhole.evaluate(run)["split"] == "validation"
    assert "flatter" not in warned(record)
    with pytest.warns(UserWarning, match="are identical to training images"):
        assert partwhole.evaluate(run, shutil.copytree(data, data.with_name("copy")))["split"] == "all"


def test_arrays_need_no_labels_for_one_class(fit, monkeypatch):
    monkeypatch.setattr("partwhole.runtime.devices.has_bfloat16", lambda device: True)  # or this CPU may be refused
    images = np.stack([photo("3"), photo("4")])
    assert fit(images[:1]).model.classes == ("object",)
    model = fit((images, ["three", "four"]), overwrite=True, precision="bfloat16").model
    assert model.classes == ("four", "three") and model.config.box_sizes == [(36, 48)] * 2


@pytest.mark.parametrize("colour", ["white", "black"])
def test_a_transparent_photo_keeps_its_object_whatever_its_colour(colour, write, fit):
    image = Image.new("RGB", (48, 48), colour)
    image.putalpha(Image.fromarray((255 * digit_page([("4", Frame(24, 24, 0, 2))], (48, 48)))[0].byte().numpy()))
    model = fit(data := write({"a/0.png": image})).model
    targets = batch_for(model, model.read(data / "a/0.png").expand(16, -1, -1, -1), torch.zeros(16).long())[1]
    assert 0.05 < targets.masks[targets.labels >= 0].sum((1, 2)).median() / model.config.object_size**2 < 0.35


def test_a_small_object_is_cropped_from_a_large_plain_photo(write, fit):
    config = fit(write({"a/0.png": photo(size=(300, 400), scale=3.5)})).model.config
    assert 75 < min(config.box_sizes[0]) <= max(config.box_sizes[0]) < 105  # the digit is 75 pixels high
    with pytest.warns(UserWarning, match="span only 1?[0-9]% of their photos"):
        fit(write({"a/0.png": photo(size=(300, 400), scale=1.8)}), overwrite=True)


def test_the_ranges_and_the_users_backgrounds_shape_the_scenes(write, fit):
    data = write({"photos/a/0.png": photo(), "tables/0.png": Image.new("RGB", (90, 60), (0, 255, 0))})
    fields = {"max_angle": 30, "min_scale": 0.5, "max_scale": 2, "backgrounds": str(data / "tables")}
    model = fit(data / "photos", fields).model
    scenes, targets = batch_for(model, model.read(photo()).expand(32, -1, -1, -1), torch.zeros(32).long())
    assert 20 < targets.frames[..., 2].abs().max() <= 30 and len(model.pyramid().sides()) == 3
    assert (scenes[:, 1] - scenes[:, 0] - scenes[:, 2] > 0.8).float().mean() > 0.1


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"max_angle": 200}, {}, "max_angle is 200"),
        ({"min_scale": 2}, {}, "scales run from 2 to 1.25"),
        ({"hypotheses": 6}, {}, "hypotheses"),
        ({"threshold": 2}, {}, "threshold"),
        ({"backgrounds": "nowhere"}, {}, "nowhere"),
        ({}, {"size": (30, 40)}, "into a square"),
        ({}, {"resize": "crop"}, "leave out resize"),
    ],
)
def test_an_option_out_of_range_is_named(fields, options, message, write, fit):
    with pytest.raises(InputError, match=message):
        fit(write({"a/0.png": photo()}), fields, **options)


def test_a_photo_without_contrast_and_scenes_are_refused(write, fit):
    with pytest.raises(InputError, match=r"blank\.png has no contrast"):
        fit(data := write({"a/0.png": photo(), "b/blank.png": photo(size=(30, 48), scale=0.001)}))
    (data / "b/frames.csv").write_text("file_name,label,x,y,angle,scale\nblank.png,a,9,9,0,1")
    with pytest.raises(InputError, match="describes scenes"):
        fit(data / "b")
    with pytest.raises(InputError, match="move the photos into"):
        fit(data)


@pytest.mark.parametrize(
    ("digit", "angles", "warns"),
    [("4", (0, 5, -8, 90), True), ("7", (0, 180), True), ("4", (0, 15, -15), False), ("8", (0, 180, 3, 185), False)],
)
def test_photos_that_disagree_about_which_way_is_up_get_a_warning(digit, angles, warns, write, fit, recwarn):
    fit(write({f"a/{angle}.png": photo(digit, angle, (48, 48)) for angle in angles}))
    assert ("which way is up" in warned(recwarn)) == warns
    assert len(angles) < 4 or not warns or "90.png matches others only" in warned(recwarn)


def test_photos_of_very_different_sizes_get_a_warning(write, fit):
    with pytest.warns(UserWarning, match="from 48 to 96 pixels long"):
        fit(write({"a/0.png": photo(), "a/1.png": photo().resize((72, 96))}))


@pytest.mark.filterwarnings("ignore:.*pose-digits")  # which learned on grey images with dark backgrounds
def test_fine_tuning_measures_the_new_photos_and_keeps_the_known_classes(write, fit):
    data = write({f"{name}/0.png": photo(digit, size=(84, 84), scale=3) for name, digit in (("4", "4"), ("new", "7"))})
    tuned, old = fit(data, start_from="pose-digits", model_options=None).model, partwhole.load("pose-digits")
    assert tuned.classes == ("4", "new") and tuned.config.photo_sizes == ((84, 84),) * 2 and not tuned.config.paper
    weights = (each.detector.verifier.classifier.weight for each in (tuned, old))
    assert torch.cosine_similarity(next(weights)[0], next(weights)[2 * 4], 0) > 0.99


@pytest.mark.filterwarnings("ignore:.*identical to training images")
def test_until_stops_at_an_f1(fit):
    angles = torch.linspace(-10, 10, 50).tolist()
    images = torch.stack([digit_page([(digit, Frame(14, 14, angle))], (28, 28)) for angle in angles for digit in "34"])
    options = {"start_from": "pose-digits", "model_options": None, "learning_rate": 1e-6, "batch_size": 32}
    run = fit((images, list("34") * 50), epochs=5, until=0.5, **options)
    assert len(run.history) == 1 and run.history[0]["validation_f1"] > 0.5 and read_config(run).training.finished
