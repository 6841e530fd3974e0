import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from partwhole.data.readers.files import find_images
from partwhole.data.readers.masks import find_masks, open_masks, open_photographs
from partwhole.errors import InputError
from partwhole.parsing import Level, Node, ParseTree, Region
from partwhole.storage.mask_files import MaskWriter

SIZE = (12, 20)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photo(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", SIZE[::-1], "red").save(name)
    return Path(name)


def random_tree(part_ids=(40, 7, 9), whole_id=3):
    """Its ids are not indices, some pixels have no node, and the last whole has no pixels."""
    parts = torch.tensor([-1, *part_ids])[torch.randint(len(part_ids) + 1, SIZE)]
    parts[:2, :2], parts[:, -2:] = part_ids[0], part_ids[1]
    rows = [*((k, 0, whole_id) for k in part_ids), (whole_id, 1, None), (1, 1, None)]
    nodes = tuple(Node(k, level, "", 1 / (k + 1), torch.ones(1), Region(0, 0, *SIZE), up) for k, level, up in rows)
    return ParseTree(nodes, (Level("parts", parts), Level("wholes", parts.where(parts < 0, whole_id))))


def write(folder, photos, formats=("png", "coco"), **ids):
    trees = [random_tree(**ids) for _ in photos]
    with MaskWriter(Path(folder), photos, formats) as writer:
        return trees, [writer.add(path, tree) for path, tree in zip(photos, trees, strict=True)]


@pytest.mark.filterwarnings("ignore:.*is drawn as")
@pytest.mark.parametrize("part_ids", [(40, 7, 9), (7, 253), (7, 254), (7, 60_000)])
@pytest.mark.parametrize("form", ["png", "coco"])
def test_saved_masks_are_read_back_as_the_same_partition(form, part_ids):
    photos = list(map(photo, ["in/a/1.jpg", "in/b/1.jpg", "in/b/1.png", "in/1-2.jpg", "in/café_mask.jpg"]))
    trees, _ = write("out", photos, [form], part_ids=part_ids)
    for chosen in (photos, photos[1:2]):
        names = list(map(str, chosen))
        found = [masks for source in find_masks(Path("out")) for masks in open_masks(source, names, pytest.fail)]
        assert [masks.level for masks in found] == ["parts", "wholes"]
        for path in chosen:
            for masks, level in zip(found, trees[photos.index(path)].levels, strict=True):
                ids = masks.read(str(path), SIZE)
                assert torch.equal(ids == 0, level.labels < 0)
                assert len((ids * 2**20 + level.labels).unique()) == len(ids.unique()) == len(level.labels.unique())


@pytest.mark.parametrize(("largest", "mode"), [(253, "P"), (254, "I;16")])
def test_a_png_holds_node_ids_plus_one(largest, mode):
    (tree,), (files,) = write("out", [photo("cat.jpg")], ["png"], part_ids=(0, largest))
    assert files == [Path("out/parts/cat.png"), Path("out/wholes/cat.png")] and not Path("out/masks.json").exists()
    image = Image.open(files[0])
    assert image.mode == mode and np.array_equal(image, tree.levels[0].labels + 1)
    assert np.array(Image.open(files[1]).convert("RGB")).max() > 128


def test_ids_that_a_png_cannot_hold_are_refused():
    with pytest.raises(InputError, match="as coco instead"):
        write("out", [photo("cat.jpg")], part_ids=(7, 65_535))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pycocotools_reads_the_coco_file():
    photos = [photo("in/cat.jpg"), photo("in/more/dog.jpg")]
    trees, _ = write("out", photos, ["coco"], part_ids=range(5, 80))
    coco = COCO("out/masks.json")
    assert [image["file_name"] for image in coco.imgs.values()] == ["cat.jpg", "more/dog.jpg"]
    assert len(coco.anns) == sum(len(level.labels.unique()) - 1 for tree in trees for level in tree.levels)
    for each in coco.anns.values():
        level = trees[each["image_id"] - 1].levels[each["category_id"] - 1]
        assert coco.cats[each["category_id"]]["name"] == level.name and each["score"] == 1 / (each["node_id"] + 1)
        assert np.array_equal(coco.annToMask(each), level.labels == each["node_id"])
        runs = coco.annToRLE(each)
        assert (each["area"], each["bbox"]) == (coco_mask.area(runs), coco_mask.toBbox(runs).tolist())
        parent = each["parent"] and (coco.anns[each["parent"]]["image_id"], coco.anns[each["parent"]]["node_id"])
        assert parent == ((each["image_id"], 3) if level.name == "parts" else None)
    assert open_photographs("out/masks.json").train.names == [str(path.resolve()) for path in photos]


def test_ctrl_c_keeps_the_images_done_so_far():
    photos = [photo("a.jpg"), photo("b.jpg")]
    for done in (photos[:1], []):  # with none done, the earlier file stays
        with pytest.raises(KeyboardInterrupt), MaskWriter(Path("out"), photos, ["coco"]) as writer:
            for path in done:
                writer.add(path, random_tree())
            raise KeyboardInterrupt
        assert [image["file_name"] for image in json.loads(writer.coco_path.read_text())["images"]] == ["a.jpg"]


def test_the_users_files_and_the_inputs_are_kept():
    inside, theirs = photo("out/parts/cat.png"), photo("out/wholes/cat.png")
    Path("out/masks.json").write_text("mine")
    content = inside.read_bytes()
    with pytest.warns(UserWarning):
        write("out", [inside])
    assert inside.read_bytes() == theirs.with_suffix(".png.bak").read_bytes() == content
    assert Path("out/masks.json.bak").read_text() == "mine"
    with pytest.warns(UserWarning) as caught:
        write("out", [inside])
    assert "it held masks from an earlier command" in str(caught[-1].message)
    assert len(list(Path("out").rglob("*.bak"))) == 2
    with pytest.raises(InputError, match="is a mask from an earlier command"):
        write("out", [Path("out/parts/cat-2.png")])


def test_saved_masks_are_never_photographs_and_never_hide_true_masks():
    photos = [photo("set/cat.jpg")]
    write("set", photos, part_ids=(7, 300))
    data = open_photographs("set")
    assert find_images(["set"]) == photos and len(data.train) == 1 and not data.notes
    assert [source.name for source in find_masks(Path("set"))] == ["masks.json", "parts", "wholes"]
    photo("set/masks/cat.png")
    assert [source.name for source in find_masks(Path("set"))] == ["masks"]
