from pathlib import Path

import numpy as np
import pytest
from helpers import write_class_folders

from partwhole.data import FIGURE_CLASSES, open_data
from partwhole.errors import InputError

TABLE = b"path,label\nimages/1.png,owl\n"


def write(folder, files):
    for name, content in (files if isinstance(files, dict) else dict.fromkeys(files.split(), TABLE)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def test_figures_is_a_name_in_any_case():
    data = open_data("Figures", ("validation", "test"))
    assert (data.source, data.classes) == ("figures", FIGURE_CLASSES)
    assert data.train is data.validation is None
    assert data.test.labels.bincount().tolist() == [200] * 10


@pytest.mark.parametrize("source", ["./figures", Path("figures")])
def test_a_path_means_the_folder_and_is_remembered_in_full(tmp_path, monkeypatch, idx_files, source):
    folder = write(tmp_path.resolve() / "figures", idx_files)
    monkeypatch.chdir(tmp_path)
    data = open_data(source)
    assert data.source == str(folder)
    assert open_data(data.source).classes == data.classes == ("1", "2", "10")


def test_a_data_set_is_kept_but_for_the_splits_not_asked_for(tmp_path, idx_files):
    data = open_data(write(tmp_path, idx_files))
    assert open_data(data) is data
    assert open_data(data, ("test",)).splits == {"test": data.test}


def test_arrays_come_from_python_or_a_file(tmp_path):
    images, labels = np.zeros((2, 8, 8), np.uint8), np.array([3, 5])
    np.savez(tmp_path / "a.npz", x_train=images, y_train=labels)
    for source in ((images, labels), tmp_path / "a.npz", tmp_path):
        assert open_data(source).classes == ("3", "5")
        with pytest.raises(InputError, match=r"--include .* leave it out"):
            open_data(source, include="*.png")


def test_wrapper_folders_are_looked_through(tmp_path, idx_files):
    write(tmp_path / "idx/MNIST/raw", idx_files)
    assert open_data(tmp_path / "idx").classes == ("1", "2", "10")
    assert open_data(write(tmp_path / "csv", "a/b/labels.csv a/b/images/1.png")).classes == ("owl",)


@pytest.mark.parametrize(
    ("names", "classes", "unread"),
    [
        ("labels.csv images/1.png", ("owl",), None),
        ("labels.tsv images/1.png masks/1.png", ("owl",), None),
        ("labels.csv images/1.png images/a/1.png images/b/1.png", ("owl",), None),
        ("labels.csv cat/1.png dog/1.png", ("cat", "dog"), "labels.csv"),
        ("test.csv train/cat/1.png train/dog/1.png test/1.png", ("cat", "dog"), "test.csv"),
        ("train.csv val.csv submission.csv images/1.png more/1.png", ("owl",), "submission.csv"),
    ],
)
def test_a_table_beside_folders(tmp_path, names, classes, unread):
    data = open_data(write(tmp_path, names))
    assert data.classes == open_data(data.source).classes == classes
    assert f"without {unread}" in data.notes[-1] if unread else not data.notes


@pytest.mark.parametrize("names", ["a.npz", "cat/1.png dog/1.png", "labels.csv images/1.png"])
def test_two_formats_in_one_folder_are_ambiguous(tmp_path, idx_files, names):
    write(write(tmp_path, idx_files), names)
    with pytest.raises(InputError, match=r"more than one kind of data \(idx files, .*give the path of the file"):
        open_data(tmp_path)


@pytest.mark.parametrize(
    ("names", "given", "complaint"),
    [
        ("a.tar.gz", "a.tar.gz", "unpack it first"),
        ("a.ZIP", "", r"a\.ZIP; unpack it first"),
        ("a.png", "a.png", "single image"),
        ("a.xlsx", "a.xlsx", "no format .* CSV"),
        ("a.xlsx", "", r"no data set, only a\.xlsx"),
        ("cat/1.CR3 dog/1.arw", "", "convert them"),
        ("a.csv b.csv images/1.png", "", r"several tables \(a\.csv, b\.csv\)"),
        (".DS_Store", "", "is empty"),
        ("", "gone", "gone' does not exist"),
    ],
)
def test_what_is_not_a_data_set_is_explained(tmp_path, names, given, complaint):
    with pytest.raises(InputError, match=complaint):
        open_data(write(tmp_path, names) / given)


@pytest.mark.parametrize("source", ["mnits", ""])
def test_an_unknown_name_lists_the_known_ones(source):
    with pytest.raises(InputError, match=f"'{source}'.*figures, solids, mnist, fashion-mnist"):
        open_data(source)


@pytest.mark.parametrize("splits", [(), ("val",), "train"])
def test_unknown_splits_are_refused(splits):
    with pytest.raises(InputError, match="'train', 'validation' or 'test'"):
        open_data("figures", splits)


@pytest.mark.parametrize("strays", [["stats.npz"], ["train.csv"], ["stats.npz", "log.csv"]])
def test_files_in_the_way_of_class_folders_are_named(tmp_path, strays):
    write(write(tmp_path, "cat/1.png dog/1.png"), dict.fromkeys(strays, b"epoch,loss\n1,0.3\n"))
    with pytest.raises(InputError, match=f"move {', '.join(strays)} out of .* to read its class folders"):
        open_data(tmp_path)
    for name in strays:
        (tmp_path / name).unlink()
    assert open_data(tmp_path).classes == ("cat", "dog")


def test_an_image_shape_gives_batches_of_any_files_and_names_those_that_are_left_out(tmp_path):
    (write_class_folders(tmp_path, (2, 2)) / "level/1.png").write_text("no image")
    with pytest.warns(UserWarning, match="1.png"):
        images, labels = open_data(tmp_path, image_shape=(3, 8, 8)).train.batch(slice(None))
    assert images.shape == (3, 3, 8, 8) and labels.tolist() == [0, 1, 1] and 0.4 < images.min() < images.max() < 1
    with pytest.raises(TypeError, match="image_shape"):
        open_data(tmp_path).train.batch(slice(None))
    with pytest.raises(InputError, match="channels, height, width"):
        open_data(tmp_path, image_shape=(8, 8))


def test_an_image_shape_applies_to_every_split_and_to_its_masks(tmp_path):
    images = np.ones((2, 4, 4), np.uint8)
    np.savez(tmp_path / "scenes.npz", test_images=images, crowd_images=images, crowd_parts=images)
    found = open_data(tmp_path / "scenes.npz", labelled=False, image_shape=(3, 4, 4))
    assert found.test.images.shape == found.others["crowd"].images.shape == (2, 3, 4, 4)
    crowd = open_data(tmp_path / "scenes.npz", labelled=False, image_shape=(1, 8, 8)).others["crowd"]
    assert crowd.masks["parts"].shape == (2, 8, 8) and crowd.masks["parts"].all()
