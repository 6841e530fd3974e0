import io
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset

from partwhole.data import rows
from partwhole.data.dataset import SPLITS
from partwhole.data.readers import python
from partwhole.errors import InputError

IMAGES = np.arange(3 * 2 * 5 * 6, dtype=np.uint8).reshape(3, 2, 5, 6)
LABELS = [1, 0, 1]
PAIRS = list(zip(IMAGES, LABELS, strict=True))


class Items(Dataset):
    def __init__(self, items, classes=None):
        self.items, self.classes = items, classes

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        item = self.items[index]
        if isinstance(item, Exception):
            raise item
        return item() if callable(item) else item


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = iter(items)

    def __iter__(self):
        return self.items


def read(data):
    return python.read(data, SPLITS)


FORMS = {
    "arrays": lambda: (IMAGES, np.array(LABELS)),
    "channels last": lambda: [IMAGES.transpose(0, 2, 3, 1), LABELS],
    "tensors": lambda: (torch.tensor(IMAGES).bfloat16().requires_grad_(), torch.eye(2)[LABELS]),
    "lists of tensors": lambda: (list(torch.tensor(IMAGES)), list(torch.tensor(LABELS))),
    "nested lists": lambda: (IMAGES.tolist(), [[0, 1], [1, 0], [0, 1]]),
    "TensorDataset": lambda: TensorDataset(torch.tensor(IMAGES), torch.tensor(LABELS), torch.zeros(3)),
    "IterableDataset": lambda: Stream(PAIRS),
    "Dataset": lambda: Items(PAIRS),
    "list of pairs": lambda: PAIRS,
    "mapping": lambda: {"TRAIN": (IMAGES, LABELS), "test": None},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("on_disk", [False, True])
def test_every_form_reads_the_same(monkeypatch, form, on_disk):
    if on_disk:
        monkeypatch.setattr(rows, "IN_MEMORY_BYTES", 100)
        monkeypatch.setattr(rows, "CHUNK_BYTES", 120)
    data = read(FORMS[form]())
    assert (data.source, data.classes, data.train.labels.tolist()) == ("", ("0", "1"), LABELS)
    assert isinstance(data.train.images, rows.DiskArray) == on_disk
    assert data.train.images[:].tolist() == IMAGES.tolist()


def test_the_callers_array_is_not_shared(tmp_path):
    np.save(tmp_path / "x.npy", IMAGES)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r+")
    read((mapped, LABELS)).train.images.zero_()
    assert np.array_equal(mapped, IMAGES)


def test_a_stream_may_reuse_its_buffer():
    buffer = torch.zeros(5, 6)
    assert read(Stream((buffer.fill_(k), k) for k in range(3))).train.images[:, 0, 0, 0].tolist() == [0, 1, 2]


def test_paths_and_mixed_sizes_stay_as_they_are(tmp_path):
    images = [tmp_path / "a.png", Image.new("L", (3, 4)), IMAGES[0]]
    data = read((images, [["dog", "cat"], [], "cat"]))
    assert all(data.train.images[k] is image for k, image in enumerate(images))
    assert data.train.names == [str(images[0]), "image 1", "image 2"]
    assert (data.classes, data.train.labels.tolist()) == (("cat", "dog"), [[1, 1], [0, 0], [1, 0]])
    assert read((np.array(["a.png", "b.png"]), np.array(["x", "y"], object))).train.names == ["a.png", "b.png"]
    assert read(([IMAGES[0], IMAGES[1, 0]], [0, 1])).train.images[1].shape == (5, 6)


@pytest.mark.parametrize(
    "item", [lambda x, y: (x, y, "more"), lambda x, y: {"pixel_values": x, "labels": torch.tensor(y), "id": 7}]
)
def test_a_large_data_set_is_fetched_from_when_needed(monkeypatch, item):
    monkeypatch.setattr(python.datasets, "MAX_COPIED_BYTES", IMAGES.nbytes - 1)
    items = Items([item(*pair) for pair in PAIRS], classes=["zebra", "ant"])
    data = read(items)
    assert (data.classes, data.train.labels.tolist()) == (("zebra", "ant"), LABELS)
    items.items[2] = item(IMAGES[0], 1)
    assert np.array_equal(data.train.images[2], IMAGES[0])


def test_splits_share_the_names_of_a_wrapped_data_set():
    named = Items(PAIRS, classes=["zebra", "ant"])
    data = read({"train": Subset(named, [1, 2]) + named, "Val": (IMAGES, LABELS)})
    assert data.classes == ("zebra", "ant")
    assert (data.train.labels.tolist(), data.validation.labels.tolist()) == ([0, 1, *LABELS], LABELS)


def test_other_splits_are_not_read():
    assert list(python.read({"train": Items(PAIRS), "test": Items([None])}, ("train",)).splits) == ["train"]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (DataLoader(Items(PAIRS)), r"loader\.dataset"),
        (IMAGES, "type ndarray; pass a pair"),
        (list(IMAGES), "type list; pass a pair"),
        (Items([OSError("gone")]), r"no item that can be read.*item 0 \(gone\)"),
        (Items([]), "empty"),
        ((Items(PAIRS), Items(PAIRS)), "splits as a dict"),
        (((IMAGES, LABELS), (IMAGES, LABELS)), "splits as a dict"),
        ([(IMAGES[:, 0], np.array(LABELS))] * 3, "splits as a dict"),
        (((["a.png", "b.png"], [0, 1]), (["c.png"], [0])), "splits as a dict"),
        ((LABELS, IMAGES), "label"),
        ((LABELS, LABELS), "type int as an image"),
        ((IMAGES, LABELS[1:]), "3 images.*2 labels"),
        (([], []), "empty"),
        ((IMAGES.reshape(3, -1), LABELS), "flattened"),
        ((IMAGES, ["a", float("nan"), "b"]), "label nan"),
        ((IMAGES, [0, None, 1]), "label None"),
        ((IMAGES, [[0], [0, 1], [1]]), "several lengths"),
        ({"images": IMAGES, "labels": LABELS}, "'images' is not a split"),
        ({"val": PAIRS, "valid": PAIRS}, "'valid' is a second name"),
        (Dataset(), "without a length"),
        (Items(IMAGES), "item of type ndarray"),
        (Items([{"photo": IMAGES[0], "label": 0}]), "'photo'"),
        (Items(PAIRS, ["only"]), "label 1.*only 0 to 0"),
        (Items(PAIRS, ["a", "b"]) + Items(PAIRS, ["b", "a"]), "differently"),
        (Stream([]), "no images"),
        (Stream([("a.png", 0)]), "arrays or tensors"),
        (Stream([(IMAGES[0], 0), (IMAGES[0, 0], 1)]), "2×5×6 uint8 and of 5×6 uint8"),
    ],
)
def test_mistakes(data, complaint):
    with pytest.raises(InputError, match=complaint):
        read(data)


