import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import TINY_FIELDS, bar_image, made_up_profile, same_weights, warned

import partwhole
from partwhole.runtime.display import Display
from partwhole.storage.run_folder import read_config
from partwhole.training.fine_tuning import started_from


@pytest.mark.parametrize("classes", [("c", "new", "A b"), ("c", "new", "A b", "other")])
def test_shared_classes_keep_their_weights_in_their_new_places(tiny, classes, tmp_path):
    old = partwhole.create_model(tiny[0], image_shape=(1, 20, 20), num_classes=3, **tiny[1])
    old.classes = ("a B", "b", "c")
    with torch.no_grad():
        for weight in filter(torch.is_floating_point, old.trainable_module.state_dict().values()):
            weight += torch.rand_like(weight)
    partwhole.save(old, tmp_path)
    new = started_from(str(tmp_path), made_up_profile(image_shape=(1, 20, 20)), classes, {}, Display(quiet=True))
    by_class = 0
    for (name, before), after in zip(old.state_dict().items(), new.state_dict().values(), strict=True):
        if not torch.equal(before, after):
            by_class += 1
            axis = 1 if name.endswith(("routed.weight", "layers.0.weight", "layers.2.weight")) else 0
            before, after = before.chunk(3, axis), after.chunk(len(classes), axis)
            assert torch.equal(after[0], before[2]) and torch.equal(after[2], before[0])
            assert not torch.equal(after[1], before[1])
    assert bool(by_class) == ("classify" in old.tasks)


def test_fine_tuning_takes_the_stored_model_and_input_size(run, train, tmp_path):
    images = torch.stack(
        [torch.tensor(bar_image(k % 2, k % 4)).repeat_interleave(2, 0).repeat_interleave(2, 1) for k in range(20)]
    )
    data = images, [("0", "upright")[k % 2] for k in range(20)]
    tuned = train(data, start_from=run.folder, epochs=3, model_options=None, routing="uniform").model
    assert tuned.classes == ("0", "upright") and tuned.config.image_shape == (1, 20, 20)
    assert tuned.config.routing == "uniform" and tuned.config.stages == run.model.config.stages
    assert torch.cosine_similarity(tuned.stem[3].weight.flatten(), run.model.stem[3].weight.flatten(), 0) > 0.95
    with pytest.raises(partwhole.InputError, match="is a compact model"):
        train(data, start_from=run.folder, model="cnn", overwrite=True)
    with pytest.raises(partwhole.InputError, match="would be lost"):
        train(data, start_from=tmp_path / "run", overwrite=True)


