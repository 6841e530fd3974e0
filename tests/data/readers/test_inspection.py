from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from partwhole.data.readers.inspection import names, open_good_images, open_inspection_set
from partwhole.errors import InputError

MVTEC = "train/good/0.png test/good,crack,hole/0.png ground_truth/crack,hole/0_mask.png"
LOCO = "train,validation/good/0.png test/good,logical_anomalies/0.png ground_truth/logical_anomalies/0/000.png,001.png"
PHOTO = np.random.default_rng(0).integers(1, 255, (4, 6), np.uint8)
MASK = np.zeros((4, 6), bool)
MASK[:2, :2] = True


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def tree(root, spec):
    """Images from words such as `test/good,crack/0.png`. Those whose paths say so are masks."""
    for word in spec.split():
        for parts in product(*(each.split(",") for each in word.split("/"))):
            is_mask = any(mark in "/".join(parts).lower() for mark in ("ground_truth", "masks", "_mask."))
            save(root.joinpath(*parts), MASK if is_mask else PHOTO)
    return root


@pytest.fixture
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("line")


@pytest.mark.parametrize("name", ["Good", "OK", "0_normal", "PASS", "goodImages", "defect-free", "no defects", "i.O."])
def test_usual_names_for_good(name):
    assert names.is_good(name) and not names.mentions_defect(name)


@pytest.mark.parametrize("name", ["NG", "not_ok", "No Good", "NOK", "abnormal", "n.i.O.", "non-conforming", "bad_2"])
def test_usual_names_for_defective(name):
    assert names.mentions_defect(name) and not names.mentions_good(name)


@pytest.mark.parametrize(
    ("spec", "given", "used", "note"),
    [
        ("0.png,1.png", "", "0.png 1.png", None),
        ("bottle/0.png", "", "bottle/0.png", None),
        ("0.png monday,parts/0.png", "", "0.png monday/0.png parts/0.png", "taken to be good"),
        (MVTEC, "", "train/good/0.png", None),
        (MVTEC, "train", "train/good/0.png", None),
        (LOCO, "", "train/good/0.png", None),
        ("defect_detection/Train,Test/OK/0.png", "", "defect_detection/Train/OK/0.png", None),
        ("train,test/0.png", "", "train/0.png", None),
        ("good/train,test/0.png bad/test/0.png", "", "good/train/0.png", None),
        ("1.png PASS,wear/0.png", "", "PASS/0.png", "not those in the folder itself, wear"),
        ("0,1/0.png", "", "0/0.png", "not those in 1"),
        ("good/normal,large,rejects/0.png", "", "good/large/0.png good/normal/0.png", "not those in good/rejects"),
        ("a,b/ok,ng/0.png", "", "a/ok/0.png b/ok/0.png", "not those in a/ng, b/ng"),
        ("0.png,0_mask.png", "", "0.png", "masks"),
        ("images,binary_masks/0.png", "", "images/0.png", "masks"),
    ],
)
def test_only_good_images_are_learned_from(root, spec, given, used, note):
    data = open_good_images(str(tree(root, spec) / given))
    assert data.train.names == [str(root / name) for name in used.split()]
    assert data.train.images[0] == Path(data.train.names[0]) and not data.train.has_labels
    assert (data.source, data.classes, list(data.splits)) == (str(root / given), (), ["train"])
    assert note in " ".join(data.notes) if note else not data.notes


@pytest.mark.parametrize(
    ("spec", "given", "message"),
    [
        ("0.png NG/0.png", "", r"defects \(in NG\)"),
        ("monday/fine,Defects/0.png", "", "in monday/Defects"),
        ("ok_front,chip_front/0.png", "", "in chip_front"),
        ("bad/0.png", "bad", "seems to hold defects"),
        (MVTEC, "test/hole", "seems to hold defects"),
        (MVTEC, "ground_truth", "only masks"),
        (LOCO, "ground_truth/logical_anomalies/0", "only masks"),
        ("bottle,screw/train,test/good/0.png", "", r"several data sets \(bottle, screw\)"),
        ("test/good/0.png", "", "no images to train on"),
        ("", "", "is empty"),
        ("", "nothing", "does not exist"),
    ],
)
def test_training_data_that_may_be_defective_is_refused(root, spec, given, message):
    with pytest.raises(InputError, match=message):
        open_good_images(tree(root, spec) / given)


def test_good_images_from_python():
    images = torch.arange(4, dtype=torch.uint8).view(4, 1, 1, 1).expand(4, 3, 8, 8)

    def used(data):
        return open_good_images(data).train.images[:, 0, 0, 0].tolist()

    assert used(images) == used(list(images.numpy())) == used((images, ["red", "blue"] * 2)) == [0, 1, 2, 3]
    assert used({"train": images[:3], "test": images}) == [0, 1, 2]
    assert used((images, ["wear", "OK"] * 2)) == used((images, [1, 0] * 2)) == [1, 3]
    with pytest.raises(InputError, match="no training image that is labelled good"):
        open_good_images((images, ["fine", "bad"] * 2))


def test_a_table_in_the_folder_labels_its_images(root):
    (tree(root, "0.png,1.png,2.png") / "labels.csv").write_text("path,label\n0.png,dent;rust\n1.png,ok\n2.png,rust")
    assert open_good_images(root).train.names == [str(root / "1.png")]
    for data in (root, root / "labels.csv"):
        found = open_inspection_set(data)
        assert (found.split, found.kinds, found.images[1]) == ("all", ["dent + rust", None, "rust"], root / "1.png")


def test_include_picks_among_the_chosen_images(root):
    tree(root, "train/good/0.png,1.png test/good,crack/1.png,2.png")
    assert open_good_images(root, "1.*").train.names == [str(root / "train/good/1.png")]
    assert open_inspection_set(root, include="crack/*").kinds == ["crack", "crack"]
    with pytest.raises(InputError, match="matches no image"):
        open_good_images(root, "2.*")