@pytest.mark.parametrize(
    "data",
    [
        [("a.png", "cat"), ("b.png", "dog")],
        (("a.png", "b.png"), ("cat", "dog")),
        [["a.png", "b.png"], [["cat"], ["dog"]]],
    ],
)
def test_two_pairs_are_told_from_two_images_and_their_labels(data):
    found = read(data)
    assert (found.train.names, found.classes) == (["a.png", "b.png"], ("cat", "dog"))


def test_arrays_that_are_alike_are_read_once():
    stream = iter(zip(IMAGES / 255, LABELS, strict=True))
    assert np.allclose(read(Items([stream.__next__] * 3)).train.images[:], IMAGES / 255)


@pytest.mark.parametrize("odd", [IMAGES[0, 0], IMAGES[0] / 255, Image.new("L", (6, 5))])
def test_unlike_items_are_fetched_as_they_are(odd):
    train = read(Items([PAIRS[0], (odd, 0), PAIRS[2]])).train
    assert train.labels.tolist() == LABELS
    assert all(np.array_equal(train.images[k], image) for k, image in enumerate([IMAGES[0], odd, IMAGES[2]]))


def test_threads_may_fetch_items_that_share_a_file():
    file = io.BytesIO()

    def item(shade):
        file.seek(0)
        Image.new("L", (6, 5), shade).save(file, "BMP")
        time.sleep(0.001)
        return Image.open(file), shade % 2

    images = read(Items([lambda shade=shade: item(shade) for shade in range(20)])).train.images
    with ThreadPoolExecutor(4) as pool:
        assert [image.getpixel((0, 0)) for image in list(pool.map(images.__getitem__, range(20)))] == list(range(20))


@pytest.mark.parametrize("image", [IMAGES[0], Image.new("L", (6, 5))])
def test_a_corrupt_item_is_named_and_left_out(image):
    data = read(Items([(image, 1), OSError("bad.png is junk"), (image, 0)]))
    assert (data.train.labels.tolist(), data.train.names, len(data.train.images)) == ([1, 0], ["item 0", "item 2"], 2)
    assert "left out: 1, item 1 (bad.png is junk)" in data.notes[0]


@pytest.mark.parametrize("item", [IMAGES[0], PAIRS[0]])
def test_the_first_item_may_be_corrupt_where_labels_are_optional(item):
    data = python.read(Items([OSError("bad.png is junk"), item]), SPLITS, labelled=False)
    assert (data.train.names, data.train.has_labels) == (["item 1"], item is PAIRS[0])
    assert "left out: 1, item 0 (bad.png is junk)" in data.notes[0]


def test_items_that_are_numbers_are_an_input_error_where_labels_are_optional():
    with pytest.raises(InputError, match="item of type int"):
        python.read(Items([1, 2]), SPLITS, labelled=False)


def test_an_item_that_fails_later_is_an_input_error():
    items = Items([(Image.new("L", (6, 5)), 0)])
    images = read(items).train.images
    items.items[0] = OSError("truncated")
    with pytest.raises(InputError, match=r"item 0 \(truncated\)"):
        images[0]
