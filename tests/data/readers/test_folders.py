from itertools import product
from pathlib import Path

import pytest

from partwhole.data import open_data
from partwhole.errors import InputError

BOTH = {"train": ["cat", "dog"], "test": ["cat", "dog"]}


def tree(root, spec):
    """Empty files from words such as `train,test/cat,dog/1.png`. A word that ends in a slash is a folder."""
    for word in spec.split():
        for parts in product(*(names.split(",") for names in word.split("/"))):
            path = root.joinpath(*parts)
            (path if word.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
            path.touch()
    return root


def labels(data):
    return {name: [data.classes[k] for k in split.labels] for name, split in data.splits.items()}


def test_images_at_any_depth_are_listed_in_order(tmp_path):
    data = open_data(tree(tmp_path, "s10/b.png s2/z.png s2/deep/er/a.JPG s2/notes.txt __MACOSX/s2/._z.png"))
    assert (data.source, data.layout, data.classes, data.notes) == (str(tmp_path), "class folders", ("s2", "s10"), ())
    assert data.train.names == [str(tmp_path / name) for name in ("s10/b.png", "s2/deep/er/a.JPG", "s2/z.png")]
    assert data.train.images[0] == tmp_path / "s10/b.png"
    assert data.train.labels.tolist() == [1, 0, 0]
    assert data.validation is data.test is None


def test_only_the_splits_asked_for_are_read(tmp_path):
    tree(tmp_path, "Training,VALID,testing/cat,dog/1.png Training/empty/")
    data = open_data(tmp_path, ("validation", "test"))
    assert labels(data) == {"validation": ["cat", "dog"], "test": ["cat", "dog"]}
    assert Path(data.validation.names[0]).parts[-3] == "VALID"


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("a/b/train,test/cat,dog/1.png a/README.md", BOTH),
        ("test_data/train,test/cat,dog/1.png", BOTH),
        ("seg_train/seg_train/cat,dog/1.png seg_test/seg_test/cat,dog/1.png", BOTH),
        ("TrainSet,test_images/cat,dog/1.png", BOTH),
        ("mytrain,mytest/cat,dog/1.png", BOTH),
        ("cat,dog/train,test/1.png", BOTH),
        ("train,test/cat,dog/1.png runs/a/config.json,model.safetensors,plot.png", BOTH),
        ("cat,dog/1.png runs/a/config.json,model.safetensors,plot.png", {"train": ["cat", "dog"]}),
        ("cat,dog/images/1.png", {"train": ["cat", "dog"]}),
        ("cat/1.png", {"train": ["cat"]}),
        ("cat/1.HEIC dog/1.dcm", {"train": ["cat", "dog"]}),
        ("cat,dog/1.png cat.zip dog/1.xml,notes.txt", {"train": ["cat", "dog"]}),
        ("train,test/cat,dog/1.png train/config.json,model.safetensors,curves.png", BOTH),
        ("backbone,rib/1.png backbone/config.json,model.safetensors", {"train": ["backbone", "rib"]}),
        ("train,eval/cat,dog/1.png", BOTH),
        ("train,dev,evaluation/cat,dog/1.png", BOTH | {"validation": ["cat", "dog"]}),
        ("train,eval,test/cat,dog/1.png", BOTH | {"validation": ["cat", "dog"]}),
        ("imagetrain,imageval/cat/1.png", {"train": ["cat"], "validation": ["cat"]}),
        ("cat,dog/train_1.png,test_2.png", BOTH),
        ("ann,dev,eval/1.png", {"train": ["ann", "dev", "eval"]}),
        ("old,young/1.png", {"train": ["old", "young"]}),
        ("test/cat,dog/1.png", {"test": ["cat", "dog"]}),
        ("train_set/cat,dog/1.png", {"train": ["cat", "dog"]}),
        ("train/cat,dog/1.png val/cat/1.png val/dog/", {"train": ["cat", "dog"], "validation": ["cat"]}),
        ("train/cat,dog/1.png test/cat/monday/1.png", {"train": ["cat", "dog"], "test": ["cat"]}),
        ("train/bus,train/1.png test/train/1.png", {"train": ["bus", "train"], "test": ["train"]}),
        ("bullet_train,cat,test_tube/1.png", {"train": ["bullet_train", "cat", "test_tube"]}),
        ("mask,no_mask/mask_1.png,mask_2.png", {"train": ["mask", "mask", "no_mask", "no_mask"]}),
    ],
)
def test_layouts_that_need_no_note(tmp_path, spec, expected):
    data = open_data(tree(tmp_path, spec))
    assert (labels(data), data.notes) == (expected, ())


