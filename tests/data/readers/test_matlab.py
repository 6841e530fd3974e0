import numpy as np
import pytest
from scipy.io import savemat

from partwhole.data.dataset import SPLITS
from partwhole.data.readers import matlab
from partwhole.errors import InputError

PHOTOS = np.random.default_rng(0).integers(0, 256, (3, 3, 32, 32), dtype=np.uint8)
DIGITS = np.random.default_rng(1).integers(0, 256, (10, 1, 40, 40), dtype=np.uint8)


def svhn(*labels):
    return {"X": PHOTOS[: len(labels)].transpose(2, 3, 1, 0).squeeze(), "y": np.array(labels, np.uint8)[:, None]}


def affnist(*digits):
    columns = np.stack([DIGITS[digit].ravel() for digit in digits], axis=1)
    return {"affNISTdata": {"image": columns, "label_int": np.array([digits], float)}}


def write(folder, files):
    for name, variables in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        savemat(folder / name, variables, do_compression=True)
    return folder


def digits(data):
    found = {name: [int(data.classes[label]) for label in split.labels] for name, split in data.splits.items()}
    assert all(np.array_equal(data.splits[name].images, DIGITS[labels]) for name, labels in found.items())
    return found


def test_svhn(tmp_path):
    write(tmp_path, {"train_32x32.mat": svhn(10, 1, 9), "test_32x32.mat": svhn(10), "extra_32x32.mat": svhn(5, 5)})
    data = matlab.read(tmp_path, SPLITS)
    assert data.classes == ("0", "1", "9")
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([0, 1, 2], [0])
    assert np.array_equal(data.train.images, PHOTOS)
    assert np.array_equal(data.test.images, PHOTOS[:1])
    assert data.notes[0].startswith("extra_32x32.mat is not read")
    assert len(matlab.read(tmp_path / "extra_32x32.mat", SPLITS).train) == 2


AFFNIST = {
    "training.mat": [1, 2],
    "training_batches/2.mat": [1],
    "training_batches/10.mat": [2],
    "validation.mat": [3],
    "training_and_validation.mat": [1, 2, 3],
    "test.mat": [0, 4],
    "test_batches/1.mat": [0, 4],
}


@pytest.mark.parametrize(
    ("names", "given", "expected"),
    [
        (AFFNIST, "", {"train": [1, 2], "validation": [3], "test": [0, 4]}),
        (["training.mat", "test.mat"], "", {"train": [1, 2], "test": [0, 4]}),
        (["training_and_validation.mat", "validation.mat"], "", {"train": [1, 2, 3]}),
        (AFFNIST, "validation.mat", {"validation": [3]}),
        (AFFNIST, "training_batches", {"train": [1, 2]}),
        (AFFNIST, "test_batches", {"test": [0, 4]}),
        (AFFNIST, "test_batches/1.mat", {"test": [0, 4]}),
    ],
)
def test_affnist_reads_each_case_once(tmp_path, names, given, expected):
    write(tmp_path, {name: affnist(*AFFNIST[name]) for name in names})
    assert matlab.matches(tmp_path / given)
    assert digits(matlab.read(tmp_path / given, SPLITS)) == expected


def test_a_stray_file_does_not_make_a_folder_match(tmp_path):
    write(tmp_path, {"meta.mat": {"a": 1}, "._test.mat": {"a": 1}})
    assert not matlab.matches(tmp_path)
    assert not matlab.matches(tmp_path / "._test.mat")


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"fea": np.zeros((4, 9))}, r"holds fea \(4×9\)"),
        (svhn(0, 1), "label 0"),
        (svhn(1, 2) | {"y": [1]}, "2 images.*1 labels"),
        ({"affNISTdata": {"image": np.zeros((1600, 2))}}, "without the fields"),
        ({"affNISTdata": {"image": np.zeros((2, 1600)), "label_int": [1, 2]}}, "1600×count"),
        (svhn(1, 2), "32×32×3 uint8; use files from the same"),
    ],
)
def test_a_wrong_file_is_named_when_it_is_read(tmp_path, variables, complaint):
    write(tmp_path, {"training.mat": affnist(1), "test.mat": variables})
    matlab.read(tmp_path, ("train",))
    with pytest.raises(InputError, match=rf"test\.mat.*{complaint}"):
        matlab.read(tmp_path, SPLITS)


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda data: b"", "corrupt"),
        (lambda data: data[:-20], "corrupt"),
        (lambda data: data[:900] + bytes(50) + data[950:], "corrupt"),
        (lambda data: b"<html>Not found</html>" * 20, "corrupt"),
        (lambda data: data[:124] + b"\0\x02IM" + data[128:], r"v7\.3"),
    ],
)
def test_a_file_that_cannot_be_decoded(tmp_path, damage, complaint):
    path = write(tmp_path, {"test.mat": affnist(1, 2)}) / "test.mat"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=rf"test\.mat.*{complaint}"):
        matlab.read(path, SPLITS)
