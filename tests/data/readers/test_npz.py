import contextlib
import tracemalloc
import zipfile

import numpy as np
import pytest

from partwhole.data import rows
from partwhole.data.dataset import SPLITS
from partwhole.data.readers import npz
from partwhole.errors import InputError

IMAGES = np.random.default_rng(0).integers(0, 256, (7, 5, 6, 3), dtype=np.uint8)
EXPECTED = IMAGES.transpose(0, 3, 1, 2).tolist()
LABELS = np.array([2, 0, 1, 1, 0, 2, 2])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "set.npz"


@pytest.mark.parametrize(
    ("images", "labels", "split"),
    [
        ("train_images", "train_labels", "train"),
        ("val_images", "val_labels", "validation"),
        ("Valid_Images", "VALID_LABELS", "validation"),
        ("X_test", "y_test", "test"),
        ("x_validation", "y_validation", "validation"),
        ("trainX", "trainY", "train"),
        ("images", "labels", "train"),
        ("X", "y", "train"),
    ],
)
def test_keys(path, images, labels, split):
    np.savez(path, **{images: IMAGES, labels: LABELS[:, None]})
    data = npz.read(path, SPLITS)
    assert (list(data.splits), data.classes, data.notes) == ([split], ("0", "1", "2"), ())
    assert data.splits[split].images.tolist() == EXPECTED
    assert data.splits[split].labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["u1", ">u2", ">f8", "<f2"])
def test_every_storage_reads_the_same_through_the_disk(path, monkeypatch, save, order, dtype):
    monkeypatch.setattr(rows, "IN_MEMORY_BYTES", 100)
    monkeypatch.setattr(rows, "CHUNK_BYTES", 400)
    save(path, x=np.array(IMAGES, dtype, order=order), y=np.array(np.eye(3)[LABELS], dtype, order=order))
    train = npz.read(path, SPLITS).train
    assert isinstance(train.images, rows.DiskArray)
    assert train.images[:].tolist() == EXPECTED
    assert train.labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize("order", "CF")
def test_the_array_is_never_whole_in_memory(path, monkeypatch, order):
    monkeypatch.setattr(rows, "IN_MEMORY_BYTES", 2**16)
    monkeypatch.setattr(rows, "CHUNK_BYTES", 2**16)
    np.savez_compressed(path, x=np.zeros((1024, 64, 64), np.uint8, order=order), y=np.arange(1024) % 2)
    npz.read(path, SPLITS)  # For the imports that it makes.
    tracemalloc.start()
    npz.read(path, SPLITS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_several_labels_or_none(path):
    labels = [[1, 0, 1], [0, 0, 0], [0, 1, 0]]
    np.savez(path, x=IMAGES[:3], y=labels)
    assert npz.read(path, SPLITS).train.labels.tolist() == labels


def test_other_splits_are_not_read_and_other_keys_are_noted(path):
    np.savez(path, x_train=IMAGES, y_train=LABELS, x_test=np.array([None]), labels=["a", "b", "c"])
    data = npz.read(path, ("train",))
    assert data.test is None
    assert data.notes == ("These arrays of set.npz are not used: labels.",)


@pytest.mark.parametrize(
    ("contents", "complaint"),
    [
        ({"arr_0": IMAGES, "arr_1": LABELS}, "arr_0, arr_1.*train_images.*x_train"),
        ({"x_test": IMAGES}, "no test labels"),
        ({"x_train": IMAGES, "train_images": IMAGES}, "two keys.*x_train, train_images"),
        ({"x": IMAGES, "y": LABELS[1:]}, "7 images.*6 labels"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "pickled"),
        ({"x": IMAGES, "y": LABELS / 2}, "label 0.5"),
        ({"x": IMAGES.astype(str), "y": LABELS}, "pixels of type"),
        ({"x": IMAGES.reshape(7, -1), "y": LABELS}, "flattened"),
    ],
)
def test_mistakes(path, contents, complaint):
    np.savez(path, **contents)
    with pytest.raises(InputError, match=rf"set\.npz.*{complaint}"):
        npz.read(path, SPLITS)


@pytest.mark.parametrize("labelled", [True, False])
def test_counts_that_differ_name_both_keys(path, labelled):
    np.savez(path, x=IMAGES, y=LABELS[1:])
    with pytest.raises(InputError, match=r"npz\[x\] has 7 images but .*npz\[y\] has 6 labels"):
        npz.read(path, SPLITS, labelled)


@pytest.mark.parametrize(("count", "complaint"), [(10**6, "more than it can hold"), (10**12, "64 GiB")])
def test_a_declared_size_is_refused_from_the_header(path, count, complaint):
    np.savez(path, y=LABELS)
    with zipfile.ZipFile(path, "a") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": (count, 9, 9)})
    with pytest.raises(InputError, match=complaint):
        npz.read(path, SPLITS)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damage_is_never_misread(path, save):
    save(path, x=IMAGES, y=LABELS)
    intact = path.read_bytes()
    for place in range(0, len(intact), 11):
        for damaged in (intact[:place], intact[:place] + bytes([intact[place] ^ 0x55]) + intact[place + 1 :]):
            path.write_bytes(damaged)
            with contextlib.suppress(InputError):
                train = npz.read(path, SPLITS).train
                assert (train.images.tolist(), train.labels.tolist()) == (EXPECTED, LABELS.tolist())


def test_a_folder_must_hold_one(path, tmp_path):
    (tmp_path / "._set.npz").touch()
    assert not npz.matches(tmp_path)
    np.savez(path, x=IMAGES, y=LABELS)
    assert npz.matches(tmp_path)
    assert npz.read(tmp_path, SPLITS).source == str(tmp_path)
    (tmp_path / "OTHER.NPZ").touch()
    with pytest.raises(InputError, match=r"OTHER\.NPZ, set\.npz"):
        npz.read(tmp_path, SPLITS)


def test_test_images_without_labels_are_left_out(path):
    np.savez(path, x_train=IMAGES, y_train=LABELS, x_test=IMAGES)
    data = npz.read(path, SPLITS)
    assert list(data.splits) == ["train"]
    assert data.notes == ("The test images of set.npz are left out, since they have no labels.",)
