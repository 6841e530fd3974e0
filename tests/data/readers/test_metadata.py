"""Tables among the images, as Hugging Face and Roboflow keep them."""

import json
from pathlib import Path

import pytest

from partwhole.data import open_data
from partwhole.data.readers.labels import names_of
from partwhole.errors import InputError

DAYS = {"monday/1.png": "cat", "monday/2.png": "dog", "tuesday/3.png": "dog"}
PETS = {"1.png": "cat", "2.png": "dog", "3.png": "dog"}


def write(table, labels, heading="label"):
    """The table, and an empty file for each of its rows."""
    for name in labels:
        (table.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (table.parent / name).touch()
    if table.suffix == ".jsonl":
        lines = [json.dumps({"file_name": name, heading: label}) for name, label in labels.items()]
    else:
        lines = [f"file_name,{heading}", *(f"{name},{label}" for name, label in labels.items())]
    table.write_text("\n".join(lines))
    return table


def found(data):
    return {
        name: {
            Path(file).name: "+".join(names_of(row, data.classes)) for file, row in zip(s.names, s.labels, strict=True)
        }
        for name, s in data.splits.items()
    }


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl", "labels.csv"])
@pytest.mark.parametrize("folders", [("train", "test"), ("data/training", "data/eval"), ("x_train", "x_test")])
def test_each_split_has_a_table_and_days_are_no_classes(tmp_path, name, folders):
    for folder in folders:
        write(tmp_path / folder / name, DAYS)
    data = open_data(tmp_path)
    assert (found(data), data.notes) == ({"train": PETS, "test": PETS}, ())
    data = open_data(data.source, ("test",))
    assert (found(data), data.notes) == ({"test": PETS}, ())


@pytest.mark.parametrize("heading", ["label", "species"])
@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_metadata_at_the_top_comes_before_folders(tmp_path, name, heading):
    write(tmp_path / name, DAYS, heading)
    assert found(open_data(tmp_path)) == found(open_data(tmp_path, labelled=False)) == {"train": PETS}


def test_each_day_may_have_its_own_table(tmp_path):
    write(tmp_path / "train/monday/metadata.csv", {"1.png": "cat", "2.png": "dog"})
    write(tmp_path / "train/tuesday/metadata.csv", {"3.png": "dog"})
    write(tmp_path / "dev/metadata.csv", PETS)
    assert found(open_data(tmp_path)) == {"train": PETS, "validation": PETS}


def test_roboflow_has_three_splits(tmp_path):
    for split in ("train", "valid", "test"):
        write(tmp_path / split / "_classes.csv", {"1.png": " 1, 0", "2.png": " 0, 1", "3.png": " 0, 1"}, " cat, dog")
    (tmp_path / "README.roboflow.txt").touch()
    data = open_data(tmp_path)
    assert (found(data), data.notes) == ({"train": PETS, "validation": PETS, "test": PETS}, ())


@pytest.mark.parametrize("path", ["{}/{}", "images/{}/a/{}", "a/{}_set/{}", "{}_{}"])
@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl", "labels.csv"])
def test_paths_divide_one_table_into_splits(tmp_path, path, name):
    labels = {path.format(split, file): pet for split in ("train", "test") for file, pet in PETS.items()}
    for source in (write(tmp_path / name, labels), tmp_path):
        data = open_data(source)
        for split in ("train", "test"):
            assert data.splits[split].names == [str(tmp_path / path.format(split, file)) for file in PETS]
        assert list(open_data(source, ("test",)).splits) == ["test"]


def test_bare_names_are_in_the_split_of_the_folder_they_are_found_in(tmp_path):
    table = write(tmp_path / "labels.csv", {"train/1.png": "cat", "test/2.png": "dog"})
    table.write_text("id,label\n1,cat\n2,dog\n")
    assert found(open_data(tmp_path)) == {"train": {"1.png": "cat"}, "test": {"2.png": "dog"}}


def test_rows_beside_the_splits_are_noted(tmp_path):
    write(tmp_path / "metadata.csv", {"train/1.png": "cat", "test_images/2.png": "dog", "extra/3.png": "dog"})
    data = open_data(tmp_path)
    assert found(data) == {"train": {"1.png": "cat", "3.png": "dog"}, "test": {"2.png": "dog"}}
    assert "'extra/3.png' on line 4" in data.notes[0]


def test_the_only_table_of_a_split_may_have_any_name_and_a_log_is_not_in_its_way(tmp_path):
    for split in ("train", "test"):
        write(tmp_path / split / "truth.csv", PETS)
    (tmp_path / "log.csv").write_text("epoch,loss\n1,0.3\n")
    data = open_data(tmp_path)
    assert found(data) == {"train": PETS, "test": PETS}
    assert "without log.csv" in data.notes[0]


def test_every_column_of_roboflows_table_is_a_class(tmp_path):
    table = write(tmp_path / "_classes.csv", {"1.png": "1,1", "2.png": "0,1"}, "label,split")
    assert found(open_data(table)) == {"train": {"1.png": "label+split", "2.png": "split"}}


def test_a_class_called_train_is_no_split(tmp_path):
    write(tmp_path / "metadata.csv", {"train/1.png": "train", "bus/2.png": "bus", "test_car/3.png": "car"})
    assert list(open_data(tmp_path / "metadata.csv").splits) == ["train"]


def test_a_training_table_that_lists_test_images_is_noted(tmp_path):
    data = open_data(write(tmp_path / "train.csv", {"train/1.png": "cat", "test/2.png": "dog"}))
    assert len(data.train) == 2 and "its paths name several" in data.notes[0]


@pytest.mark.parametrize(
    ("heading", "cells"),
    [("text", ("a cat at rest", "a dog at play")), ("camera", ("left", "right")), ("label", (0, 1)), ("width", (8, 9))],
)
def test_class_folders_stand_where_metadata_has_no_better_labels(tmp_path, heading, cells):
    write(tmp_path / "train/metadata.csv", dict(zip(("cat/1.png", "dog/2.png"), cells, strict=True)), heading)
    data = open_data(tmp_path)
    assert data.classes == ("cat", "dog")
    assert "without metadata.csv" in data.notes[-1]


def test_what_the_tables_leave_out_is_named(tmp_path):
    write(tmp_path / "train/metadata.csv", DAYS)
    write(tmp_path / "test/metadata.csv", DAYS).unlink()
    (tmp_path / "val.zip").touch()
    data = open_data(tmp_path)
    assert found(data) == {"train": PETS}
    assert "no table lists are left out: 3" in data.notes[0] and "val.zip" in data.notes[1]
    assert len(open_data(tmp_path, labelled=False).test) == 3


def test_parquet_is_named(tmp_path):
    write(tmp_path / "days/metadata.parquet", DAYS)
    assert "without metadata.parquet" in open_data(tmp_path / "days").notes[-1]
    write(tmp_path / "flat/metadata.parquet", PETS)
    with pytest.raises(InputError, match="Parquet"):
        open_data(tmp_path / "flat")


def test_a_missing_image_never_makes_the_days_classes(tmp_path):
    write(tmp_path / "metadata.csv", DAYS)
    (tmp_path / "monday/1.png").unlink()
    with pytest.raises(InputError, match=r"monday/1\.png' on line 2"):
        open_data(tmp_path)


def test_json_lists_are_several_labels(tmp_path):
    table = write(tmp_path / "metadata.jsonl", {"1.png": ["big, old", "café"], "2.png": [], "3.png": [7]}, "labels")
    assert found(open_data(table)) == {"train": {"1.png": "big, old+café", "2.png": "", "3.png": "7"}}


@pytest.mark.parametrize("line", ['{"file_name": "1.png",}', "[1]", "[" * 5000], ids=["comma", "list", "deep"])
def test_a_bad_json_line_is_named(tmp_path, line):
    table = write(tmp_path / "metadata.jsonl", PETS)
    table.write_text(f"{table.read_text()}\n{line}\n")
    with pytest.raises(InputError, match="Line 4"):
        open_data(tmp_path)


@pytest.mark.parametrize("folders", [("mon", "tue"), ("March", "April")])
def test_folders_by_date_are_no_classes_whatever_the_labels_heading(tmp_path, folders):
    write(tmp_path / "metadata.csv", {f"{folder}/{name}": PETS[name] for folder in folders for name in PETS}, "species")
    assert open_data(tmp_path).classes == ("cat", "dog")
