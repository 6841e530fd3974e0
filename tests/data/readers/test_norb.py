import gzip
import struct

import numpy as np
import pytest

from partwhole.data.dataset import SPLITS
from partwhole.data.readers import matlab, norb
from partwhole.errors import InputError

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 2, 6, 7), dtype=np.uint8)
TRAIN, TEST = "smallnorb-5x46789x9x18x6x2x96x96-training", "smallnorb-5x01235x9x18x6x2x96x96-testing"


def dat(images):
    return struct.pack("<6i", 0x1E3D4C55, 4, *images.shape) + images.tobytes()


def cat(*labels):
    return struct.pack(f"<{5 + len(labels)}i", 0x1E3D4C54, 1, len(labels), 1, 1, *labels)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / f"{TRAIN}-dat.mat").write_bytes(dat(IMAGES))
    (tmp_path / f"{TRAIN}-cat.mat").write_bytes(cat(4, 0, 1, 3, 2))
    (tmp_path / f"{TEST}-dat.mat.gz").write_bytes(gzip.compress(dat(IMAGES[3:])))
    (tmp_path / f"{TEST}-cat.mat.gz").write_bytes(gzip.compress(cat(3, 2)))
    return tmp_path


def test_both_splits_gzipped_or_not(folder):
    (folder / f"{TRAIN}-dat.mat.gz").write_bytes(gzip.compress(dat(IMAGES)))
    data = norb.read(folder, SPLITS)
    assert data.classes == ("animal", "human", "airplane", "truck", "car")
    assert (data.train.images.tolist(), data.train.labels.tolist()) == (IMAGES.tolist(), [4, 0, 1, 3, 2])
    assert (data.test.images.tolist(), data.test.labels.tolist()) == (IMAGES[3:].tolist(), [3, 2])


def test_an_info_file_gives_views_in_degrees(folder):
    rows = np.array([[4, 0, 0, 0], [4, 8, 34, 0], [4, 1, 2, 1], [6, 0, 0, 0], [9, 3, 18, 5]], "<i4")
    (info := folder / f"{TRAIN}-info.mat").write_bytes(struct.pack("<5i", 0x1E3D4C54, 2, 5, 4, 1) + rows.tobytes())
    (folder / f"{TRAIN}-cat.mat").write_bytes(cat(1, 1, 1, 1, 2))
    data = norb.read(folder, SPLITS)
    assert data.train.views[:, 1:].tolist() == [[0, 30], [340, 70], [20, 35], [0, 30], [180, 45]]
    assert data.train.views[:, 0].unique(return_counts=True)[1].tolist() == [2, 1, 1, 1] and data.test.views is None
    info.write_bytes(struct.pack("<5i", 0x1E3D4C54, 2, 4, 4, 1) + rows[:4].tobytes())
    with pytest.raises(InputError, match="each of 5 images"):
        norb.read(folder, SPLITS)


def test_the_files_are_not_taken_for_matlab_files(folder):
    for path in (folder, *folder.iterdir()):
        assert norb.matches(path)
        assert not matlab.matches(path)


def test_one_file_gives_its_split(folder):
    data = norb.read(folder / f"{TEST}-dat.mat.gz", SPLITS)
    assert (list(data.splits), data.classes) == (["test"], ("airplane", "truck"))


@pytest.mark.parametrize(
    ("kind", "contents", "complaint"),
    [
        ("dat", dat(IMAGES)[:-1], "truncated"),
        ("dat", dat(IMAGES)[:10], "truncated"),
        ("dat", dat(IMAGES) + b"\0", "goes on past"),
        ("dat", cat(1), "not a smallNORB file of images"),
        ("dat", struct.pack("<6i", 0x1E3D4C55, 4, 10**7, 2, 96, 96), "64 GiB"),
        ("dat", dat(IMAGES[:4]), "4 images.*5 labels"),
        ("cat", cat(0, 1, 2, 3, 5), "label 5"),
        ("cat", cat(0, 1, 2, 3, -1), "label -1"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named_when_it_is_read(folder, kind, contents, complaint):
    (folder / f"{TRAIN}-{kind}.mat").write_bytes(contents)
    norb.read(folder, ("test",))
    with pytest.raises(InputError, match=f"{TRAIN}-{kind}.*{complaint}"):
        norb.read(folder, SPLITS)


def test_images_need_their_labels(folder):
    (folder / f"{TRAIN}-cat.mat").unlink()
    with pytest.raises(InputError, match=f"no labels.*{TRAIN}-cat.mat"):
        norb.read(folder, SPLITS)


def test_two_sets_are_ambiguous(folder):
    (folder / "other-training-dat.mat").touch()
    with pytest.raises(InputError, match=f"other-training, {TRAIN}"):
        norb.read(folder, SPLITS)
