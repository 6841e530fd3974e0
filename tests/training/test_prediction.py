import numpy as np
import pytest
import torch
from helpers import bar_image, noisy_bar
from PIL import Image

import partwhole

CLEAN = noisy_bar(1, 77)
PIXELS = np.asarray(CLEAN)
TURNED = Image.Exif()
TURNED[0x0112] = 6


@pytest.mark.parametrize(
    ("name", "image", "options"),
    [
        ("exif.png", CLEAN.transpose(Image.Transpose.ROTATE_90), {"exif": TURNED}),
        ("16.png", Image.fromarray(PIXELS.astype(np.uint16) * 257), {}),
        ("12.png", Image.fromarray(PIXELS.astype(np.uint16) * 16), {}),
        ("float.tif", Image.fromarray(PIXELS.astype(np.float32) / 255), {}),
        ("palette.gif", CLEAN.convert("P"), {}),
        ("alpha.png", CLEAN.convert("RGBA"), {}),
        ("cmyk.tif", CLEAN.convert("CMYK"), {}),
        ("colour.BMP", CLEAN.convert("RGB"), {}),
        ("большой 七.JPG", CLEAN.resize((1200, 900), Image.Resampling.BICUBIC), {"quality": 95}),
    ],
)
def test_a_file_as_people_have_it_scores_as_the_clean_one(photo_run, tmp_path, name, image, options):
    image.save(tmp_path / name, **options)
    clean, found = partwhole.predict(photo_run.folder, [CLEAN, tmp_path])
    assert (clean.label, clean.path, found.path) == ("upright", None, str(tmp_path / name))
    assert found.scores == pytest.approx(clean.scores, abs=0.03)


def test_one_image_or_a_batch_in_any_form(photo_run):
    batch = np.stack([noisy_bar(label, 5) for label in (0, 1, 2, 0, 1)])
    for images in (batch, torch.from_numpy(batch)[:, None] / 255, iter(batch)):
        assert [each.label for each in partwhole.predict(photo_run.model, images)][:3] == ["level", "upright", "=cross"]
    assert [len(partwhole.predict(photo_run.model, batch[:count])) for count in (1, 2, 3, 4)] == [1, 2, 3, 4]
    assert len(partwhole.predict(photo_run.model, np.dstack([PIXELS] * 3))) == 1
    assert partwhole.predict(photo_run.model, []) == []


def test_an_unreadable_image_keeps_its_place(photo_run, tmp_path):
    (tmp_path / "bad.png").touch()
    with pytest.warns(UserWarning, match=r"bad\.png"):
        bad, good = partwhole.predict(photo_run.folder, [tmp_path / "bad.png", CLEAN])
    assert (bad.label, good.label, good.error) == (None, "upright", None)
    assert "not an image" in bad.error


def test_images_unlike_the_training_ones_are_flagged(photo_run):
    noise = np.random.default_rng(0).integers(0, 256, (30, 40), dtype=np.uint8)
    assert [each.unfamiliar for each in partwhole.predict(photo_run.folder, [CLEAN, noise])] == [False, True]


def test_a_model_reads_an_image_as_predict_does():
    model, inverted = partwhole.load("mnist"), 255 - bar_image(1, 2, size=28)
    with pytest.warns(UserWarning, match="polarity was inverted") as caught:
        (expected,), image = partwhole.predict(model, inverted), model.read(inverted)
    assert len(caught) == 2 and model.classify(image[None])[0].tolist() == list(expected.scores.values())


def test_parse_takes_files_and_its_trees_save_their_pictures(run, tmp_path, sketches):
    image, broken = run.folder / "example.png", tmp_path / "broken.png"
    broken.write_bytes(b"not an image")
    with pytest.warns(UserWarning, match=r"broken\.png"):
        tree, empty = partwhole.parse(run, [image, broken])
    model = partwhole.freeze(run.model)
    assert tree.to_dict() == model.parse(image).to_dict() == model.parse(model.read(image)).to_dict()
    assert (tree.path, empty.path, empty.nodes) == (str(image), str(broken), ()) and "broken.png" in empty.warning
    tree.save(tmp_path / "new/tree.png")
    assert (tmp_path / "new/tree.png").read_bytes() == tree._repr_png_()
    with pytest.raises(partwhole.InputError, match=r"ends in \.png"):
        tree.save(tmp_path / "tree.jpg")