@pytest.mark.parametrize(
    ("spec", "expected", "note"),
    [
        ("train,test/cat,dog/1.png xray/train,test/cat,dog/1.png", BOTH, "xray are left out"),
        ("seg_train,seg_test/cat,dog/1.png seg_pred/1.png", BOTH, "seg_pred are left out"),
        ("train,test/images/cat,dog/1.png train,test/annotations/1.xml", BOTH, "no images in annotations"),
        (
            "train,test/good/1.png test,ground_truth/crack/1.png",
            {"train": ["good"], "test": ["crack", "good"]},
            "ground_truth are left out",
        ),
        ("train/cat,dog/1.png test/1.png", {"train": ["cat", "dog"]}, "test is left out"),
        ("train/cat,dog/1.png test/test/1.png", {"train": ["cat", "dog"]}, "test is left out"),
        ("train/cat,dog/1.png val/images/1.png", {"train": ["cat", "dog"]}, "val is left out"),
        ("cat,dog,test/1.png", {"train": ["cat", "dog"]}, "test is left out"),
        ("invalid,valid/1.png", {"train": ["invalid", "valid"]}, "valid is read as a class"),
        ("cat,dog/1.png a.png,b.png", {"train": ["cat", "dog"]}, "no class folder are left out: 2"),
        ("cat,dog/1.png cat/2.CR3,3.ARW", {"train": ["cat", "dog"]}, "cannot read are left out: 2"),
        ("cat,dog/1.png cat/IM1,scan.001,a.json", {"train": ["cat", "dog"]}, "no extension are left out: 2"),
        ("color,grey/a,b/1.png", {"train": ["color", "color", "grey", "grey"]}, "each holds the folders a, b"),
        ("masks,photos/a,b/1.png", {"train": ["masks", "masks", "photos", "photos"]}, "each holds the folders a, b"),
        ("cat,dog/1.png mask/dog/1.png", {"train": ["cat", "dog"]}, "mask is left out"),
        ("cat,dog/1.png masks/dog,owl/1.png masks/x.png", {"train": ["cat", "dog"]}, "masks is left out"),
        ("cat,dog/a/1.png Masks/cat,dog/1.png", {"train": ["cat", "dog"]}, "Masks is left out"),
        ("train,test/cat,dog/1.png train/gt/dog/1.png", BOTH, "gt is left out"),
        ("cat,dog/1.png flipped/cat,dog/1.png", {"train": ["cat", "dog"]}, "flipped is left out"),
        ("cat/1.jpg dog/2.jpg masks/2.png", {"train": ["cat", "dog"]}, "folder of masks"),
        ("cat,dog/1.jpg dog_mask/1_mask.png", {"train": ["cat", "dog"]}, "folder of masks"),
        ("cat,dog/1.jpg ground_truth/a.png", {"train": ["cat", "dog"]}, "folder of masks"),
        ("glove,helmet,mask/1.png", {"train": ["glove", "helmet", "mask"]}, "mask is read as a class"),
        ("cat,dog,outputs/1.png", {"train": ["cat", "dog", "outputs"]}, "outputs is read as a class"),
        ("cat,cat_copy,dog/1.png", {"train": ["cat", "cat_copy", "dog"]}, "cat_copy is read as a class"),
        ("cat,dog/1.png bird.zip", {"train": ["cat", "dog"]}, "not read: bird.zip"),
        ("train,test/cat,dog/1.png train/bird.tar.gz", BOTH, "bird.tar.gz; unpack"),
        ("cat,dog/1.png cat/more.7z", {"train": ["cat", "dog"]}, "more.7z; unpack"),
        ("cat,dog/1.png cat/a.nii.gz,b.pdf,c.xyz", {"train": ["cat", "dog"]}, "cannot read are left out: 3"),
        (
            "train,val,test,dev/cat/1.png",
            {"train": ["cat"], "validation": ["cat"], "test": ["cat"]},
            "dev are left out",
        ),
        ("cat,dog/1.png owl/config.json,model.safetensors,1.png,2.png", {"train": ["cat", "dog"]}, "its 2 images"),
        ("cat/x.png,x_mask.png", {"train": ["cat", "cat"]}, "--include"),
        ("cat/x.png,x_label.bmp", {"train": ["cat", "cat"]}, "--include"),
        ("cat/x.jpg,x.png", {"train": ["cat", "cat"]}, "--include"),
        ("cat,dog/images,masks/x.png", {"train": ["cat", "cat", "dog", "dog"]}, "--include"),
    ],
)
def test_layouts_that_get_a_note(tmp_path, spec, expected, note):
    data = open_data(tree(tmp_path, spec))
    assert labels(data) == expected
    assert note in data.notes[0]


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("train,val,validation/cat,dog/1.png", "val and .*validation could both be"),
        ("cat_train,cat_test,dog_train,dog_test/1.png", "could both be"),
        ("cat,dog/1.png test/cat,dog/1.png", "test beside cat, dog"),
        ("bottle,cable/train,test/good/1.png", "give one data set, such as .*bottle"),
        ("cat/train,test/1.png dog/1.png", "cat has splits of its own"),
        ("cat/train,test/1.png dog/test/1.png", "dog has no train folder"),
        ("cat/train,test/1.png dog/", "dog has no images"),
        ("seg_train,seg_test/1.png", r"seg_train holds images \(1\) but no class folders"),
        ("images,masks/1.png", "images, masks, and no folders named after classes"),
        ("images,masks/train,test/1.png", "images, masks, and no folders named after classes"),
        ("train,test/images/1.png train,test/labels/1.txt", "images, and no folders named after classes"),
        ("1.png,2.png", r"images \(2\) but no class folders"),
        ("cat,dog/1.png owl/Thumbs.db", "owl has no images;"),
        ("cat/a,b/1.png owl/", "owl has no images;"),
        ("train/cat/1.png train/owl/1.cr3", r"owl has no images, only \.cr3 files"),
    ],
)
def test_layouts_that_are_refused(tmp_path, spec, complaint):
    with pytest.raises(InputError, match=complaint):
        open_data(tree(tmp_path, spec))


def test_include_picks_the_photos(tmp_path):
    tree(tmp_path, "cat,dog/x.jpg,x_mask.png cat/y.bmp")
    data = open_data(tmp_path, include="*.JPG")
    assert (labels(data), data.notes) == ({"train": ["cat", "dog"]}, ())
    with pytest.raises(InputError, match=r"dog has no image that matches --include.*x\.jpg"):
        open_data(tmp_path, include="*.bmp")
    with pytest.raises(InputError, match=r"matches no image.*cat/x\.jpg"):
        open_data(tmp_path, include="*.tif")
