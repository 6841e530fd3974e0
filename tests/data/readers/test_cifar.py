import numpy as np
import pytest

from partwhole.data.dataset import SPLITS
from partwhole.data.readers import cifar
from partwhole.errors import InputError

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 3, 32, 32), dtype=np.uint8)


def batch(labels, images):
    return b"".join(bytes([label]) + image.tobytes() for label, image in zip(labels, images, strict=True))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data_batch_1.bin").write_bytes(batch([9, 0], IMAGES[:2]))
    (tmp_path / "data_batch_2.bin").write_bytes(batch([3, 9], IMAGES[2:4]))
    (tmp_path / "test_batch.bin").write_bytes(batch([0, 3], IMAGES[4:]))
    return tmp_path


def test_batches_are_joined(folder):
    assert cifar.matches(folder)
    data = cifar.read(folder, SPLITS)
    assert (data.classes, data.validation) == (("airplane", "cat", "truck"), None)
    assert np.array_equal(data.train.images, IMAGES[:4])
    assert np.array_equal(data.test.images, IMAGES[4:])
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([2, 0, 1, 2], [0, 1])
    assert "2 of CIFAR-10's 5 batches" in data.notes[0]


def test_names_come_from_the_file_beside_a_batch(folder):
    (folder / "batches.meta.txt").write_text("\r\n".join("jihgfedcba") + "\n\n")
    data = cifar.read(folder / "test_batch.bin", SPLITS)
    assert (list(data.splits), data.classes) == (["test"], ("j", "g"))


@pytest.mark.parametrize(
    ("contents", "complaint"),
    [
        (b"", "empty"),
        (batch([1], IMAGES[:1])[:-1], "truncated"),
        (batch([10], IMAGES[:1]), "label 10"),
        (b"\x01" + batch([2], IMAGES[:1]), "CIFAR-100"),
    ],
    ids=range(4),
)
def test_a_bad_batch_is_named_when_it_is_read(folder, contents, complaint):
    (folder / "test_batch.bin").write_bytes(contents)
    cifar.read(folder, ("train",))
    with pytest.raises(InputError, match=rf"test_batch\.bin.*{complaint}"):
        cifar.read(folder, SPLITS)


@pytest.mark.parametrize(
    ("names", "complaint"),
    [(["data_batch_1", "test_batch"], "binary version"), (["train.bin", "fine_label_names.txt"], "is CIFAR-100")],
)
def test_relatives_are_recognised_and_refused(tmp_path, names, complaint):
    assert not cifar.matches(tmp_path)
    for name in names:
        (tmp_path / name).write_bytes(bytes(3073))
    for path in (tmp_path, tmp_path / names[0]):
        assert cifar.matches(path)
        with pytest.raises(InputError, match=complaint):
            cifar.read(path, SPLITS)