@pytest.mark.parametrize(
    ("spec", "given", "options", "split", "kinds", "has_masks", "note"),
    [
        (MVTEC, "", {}, "test", ["crack", None, "hole"], True, None),
        (MVTEC, "test", {"split": "test"}, "test", ["crack", None, "hole"], True, None),
        (MVTEC, "test/hole", {}, "test", ["hole"], True, None),
        (MVTEC, "test/good", {}, "test", [None], False, None),
        (MVTEC, "", {"split": "train"}, "train", [None], False, None),
        (LOCO, "", {}, "test", [None, "logical_anomalies"], True, None),
        (LOCO, "", {"split": "val"}, "validation", [None], False, None),
        (f"{MVTEC} val/good,crack/0.png", "", {"split": "val"}, "validation", ["crack", None], False, "no mask"),
        ("OK/a,b/0.png wrong_label,label/0.png", "", {}, "all", [None, None, "label", "wrong_label"], False, None),
        ("gut,ok/0.png", "", {"good": "GUT"}, "all", [None, "ok"], False, None),
        ("invalid,valid/0.png", "", {"good": "valid"}, "all", ["invalid", None], False, None),
        ("0,1/0.png", "", {}, "all", [None, "1"], False, None),
        ("bent_lead,cut_lead/0.png", "", {}, "all", ["bent_lead", "cut_lead"], False, "cut_lead are taken to be def"),
        ("good/train,test/0.png bad/test/0.png", "", {}, "test", ["bad", None], False, None),
        ("1.png good,bad/0.png", "", {}, "all", ["bad", None], False, "left out: 1"),
        ("good,unsorted/0.png", "", {}, "all", [None, "unsorted"], False, "its name suggests"),
        ("good,bad/0.png bad/0_mask.png", "", {}, "all", ["bad", None], True, None),
        ("good,bad,masks/0.png", "", {}, "all", ["bad", None], True, None),
        ("good,crack,hole,masks/0.png", "", {}, "all", ["crack", None, "hole"], False, "2 of 2 defective images have"),
        ("Images/Normal,Anomaly/0.JPG Masks/Anomaly/0.png", "", {}, "all", ["Anomaly", None], True, None),
    ],
)
def test_layouts_to_score(root, spec, given, options, split, kinds, has_masks, note):
    found = open_inspection_set(tree(root, spec) / given, **options)
    assert (found.source, found.split, found.kinds, found.has_masks) == (str(root / given), split, kinds, has_masks)
    assert note in " ".join(found.notes) if note else not found.notes
    for index, kind in enumerate(kinds):
        assert kind is None or kind in found.images[index].parts
        mask = found.mask(index, (4, 6))
        assert mask is None if kind and not has_masks else mask.tolist() == (MASK & bool(kind)).tolist()


@pytest.mark.parametrize(
    ("spec", "given", "options", "message"),
    [
        ("0.png", "", {}, "no labels.*partwhole inspect"),
        ("good,today/0.png", "today", {}, "no labels.*partwhole inspect"),
        ("train/good/0.png test/0.png", "", {}, "test has images but no labels"),
        ("monday,tuesday/0.png", "", {}, "--good.*partwhole inspect"),
        ("good,good_red,bad/0.png", "", {}, "whether the images in good_red are good"),
        ("good,bad/0.png", "", {"good": "god"}, "named 'god', only bad, good"),
        (MVTEC, "", {"split": "validation"}, "no validation split.*'test' or 'train'"),
        ("bottle,screw/train,test/good/0.png", "", {}, "several data sets"),
    ],
)
def test_data_to_score_needs_clear_labels(root, spec, given, options, message):
    with pytest.raises(InputError, match=message):
        open_inspection_set(tree(root, spec) / given, **options)


def test_labelled_data_from_python_is_scored():
    images = torch.rand(3, 1, 8, 8)
    found = open_inspection_set({"train": images, "test": (images, [0, 1, 0])})
    assert (found.split, found.kinds, found.has_masks) == ("test", [None, "1", None], False)
    assert torch.equal(found.images[1], images[1]) and found.mask(1, (8, 8)) is None
    assert open_inspection_set((images, ["a", "b", "a"]), good="b").kinds == ["a", None, "a"]
    with pytest.raises(InputError, match="no class named 'good', only a, b"):
        open_inspection_set((images, ["a", "b", "a"]))
    with pytest.raises(InputError, match="no labels"):
        open_inspection_set(images)


@pytest.mark.parametrize(
    "pixels",
    [
        MASK.astype(np.uint8),
        MASK.astype(np.uint16),
        MASK * np.uint8(255),
        MASK[..., None] * np.uint8([255, 0, 0]),
        MASK.repeat(3, 0).repeat(3, 1),
        MASK[::2, ::2],
    ],
)
def test_masks_of_any_depth_and_size(root, pixels):
    save(tree(root, "test/crack/0.jpg,1.jpg") / "ground_truth/crack/0.png", pixels)
    found = open_inspection_set(root)
    assert found.mask(0, (4, 6)).dtype == torch.bool and found.mask(0, (4, 6)).tolist() == MASK.tolist()
    assert found.mask(1, (4, 6)) is None and "1 of 2 defective images have no mask" in found.notes[0]
    with pytest.raises(InputError, match="proportions"):
        found.mask(0, (60, 20))


def test_several_masks_of_one_image_are_joined(root):
    save(tree(root, LOCO) / "ground_truth/logical_anomalies/0/001.png", MASK[::-1] * np.uint8(237))
    assert open_inspection_set(root).mask(1, (4, 6)).tolist() == (MASK | MASK[::-1]).tolist()
