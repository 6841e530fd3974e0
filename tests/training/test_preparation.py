"""From a user's files or arrays to a run."""

import json
import shutil
import time

import numpy as np
import pytest
import torch
from helpers import noisy_bar, warned, write_class_folders
from PIL import Image
from torch.utils.data import Dataset

import partwhole
from partwhole.data import rows
from partwhole.data.readers import images as image_files
from partwhole.training import preparation


@pytest.fixture
def folder(tmp_path):
    return write_class_folders(tmp_path / "data")


def test_class_folders_train_with_no_options(photo_run):
    assert photo_run.model.classes == ("=cross", "level", "upright")
    assert photo_run.model.config.image_shape == (1, 30, 40)
    assert partwhole.evaluate(photo_run.folder)["accuracy"] == 1


@pytest.mark.parametrize(("size", "shape"), [((64, 64), (64, 64)), ((9, 64), (9, 64)), ((200, 800), (96, 384))])
def test_small_images_keep_their_size_and_large_ones_their_proportions(train, tmp_path, size, shape):
    run = train(write_class_folders(tmp_path / "data", (2, 2), size=size), epochs=1)
    assert run.model.config.image_shape == (1, *shape)


def test_an_unbalanced_set_is_reported_and_balanced(train, tmp_path, capsys):
    run = train(write_class_folders(tmp_path / "data", (33, 3)), epochs=1, quiet=False)
    said = capsys.readouterr().err
    assert "9.7 to 1, of level to upright" in said and "balanced accuracy" in said
    assert json.loads((run.folder / "config.json").read_text())["training"]["recipe"]["balance"] == 1


def test_a_set_on_disk_trains_to_the_same_weights_as_in_memory(train, folder, monkeypatch):
    in_memory = train(folder, epochs=2).model
    monkeypatch.setattr(rows, "IN_MEMORY_BYTES", 2000)
    assert torch.equal(train(folder, epochs=2, overwrite=True).model.routed.weight, in_memory.routed.weight)


def test_corrupt_images_are_named_and_counted(train, folder, recwarn):
    (folder / "level/0.png").write_bytes(b"")
    (folder / "upright/1.png").write_bytes((folder / "upright/1.png").read_bytes()[:200])
    train(folder, epochs=1)
    said = warned(recwarn)
    assert all(text in said for text in ("level/0.png", "upright/1.png", "2 of 36 images could not be read"))


def test_a_test_image_that_is_a_training_one_in_another_format_gets_a_warning(train, tmp_path, recwarn):
    write_class_folders(tmp_path / "data/train")
    write_class_folders(tmp_path / "data/test", (1, 1, 1), seed=50)
    train(tmp_path / "data", epochs=1, validation=0)
    assert "identical" not in warned(recwarn)
    Image.open(tmp_path / "data/train/level/3.png").convert("RGB").save(tmp_path / "data/test/level/copy.bmp")
    run = train(tmp_path / "data", epochs=1, validation=0, overwrite=True)
    partwhole.evaluate(run.folder, quiet=True)
    assert warned(recwarn).count("1 of 4 test images, such as") == 2


def keep_one_class(folder):
    shutil.rmtree(folder / "train/upright")
    shutil.rmtree(folder / "train/=cross")


def corrupt_a_class(folder):
    for path in (folder / "train/level").iterdir():
        path.write_bytes(b"")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (keep_one_class, "only one class, 'level'"),
        (corrupt_a_class, "class 'level' can be read"),
        (lambda folder: write_class_folders(folder / "test", (1,), names=["levle"]), "no training image of .*'levle'"),
        (lambda folder: (folder / "train").rename(folder / "test"), "test images but none to train on"),
    ],
)
def test_data_that_cannot_train_a_classifier_is_explained(train, tmp_path, damage, message):
    write_class_folders(tmp_path / "data/train")
    damage(tmp_path / "data")
    with pytest.raises(partwhole.InputError, match=message):
        train(tmp_path / "data")
    assert not (tmp_path / "run").exists()


def test_reading_gives_way_to_the_minutes_and_spares_rare_classes(train, tmp_path, monkeypatch, recwarn):
    folder, now, decode = write_class_folders(tmp_path / "data", (195, 5)), [0.0], image_files.decode

    def slow_decode(*arguments, **options):
        now[0] += 0.5
        return decode(*arguments, **options)

    def clock():
        now[0] += 0.01
        return now[0]

    monkeypatch.setattr(image_files, "decode", slow_decode)
    monkeypatch.setattr(time, "monotonic", clock)
    looked_at, survey = [], preparation.scan_images
    monkeypatch.setattr(
        preparation, "scan_images", lambda split, *rest, **more: looked_at.append(split) or survey(split, *rest, **more)
    )
    train(folder, minutes=0.7, validation=0)
    common, rare = looked_at[0].counts(2).tolist()
    assert common < 30 and rare == 5
    assert now[0] < 42
    assert "allow more minutes" in warned(recwarn)


@pytest.mark.parametrize("given", ["", "train", "train/good"])
def test_good_images_alone_lead_to_the_inspector(train, tmp_path, given):
    write_class_folders(tmp_path / "data/train", (2,), names=["good"])
    write_class_folders(tmp_path / "data/test", (1, 1), names=["good", "bent_lead"])
    with pytest.raises(partwhole.InputError, match="--model inspector"):
        train(tmp_path / "data" / given)


def test_a_table_with_several_labels_trains_a_multi_label_model(train, tmp_path):
    lines = ["Image;Tags"]
    for number in range(60):
        noisy_bar(number % 3, number, (20, 20)).save(tmp_path / f"{number}.png")
        lines.append(f"{number}.png;{('level', 'upright', 'level|upright')[number % 3]}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    run = train(tmp_path / "labels.csv", epochs=25, model_options={})
    found = partwhole.predict(run.folder, [noisy_bar(label, 99) for label in range(3)])
    assert [each.labels for each in found] == [("level",), ("upright",), ("level", "upright")]
    assert partwhole.evaluate(run.folder)["accuracy"] == 1


class Bars(Dataset):
    classes = ("level", "upright")

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return noisy_bar(index % 2, index, (20 + index, 30)), index % 2


def bar_arrays():
    return np.stack([noisy_bar(number % 2, number) for number in range(40)]), np.arange(40) % 2


def four_channel_tensors():
    images, labels = bar_arrays()
    return torch.from_numpy(images)[:, None] / 255 * torch.rand(4, 1, 1), torch.from_numpy(labels)


@pytest.mark.parametrize("make", [Bars, bar_arrays, four_channel_tensors])
def test_data_from_python_trains_and_is_scored(train, make):
    data = make()
    run = train(data, epochs=12, model_options={})
    assert partwhole.evaluate(run.folder, data)["accuracy"] == 1
    with pytest.raises(partwhole.InputError, match="name the data"):
        partwhole.evaluate(run.folder)


def test_one_image_in_two_classes_is_named(train, tmp_path, recwarn):
    first, second, *_ = sorted(write_class_folders(tmp_path / "data").iterdir())
    (first / "same.png").write_bytes((first / "1.png").read_bytes())
    train(tmp_path / "data", epochs=1, validation=0)
    assert "different labels" not in warned(recwarn)
    (second / "copy.png").write_bytes((first / "0.png").read_bytes())
    train(tmp_path / "data", epochs=1, validation=0, overwrite=True)
    assert f"different labels: 1, such as {first / '0.png'} and {second / 'copy.png'};" in warned(recwarn)
