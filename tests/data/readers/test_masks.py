import json
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageDraw, ImageOps
from pycocotools import mask as coco_mask

from partwhole.data.dataset import LazyImages
from partwhole.data.readers.masks import find_masks, open_masks, open_photographs
from partwhole.errors import InputError

SIZE = (24, 40)
IDS = np.zeros(SIZE, np.uint8)
IDS[:12, :12], IDS[12:, 20:] = 1, 2
SQUARE = [[2, 2, 9, 2, 9, 9, 2, 9]]
IGNORING_PALETTE = [0, 0, 0, 0, 128, 0, 128, 0, 0, *[9] * 756, 224, 224, 192]  # 255 has its colour in PASCAL VOC


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))


def save(name, pixels=IDS, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(name, **options)
    return str(name)


def with_palette(indices, palette):
    image = Image.fromarray(indices)
    image.putpalette(palette)
    return image


def save_coco(name, files=("cat.jpg",), annotations=None, size=SIZE, **tables):
    """By default, image k has k squares side by side."""
    images = [{"id": k, "file_name": file, "height": size[0], "width": size[1]} for k, file in enumerate(files, 1)]
    if annotations is None:
        squares = [(image["id"], 10 * k) for image in images for k in range(image["id"])]
        annotations = [{"image_id": k, "segmentation": [[x, 0, x + 5, 0, x + 5, 5, x, 5]]} for k, x in squares]
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    annotations = [{"image_id": 1} | each for each in annotations]
    Path(name).write_text(json.dumps({"images": images, "annotations": annotations} | tables))
    return name


def read(source, name="cat.jpg", size=SIZE, warn=pytest.fail):
    (masks,) = open_masks(Path(source), [name], warn)
    return masks.read(name, size).numpy()


def numbered(count):
    """A mask with `count` instances, which tells masks apart."""
    return np.tile(np.arange(SIZE[1]) // 4 % count + 1, (SIZE[0], 1)).astype(np.uint8)


def counts(source, names, warn=pytest.fail):
    (masks,) = open_masks(Path(source), names, warn)
    return [None if (ids := masks.read(name, SIZE)) is None else int(ids.max()) for name in names]


def relative(paths):
    return [Path(path).relative_to(Path.cwd()).as_posix() for path in paths]


COLOURS = np.array([[0, 0, 0, 0], [0, 9, 0, 255], [9, 0, 0, 255]], np.uint8)


@pytest.mark.parametrize(
    "pixels",
    [
        IDS,
        IDS * 100,
        np.array([0, 128, 255], np.uint8)[IDS],
        IDS.astype(np.uint16) * 256,
        COLOURS[IDS, :3],
        COLOURS[IDS],
        np.array([[255, 255, 255, 0], *COLOURS[1:]], np.uint8)[IDS],
        np.dstack([IDS] * 3),
        np.dstack([IDS, 0 * IDS + 255]),
        with_palette(IDS, IGNORING_PALETTE),
        with_palette(IDS, [0] * 9),
        with_palette((IDS + 2) % 3, [0, 9, 0, 9, 0, 0, 0, 0, 0]),
        np.where(IDS == 0, 255, IDS),
        with_palette(np.where(IDS == 0, 255, IDS), IGNORING_PALETTE),
        with_palette(np.where(IDS == 0, 255, IDS), IGNORING_PALETTE).convert("RGB"),
    ],
)
def test_every_way_to_save_a_png_mask_gives_the_same_ids(pixels):
    save("wholes/cat.png", pixels)
    ids = read("wholes")
    assert ids.dtype == np.int64 and np.array_equal(ids, IDS)


def test_sixteen_bit_colour_keeps_its_lower_byte():
    Path("parts").mkdir()
    Path("parts/cat.png").write_bytes(imagecodecs.png_encode(COLOURS[IDS, :3].astype(np.uint16, order="C")))
    assert np.array_equal(read("parts"), IDS)


@pytest.mark.parametrize(
    "pixels",
    [
        IDS > 0,
        (IDS > 0) * np.uint8(255),
        Image.fromarray((IDS > 0) * np.uint8(255)).convert("P"),
        np.dstack([0 * IDS] * 3 + [(IDS > 0) * np.uint8(255)]),
    ],
)
def test_a_binary_mask_is_one_instance_in_a_levels_folder_and_its_regions_elsewhere(pixels):
    save("wholes/cat.png", pixels), save("masks/cat.png", pixels)
    assert np.array_equal(read("wholes"), IDS > 0) and np.array_equal(read("masks"), IDS)


def test_a_mask_of_only_0_and_255_is_empty_only_where_other_masks_ignore_255():
    save("wholes/cat.png", (IDS > 0) * np.uint8(255)), save("wholes/dog.png")
    assert read("wholes").any()
    save("wholes/dog.png", np.where(IDS == 0, 255, IDS))
    assert not read("wholes").any()


def test_soft_edges_are_cut_at_half_and_blurred_colours_are_refused():
    large = Image.new("L", (320, 192))
    ImageDraw.Draw(large).ellipse((40, 20, 250, 170), fill=255)
    save("wholes/cat.png", soft := large.reduce(8))
    assert np.array_equal(read("wholes"), np.array(soft) > 127)
    save("wholes/cat.png", ImageOps.colorize(soft, "black", "red"))
    with pytest.raises(InputError, match=r"cat\.png has \d+ colours"):
        read("wholes")


def test_classes_become_connected_regions_of_at_least_100_pixels():
    classes = np.zeros(SIZE, np.uint8)
    classes[:10, :10] = classes[10:20, 10:20] = 7  # they touch only at a corner
    classes[:10, 10:20], classes[:9, 25:36] = 3, 3
    save("masks/cat.png", classes)
    ids = read("masks")
    assert [ids[0, 10], ids[0, 25], ids[0, 0], ids[10, 10]] == [1, 0, 3, 4] and np.count_nonzero(ids) == 300


@pytest.mark.parametrize("name", ["cat_mask.png", "cat.jpg.png", "CAT.PNG", "mask_cat.png", "batch/cat.png"])
def test_a_mask_is_paired_by_its_name(name):
    save(f"wholes/{name}"), save("wholes/cat2.png", numbered(3))
    assert np.array_equal(read("wholes", save("images/cat.jpg")), IDS)


@pytest.mark.parametrize("name", ["cat.jpg", "cat.png"])
def test_a_jpeg_mask_is_refused_whatever_its_suffix(name):
    save(f"masks/{name}", format="JPEG")
    with pytest.raises(InputError, match=rf"{name} is a JPEG file"):
        read("masks")


def test_a_damaged_mask_is_named():
    file = Path(save("masks/cat.png"))
    file.write_bytes(file.read_bytes()[:50])
    with pytest.raises(InputError, match=r"cat\.png cannot be read"):
        read("masks")


def test_each_level_comes_from_its_folder():
    save("masks/wholes/cat.png", numbered(2)), save("masks/part_masks/cat.png", numbered(5))
    found = open_masks(Path("masks"), ["cat.jpg"], pytest.fail)
    assert [(each.level, each.read("cat.jpg", SIZE).max()) for each in found] == [("parts", 5), ("wholes", 2)]
    save("car-parts/cat.png")
    assert open_masks(Path("car-parts"), ["cat.jpg"], pytest.fail)[0].level is None


def test_equal_stems_are_told_apart_by_their_folders_also_when_one_is_held_out():
    names = [save(f"images/{folder}/1.jpg") for folder in "abc"]
    save("wholes/a/1.png", numbered(2)), save("wholes/b/1.png", numbered(3))
    assert counts("wholes", names[:2]) == [2, 3] and counts("wholes", names[1:2]) == [3]
    Path("wholes/a/1.png").unlink()
    with pytest.raises(InputError, match="no mask for any"):
        counts("wholes", names[2:])
    warnings = []
    assert counts("wholes", names, warnings.append) == [None, 3, None]
    assert len(warnings) == 1 and "2 of the 3" in warnings[0]


def test_an_ambiguous_pairing_is_refused():
    save("flat/1.png"), save("twice/ann/1.png"), save("twice/bob/1.png")
    with pytest.raises(InputError, match=r"could be the mask of images/a/1\.jpg or of images/b/1\.jpg"):
        counts("flat", [save("images/a/1.jpg"), save("images/b/1.jpg")])
    with pytest.raises(InputError, match="could both be the mask"):
        counts("twice", ["images/a/1.jpg"])


@pytest.mark.parametrize("source", ["train/masks", "annotations/instances_train.json"])
def test_one_splits_masks_are_not_given_to_namesakes_in_another(source):
    save("train/images/1.jpg"), save("val/images/1.jpg"), save("train/masks/1.png")
    save_coco("annotations/instances_train.json", ["1.jpg"])
    assert read(source, "train/images/1.jpg").any()
    with pytest.raises(InputError, match="no mask for any"):
        read(source, "val/images/1.jpg")


def test_a_png_photograph_is_not_its_own_mask():
    with pytest.raises(InputError, match="no mask for any"):
        read("pets", save("pets/cat.png"))


def test_a_mask_is_resized_only_if_it_has_the_photographs_proportions():
    save("wholes/cat.png")
    assert np.array_equal(read("wholes", size=(48, 80)), IDS.repeat(2, 0).repeat(2, 1))
    assert read("wholes", size=(100, 167)).shape == (100, 167)
    with pytest.raises(InputError, match=r"cat\.png is 40×24, but cat\.jpg is 24×40"):
        read("wholes", size=(40, 24))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_turned_photographs_mask_may_be_upright_or_as_it_is_stored(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    save("cat.jpg", exif=exif), save("tagged/wholes/cat.png", exif=exif), save("stored/wholes/cat.png")
    shown = np.array(ImageOps.exif_transpose(Image.open("tagged/wholes/cat.png")))
    save("shown/wholes/cat.png", shown)
    warnings = []
    for source in ("tagged", "shown", "stored"):
        assert np.array_equal(read(source, size=SIZE[::-1], warn=warnings.append), shown)
    assert len(warnings) == 1 and "as it is stored" in warnings[0]


def test_polygons_on_an_upright_photograph_whose_stored_size_is_recorded():
    save_coco("a.json", annotations=[{"segmentation": [[0, 30, 9, 30, 9, 39, 0, 39]]}])
    assert read("a.json", size=SIZE[::-1])[30:, :10].all()


@pytest.mark.parametrize("areas", [(64, 400), (None, None), (0, 0), (float("inf"), 400)])
def test_smaller_instances_lie_over_larger_ones_and_crowds_are_unlabelled(areas):
    annotations = [
        {"segmentation": SQUARE, "area": areas[0], "iscrowd": "0"},
        {"segmentation": [0, 0, 19, 0, 19, 19, 0, 19], "area": areas[1], "image_id": "1"},
        {"segmentation": {"size": SIZE, "counts": [0, 960]}, "iscrowd": 1},
    ]
    expected = np.zeros(SIZE)
    expected[:20, :20], expected[2:10, 2:10] = 1, 2
    assert np.array_equal(read(save_coco("a.json", annotations=annotations)), expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_run_lengths_are_read_and_only_compressed_ones_need_the_extra(monkeypatch):
    runs = coco_mask.encode(np.asfortranarray(IDS > 0))
    save_coco("packed.json", annotations=[{"segmentation": runs | {"counts": runs["counts"].decode()}}])
    save_coco("plain.json", annotations=[{"segmentation": {"size": SIZE, "counts": [25, 2, 933]}}])
    assert np.array_equal(read("packed.json"), IDS > 0)
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    assert np.argwhere(read("plain.json")).tolist() == [[1, 1], [2, 1]]
    with pytest.raises(InputError, match="needs the coco extra"):
        read("packed.json")


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        (None, "a box is not a mask"),
        ([], "a box is not a mask"),
        ([[1, 2, 3, 4, 5]], "lacks a coordinate"),
        ([[2, 2], [9, 2], [9, 9]], "too few corners"),
        ([[0.1, 0.1, 0.9, 0.1, 0.5, 0.9]], "no coordinate is over 1"),
        ({"size": SIZE, "counts": [5, 5]}, "do not fill"),
        ({"size": SIZE, "counts": "55"}, "cannot be read"),
        ({"counts": [960]}, "lacks counts or size"),
        ("cat.png", "neither a list"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_bad_segmentation_is_named(segmentation, message):
    with pytest.raises(InputError, match=rf"cat\.jpg in a\.json.*{message}"):
        read(save_coco("a.json", annotations=[{"segmentation": segmentation, "bbox": [1, 1, 5, 5]}]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "is not JSON"),
        ("[]", "not a JSON object"),
        ('{"images": [{"id": 1}]}', r"images\.0\.file_name"),
        ('{"images": [{"id": 1, "file_name": "cat.jpg"}]}', "has no annotations"),
        ('{"images": [{"id": 1, "file_name": "a"}, {"id": "1", "file_name": "b"}]}', "id 1 to several"),
    ],
)
def test_a_bad_coco_file_is_named(text, message):
    Path("a.json").write_text(text)
    with pytest.raises(InputError, match=rf"a\.json.*{message}"):
        read("a.json")


def test_coco_file_names_may_come_from_another_machine():
    save_coco("a.json", [r"C:\Users\me\a\1.JPG", r"C:\Users\me\b\1.JPG", "../upload/2.png", "unused.jpg"])
    assert counts("a.json", [save("images/b/1.jpg"), save("images/a/1.jpg"), save("images/2.jpg")]) == [2, 1, 3]


def test_a_listed_image_without_annotations_is_empty_and_stray_annotations_are_counted():
    save_coco("a.json", ["a.jpg", "b.jpg"], [{"segmentation": SQUARE}, {"segmentation": SQUARE, "image_id": 9}])
    warnings = []
    assert counts("a.json", ["a.jpg", "b.jpg"], warnings.append) == [1, 0]
    assert len(warnings) == 1 and "such as one for 9" in warnings[0]


@pytest.mark.parametrize(("other", "levels"), [("wholes", ["parts", "wholes"]), ("tools", ["wholes"])])
def test_categories_are_levels_only_if_all_are(other, levels):
    categories = [{"id": 1, "name": "parts"}, {"id": 2, "name": other}]
    save_coco("a.json", annotations=[{"segmentation": SQUARE, "category_id": 1}], categories=categories)
    found = open_masks(Path("a.json"), ["cat.jpg"], pytest.fail)
    assert [each.level for each in found] == levels and found[0].read("cat.jpg", SIZE).any()
    assert len(found) == 1 or not found[1].read("cat.jpg", SIZE).any()


# For each split, its one photograph and its sources. Then the files of the masks.
LAYOUTS = {
    "flat": ({"train": ("1.jpg", ["masks"])}, ["masks/1.png"]),
    "side by side": ({"train": ("1.png", ["."])}, ["1_mask.png"]),
    "levels": ({"train": ("images/1.png", ["parts", "wholes"])}, ["parts/1.png", "wholes/1.png"]),
    "levels in masks": ({"train": ("images/1.jpg", ["masks"])}, ["masks/parts/1.png", "masks/wholes/1.png"]),
    "voc": ({"train": ("JPEGImages/1.jpg", ["SegmentationClass"])}, ["SegmentationClass/1.png"]),
    "splits above": (
        {"train": ("train/images/1.jpg", ["train/masks"]), "test": ("test/images/1.jpg", ["test/masks"])},
        ["train/masks/1.png", "test/masks/1.png"],
    ),
    "splits below": (
        {"train": ("images/train/1.jpg", ["masks"]), "validation": ("images/val/1.jpg", ["masks"])},
        ["masks/train/1.png", "masks/val/1.png"],
    ),
    "splits in names": (
        {"train": ("train_images/1.jpg", ["train_masks"]), "test": ("test_images/1.jpg", [])},
        ["train_masks/1.png"],
    ),
    "roboflow": (
        {
            "train": ("train/1.jpg", ["train/_annotations.coco.json"]),
            "validation": ("valid/1.jpg", ["valid/_annotations.coco.json"]),
        },
        ["train/_annotations.coco.json", "valid/_annotations.coco.json"],
    ),
    "coco": (
        {
            "train": ("train2017/1.jpg", ["annotations/instances_train2017.json"]),
            "validation": ("val2017/1.jpg", ["annotations/instances_val2017.json"]),
        },
        [
            *(f"annotations/{kind}_{split}2017.json" for kind in ("instances", "person") for split in ("train", "val")),
            "annotations/stuff_val2017_pixelmaps/1.png",
        ],
    ),
    "coco without its training images": (
        {"train": ("images/val2017/1.jpg", ["annotations/instances_val2017.json"])},
        ["annotations/instances_train2017.json", "annotations/instances_val2017.json"],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_photographs_and_masks_are_told_apart_and_found_from_either_folder(layout):
    splits, masks = LAYOUTS[layout]
    root = Path("set").absolute()
    for file in (*masks, *(photo for photo, _ in splits.values())):
        save_coco(root / file, ["1.jpg"]) if file.endswith(".json") else save(root / file)
    (root / "notes.json").write_text('{"images": 1}')
    data = open_photographs(root)
    assert (data.classes, data.notes, list(data.splits)) == ((), (), list(splits))
    for split, (photo, sources) in splits.items():
        names = data.splits[split].names
        assert names == [str(root / photo)] and isinstance(data.splits[split].images, LazyImages)
        assert find_masks(root, split) == find_masks((root / photo).parent) == [root / each for each in sources]
        for source in sources:
            assert all(each.read(names[0], SIZE).any() for each in open_masks(root / source, names, pytest.fail))


def test_masks_in_each_folder_of_photographs_are_one_source():
    for count, folder in enumerate(("cats", "dogs"), 2):
        save(f"set/{folder}/images/1.png"), save(f"set/{folder}/wholes/1.png", numbered(count))
    names = open_photographs("set").train.names
    assert relative(find_masks(Path("set"))) == ["set"] and counts("set", names) == [2, 3]
    assert counts("set/dogs/wholes", names, [].append) == [None, 3]


def test_photographs_of_parts_and_masks_stay_photographs():
    files = ["set/face_masks/b.png", "set/parts/a.jpg", "set/tools/c.jpg"]
    assert relative(open_photographs(Path(save(files[0])).parent).train.names) == files[:1]
    save(files[1]), save(files[2])
    assert relative(open_photographs("set").train.names) == files and find_masks(Path("set")) == []


def test_a_folder_beside_any_other_folder_of_photographs_is_not_searched():
    save("holiday/1.jpg"), save("masks/1.png")
    assert find_masks(Path("holiday")) == [] and find_masks(Path("mnist")) == []


def test_a_folder_of_masks_alone_is_refused():
    save("set/masks/1.png")
    with pytest.raises(InputError, match="holds only masks"):
        open_photographs("set")


def test_other_data_opens_too():
    assert relative(open_photographs(save("cat.jpg")).train.names) == ["cat.jpg"]
    assert open_photographs(["cat.jpg", "cat.jpg"]).train.names == ["cat.jpg", "cat.jpg"]
    assert len(open_photographs(torch.zeros(5, 3, 8, 8)).train) == 5
    with pytest.raises(InputError, match="does not exist"):
        open_photographs("dog.jpg")


@pytest.mark.parametrize("folder", ["set", "set/images", "set/val2017"])
def test_a_coco_file_opens_the_images_that_it_lists(folder):
    for name in (f"{folder}/a.jpg", f"{folder}/b.jpg", f"{folder}/unlisted.jpg", "set/masks/a.png"):
        save(name)
    source = Path(save_coco("set/annotations/instances_val2017.json", ["b.jpg", "a.jpg"]))
    assert relative(open_photographs(source).train.names) == [f"{folder}/b.jpg", f"{folder}/a.jpg"]
    assert relative(open_photographs(source, "a.*").train.names) == [f"{folder}/a.jpg"]
    assert relative(find_masks(source)) == [source.as_posix()]
    Path(folder, "a.jpg").unlink()
    assert "1, such as 'a.jpg'" in open_photographs(source).notes[0]
    Path(folder, "b.jpg").unlink()
    with pytest.raises(InputError, match="No image that"):
        open_photographs(source)
