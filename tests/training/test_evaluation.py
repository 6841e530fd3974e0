import shutil

import pytest
from helpers import bar_image, warned, write_class_folders, write_idx, write_idx_set
from PIL import Image

import partwhole


def test_classes_are_matched_by_name_and_balanced(run, tmp_path):
    write_idx(tmp_path / "t10k-images-idx3-ubyte", [bar_image(label, 1) for label in (1, 1, 1, 2, 0)])
    write_idx(tmp_path / "t10k-labels-idx1-ubyte", [1, 1, 1, 2, 2])
    scores = partwhole.evaluate(run.folder, tmp_path)
    assert (scores["accuracy"], scores["balanced_accuracy"], scores["images"]) == (0.8, 0.75, 5)
    assert scores["mistakes"] == [{"image": 4, "true": ["2"], "predicted": ["0"]}]
    write_idx(tmp_path / "t10k-labels-idx1-ubyte", [1, 1, 1, 2, 7])
    with pytest.raises(partwhole.InputError, match="class '7'"):
        partwhole.evaluate(run.folder, tmp_path)


def test_arrays_of_another_size_are_resized_and_that_is_said(run, tmp_path, capsys):
    assert partwhole.evaluate(run.folder, write_idx_set(tmp_path, size=24))["images"] == 30
    assert "24×24 are resized to the model's 20×20" in capsys.readouterr().err


def test_a_folder_with_no_splits_is_scored_whole_and_its_errors_drawn(photo_run, tmp_path):
    data = write_class_folders(tmp_path / "data", (3, 2), seed=70, names=("LEVEL", "=cross"))
    (data / "LEVEL/0.png").write_bytes(b"")
    scores = partwhole.evaluate(photo_run.folder, data, out=tmp_path / "out")
    assert (scores["split"], scores["images"], scores["unreadable"]) == ("all", 4, 1)
    assert scores["confusion"] == [[0, 0, 2], [0, 2, 0], [0, 0, 0]]
    assert {row["image"] for row in scores["mistakes"]} == {str(path) for path in (data / "=cross").iterdir()}
    for name in ("confusion", "mistakes"):
        assert Image.open(tmp_path / f"out/{name}.png").convert("L").entropy() > 0.5


def test_without_a_test_split_the_images_that_training_held_out_are_scored(train, tmp_path, recwarn):
    data = write_class_folders(tmp_path / "data")
    shutil.copy(data / "level/0.png", data / "level/0_mask.bmp")
    run = train(data, epochs=1, validation=0.25, seed=3, include="*.png")
    scores = partwhole.evaluate(run.folder, data)
    assert (scores["split"], scores["images"]) == ("validation", 9)
    assert scores["loss"] == pytest.approx(run.history[-1]["validation_loss"])
    assert partwhole.evaluate(run.folder, split="Training")["images"] == 27
    assert "identical" not in warned(recwarn)
    assert partwhole.evaluate(run.folder, shutil.copytree(data, tmp_path / "other"))["images"] == 37
    assert "all files here are scored" in warned(recwarn)
    with pytest.raises(partwhole.InputError, match="inside the data"):
        partwhole.evaluate(run.folder, out=data / "report")
    with pytest.raises(partwhole.InputError, match="no test split"):
        partwhole.evaluate(run.folder, split="test")
    (data / "level/1.png").unlink()
    with pytest.raises(partwhole.InputError, match="had 36 images in training and now has 35"):
        partwhole.evaluate(run.folder)


def test_training_images_are_never_scored_unasked(train, tmp_path):
    run = train(write_class_folders(tmp_path / "data"), epochs=1, validation=0)
    with pytest.raises(partwhole.InputError, match="no test or validation split"):
        partwhole.evaluate(run.folder)


def test_a_run_its_folder_and_its_model_score_alike(run, bars, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = partwhole.load(run).train()
    reports = [partwhole.evaluate(each, bars, out="out") for each in (run, run.folder, model)]
    assert reports[0] == reports[1] and reports[0]["task"] == "classes" and model.training
    # A run's model is frozen, and so rounds differently.
    assert reports[0] == partwhole.evaluate(partwhole.freeze(model), bars, out="out")
    assert reports[2]["confusion"] == reports[0]["confusion"]
    assert reports[2]["loss"] == pytest.approx(reports[0]["loss"], abs=1e-4)
    assert partwhole.evaluate(model, bars)["pictures"] == []
    with pytest.raises(partwhole.InputError, match="The model does not record any training data"):
        partwhole.evaluate(model)