def test_what_describes_the_data_follows_the_new_data(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    light = torch.stack([255 - torch.tensor(bar_image(k % 2, k % 4)) for k in range(8)]), [0, 1] * 4
    partwhole.save(partwhole.create_model("glom", image_shape=(1, 20, 20), **TINY_FIELDS["glom"]), "dark")
    options = {"start_from": "dark", "epochs": 1, "model_options": None, "out": None}
    tuned = train(light, **options)
    assert tuned.model.config.background == (1.0,) and train(light, resume=True, **options).folder == tuned.folder
    partwhole.save(partwhole.create_model("cnn", image_shape=(3, 20, 20), mean=(0.1, 0.2, 0.3)), "colour")
    assert len(train(light, **options | {"start_from": "colour", "channels": 1}).model.config.mean) == 1


def test_a_fine_tuned_run_resumes_without_the_run_that_it_started_from(train, tmp_path):
    options = {"start_from": train(epochs=1, out=tmp_path / "first"), "epochs": 1}
    tuned = train(**options)
    shutil.rmtree(tmp_path / "first")
    assert same_weights(train(resume=True, **options).model, tuned.model)


NOISE = np.random.default_rng(0).integers(0, 256, (42, 12, 12), dtype=np.uint8)
LABELS = np.arange(42) % 2


def held_out(run, count):
    """The indices of a run's validation images among its `count`."""
    training = read_config(run).training
    numbered = partwhole.data.Split(torch.arange(count), torch.tensor(LABELS[:count]))
    return set(training.partition(numbered, 0)[1].images.tolist())


@pytest.mark.parametrize(
    ("convert", "first", "second"),
    [
        (lambda images: images, {}, {}),
        (lambda images: images.astype(np.uint16) * 257, {"size": 9}, {}),
        (lambda images: images.astype(np.float32) / 255, {"size": 9}, {"size": 10}),
        (lambda images: images.astype(np.float64), {}, {"channels": 3}),
    ],
)
def test_validation_avoids_what_the_source_trained_on(train, tmp_path, convert, first, second):
    source = train((NOISE[:40], LABELS[:40]), out=tmp_path / "source", epochs=1, **first)
    order = np.random.default_rng(1).permutation(42)
    tuned = train((convert(NOISE[order]), LABELS[order]), start_from=source, epochs=1, seed=5, **second)
    assert set(order[list(read_config(tuned).training.held_out)]) == held_out(source, 40)


def test_a_source_with_only_hashes_is_avoided_too(train, tmp_path):
    source = train((NOISE[:40], LABELS[:40]), out=tmp_path / "source", epochs=1)
    path = source.folder / "fingerprints.safetensors"
    path.write_bytes(safetensors.torch.save({"train": safetensors.torch.load(path.read_bytes())["train"]}))
    held = held_out(train((NOISE / 255, LABELS), start_from=source, epochs=1), 42)
    assert len(held) == 4 and held <= held_out(source, 40) | {40, 41}


def test_what_any_earlier_run_trained_on_is_never_held_out(train, tmp_path):
    first = train((NOISE[:20], LABELS[:20]), out=tmp_path / "first", epochs=1, validation=0)
    second = train((NOISE[20:], LABELS[20:]), out=tmp_path / "second", epochs=1, validation=0, start_from=first)
    with pytest.warns(UserWarning, match="trained on 42 of these 42 images.*none are held out"):
        third = train((NOISE, LABELS), start_from=second, epochs=1)
    assert "validation_accuracy" not in third.history[-1]
    data = {"train": (NOISE[20:], LABELS[20:]), "validation": (NOISE[:4], LABELS[:4])}
    with pytest.warns(UserWarning, match="trained on 4 of the 4 validation images"):
        train(data, start_from=second, epochs=1, overwrite=True)


def test_evaluate_and_resume_find_the_same_validation_images(train, stopped, tmp_path, recwarn, sketches):
    np.savez(tmp_path / "old.npz", images=NOISE[:40], labels=LABELS[:40])
    np.savez(data := tmp_path / "new.npz", images=NOISE[::-1], labels=LABELS[::-1])
    source = train(tmp_path / "old.npz", out=tmp_path / "source", epochs=1)
    stopped(0, data, start_from=source, epochs=1)
    shutil.rmtree(source.folder)
    tuned = train(data, resume=True)
    assert partwhole.evaluate(tuned, quiet=True)["loss"] == pytest.approx(tuned.history[-1]["validation_loss"])
    assert "identical" not in warned(recwarn)


def test_a_grey_source_says_that_it_loses_the_colour(train, run, recwarn):
    options = {"start_from": run, "epochs": 1, "model_options": None, "overwrite": True}
    colour = torch.rand(8, 3, 20, 20), [0, 1] * 4
    train(colour, channels=3, **options)
    assert "colour" not in warned(recwarn)
    train(colour, **options)
    assert "takes grey images, so these colour images are made grey" in warned(recwarn)


def test_the_sources_pixel_range_is_kept_where_the_new_images_fit_it(train, tmp_path):
    source = train((NOISE.astype(np.uint16) * 257, LABELS), out=tmp_path / "source", epochs=1)
    options = {"start_from": source, "epochs": 1, "overwrite": True}
    assert train((NOISE.astype(np.uint16) * 16, LABELS), **options).model.preprocessing.max_value == 65535
    with pytest.warns(UserWarning, match="learned on values from 0 to 65,535, and these images are read as 0 to 255"):
        tuned = train((NOISE.astype(np.float32), LABELS), **options)
    assert tuned.model.preprocessing.max_value == 255 and held_out(tuned, 42) == held_out(source, 42)


def test_the_opposite_polarity_is_named(train, run):
    light = torch.stack([255 - torch.tensor(bar_image(k % 2, k % 4)) for k in range(8)]), [0, 1] * 4
    with pytest.warns(UserWarning, match="light backgrounds and .* learned on dark ones"):
        assert train(light, start_from=run, epochs=1, model_options=None).model.preprocessing.background == "light"
