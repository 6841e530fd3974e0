import gzip
import struct

import pytest

from partwhole.data import rows
from partwhole.data.dataset import SPLITS
from partwhole.data.readers import idx
from partwhole.errors import InputError

IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
TEST_IMAGES, TEST_LABELS = "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def header(*shape):
    return struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape)


LAYOUTS = {
    "plain": lambda name, data: {name: data},
    "gzipped": lambda name, data: {name + ".gz": gzip.compress(data)},
    "gzipped without the suffix": lambda name, data: {name: gzip.compress(data)},
    "unzipped with the suffix": lambda name, data: {name + ".gz": data},
    "both": lambda name, data: {name: data, name + ".gz": gzip.compress(data)},
    "upper case": lambda name, data: {name.upper(): data},
    "emnist": lambda name, data: {"emnist-digits-" + name.replace("t10k", "test"): data},
    "dotted": lambda name, data: {name.replace("-idx", ".idx"): data},
    "nested": lambda name, data: {f"{name}/{name}": data},
    "kaggle": lambda name, data: {f"{name}/{name}": data, name.replace("-idx", ".idx"): data},
    "macos": lambda name, data: {name: data, "._" + name: b"resource fork"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reads_the_same(tmp_path, idx_files, layout):
    for name, data in idx_files.items():
        write(tmp_path, LAYOUTS[layout](name, data))
    data = idx.read(tmp_path, SPLITS)
    assert data.classes == ("1", "2", "10")
    assert idx.matches(tmp_path)
    assert data.train.images.shape == (4, 1, 2, 3)
    assert data.train.images.flatten().tolist() == list(range(24))
    assert data.train.labels.tolist() == [0, 2, 1, 0]
    assert data.test.images.flatten().tolist() == list(range(100, 112))


@pytest.mark.parametrize(("names", "split"), [((IMAGES, LABELS), "train"), ((TEST_IMAGES, TEST_LABELS), "test")])
def test_either_split_may_be_absent(tmp_path, idx_files, names, split):
    write(tmp_path, {name: idx_files[name] for name in names})
    assert list(idx.read(tmp_path, SPLITS).splits) == [split]


@pytest.mark.parametrize(("prefix", "split"), [("", "train"), ("digits-", "train"), ("val-", "validation")])
def test_the_name_gives_the_split(tmp_path, idx_files, prefix, split):
    write(tmp_path, {name.replace("train-", prefix): idx_files[name] for name in (IMAGES, LABELS)})
    assert list(idx.read(tmp_path, SPLITS).splits) == [split]


def test_images_need_their_labels(tmp_path, idx_files):
    del idx_files[TEST_LABELS]
    with pytest.raises(InputError, match=f"no test labels.*{TEST_LABELS}"):
        idx.read(write(tmp_path, idx_files), SPLITS)


@pytest.mark.parametrize("given", [TEST_IMAGES, TEST_LABELS])
@pytest.mark.parametrize("pattern", ["{0}", "{0}/{0}"])
def test_one_file_gives_its_split_with_its_own_labels(tmp_path, idx_files, given, pattern):
    files = idx_files | {"other-" + TEST_LABELS: header(2) + bytes(2)}
    write(tmp_path, {pattern.format(name): data for name, data in files.items()})
    data = idx.read(tmp_path / pattern.format(given), SPLITS)
    assert (list(data.splits), data.classes, data.test.labels.tolist()) == (["test"], ("2", "10"), [1, 0])


def test_hidden_files_do_not_match(tmp_path, idx_files):
    write(tmp_path, {"._" + IMAGES: idx_files[IMAGES]})
    assert not idx.matches(tmp_path)
    assert not idx.matches(tmp_path / ("._" + IMAGES))


def test_a_large_set_goes_to_disk(tmp_path, idx_files, monkeypatch):
    monkeypatch.setattr(rows, "IN_MEMORY_BYTES", 10)
    monkeypatch.setattr(rows, "CHUNK_BYTES", 18)
    images = idx.read(write(tmp_path, idx_files), SPLITS).train.images
    assert isinstance(images, rows.DiskArray)
    assert images[:].flatten().tolist() == list(range(24))


def test_training_does_not_read_the_test_files(tmp_path, idx_files):
    write(tmp_path, idx_files | {TEST_IMAGES: b"broken", TEST_LABELS: b"broken"})
    assert idx.read(tmp_path, ("train",)).test is None


@pytest.mark.parametrize(
    ("name", "damage", "complaint"),
    [
        (IMAGES, lambda data: data[:-1], "truncated"),
        (IMAGES, lambda data: data[:9], "truncated"),
        (IMAGES, lambda data: b"", "truncated"),
        (IMAGES, lambda data: gzip.compress(data)[:-3], "corrupt gzip"),
        (IMAGES, lambda data: gzip.compress(data)[:-8] + bytes(8), "corrupt gzip"),
        (IMAGES, lambda data: gzip.compress(data)[:10] + b"\xff" * 30, "corrupt gzip"),
        (IMAGES, lambda data: data + b"\0", "goes on past"),
        (IMAGES, lambda data: b"<html>Not found</html>", "not an idx file"),
        (IMAGES, lambda data: b"\0\0\x0d" + data[3:], "8-bit"),
        (IMAGES, lambda data: header(4) + bytes(4), "holds labels"),
        (LABELS, lambda data: header(4, 1, 1) + bytes(4), "holds images"),
        (LABELS, lambda data: header(3) + bytes(3), "4 images.*3 labels"),
        (IMAGES, lambda data: header(0, 2, 3), "empty"),
        (IMAGES, lambda data: header(2**32 - 1, 999, 999), "limit of 64 GiB"),
        (IMAGES, lambda data: gzip.compress(data[:-1]), "truncated, with 23 of 24"),
        (IMAGES, lambda data: gzip.compress(header(10**6, 28, 28)), "more than it can hold"),
        (TEST_IMAGES, lambda data: header(2, 3, 2) + bytes(12), "3×2.*2×3"),
    ],
)
def test_a_bad_file_is_named(tmp_path, idx_files, name, damage, complaint):
    write(tmp_path, idx_files | {name: damage(idx_files[name])})
    with pytest.raises(InputError, match=complaint) as caught:
        idx.read(tmp_path, SPLITS)
    assert str(tmp_path / name) in str(caught.value)


def test_two_different_candidates_are_both_named(tmp_path, idx_files):
    write(tmp_path, idx_files | {"other-" + LABELS: header(4) + bytes(4)})
    with pytest.raises(InputError, match=f"other-{LABELS} and .*{LABELS} differ"):
        idx.read(tmp_path, SPLITS)
