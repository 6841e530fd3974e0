import numpy as np
import pytest
import torch
from helpers import write_class_folders
from PIL import Image
from scipy import ndimage
from torch.utils.data import TensorDataset

from partwhole import InputError
from partwhole.data import Split, make_figure_scenes, make_glyph_scenes, open_data
from partwhole.data.synthetic.digits import digit_pairs
from partwhole.data.synthetic.glyphs import Vocabulary


@pytest.mark.parametrize("vocabulary", range(5))
def test_glyph_scenes_hold_whole_connected_glyphs_that_three_wholes_share(vocabulary):
    pixels = Vocabulary.random(vocabulary).pixels
    assert np.unique((pixels - pixels[:, :, :1]).reshape(18, -1), axis=0, return_counts=True)[1].tolist() == [3] * 6
    scenes = make_glyph_scenes(10, wholes=5, vocabulary=vocabulary)
    assert torch.equal(scenes.images[:, 0] == 255, scenes.parts > 0)
    for parts, wholes in zip(scenes.parts, scenes.wholes, strict=True):
        assert parts.flatten().bincount()[1:].tolist() == [5] * 15
        assert [ndimage.label(wholes == whole, np.ones((3, 3)))[1] for whole in range(1, 6)] == [3] * 5


@pytest.mark.parametrize("make", [make_glyph_scenes, make_figure_scenes])
def test_scenes_follow_their_seed_and_refuse_what_cannot_be_drawn(make):
    assert torch.equal(make(3, seed=1).images, make(3, seed=1).images)
    assert not torch.equal(make(3, seed=1).images, make(3, seed=2).images)
    assert len(make(0).images) == 0
    for options in ({"wholes": 0}, {"size": 5}, {"wholes": 99}):
        with pytest.raises(InputError, match="cannot be drawn"):
            make(1, **options)


def test_every_scored_split_of_glyph_scenes_can_be_drawn():
    data = open_data("glyph-scenes", ("validation", "test"))
    assert [len(split) for split in (*data.splits.values(), *data.others.values())] == [200, 500, 500, 500]


def test_figure_scenes_give_each_inked_pixel_a_part_of_its_whole_near_its_place():
    scenes = make_figure_scenes(20, wholes=3, rotations=(30, 40))
    assert torch.equal((scenes.parts + 7) // 8, scenes.wholes)
    assert (scenes.images[:, 0][scenes.parts > 0] > 127).all()
    assert scenes.angles.abs().min() >= 30 and scenes.angles.min() < 0 < scenes.angles.max() <= 40
    for wholes, places in zip(scenes.wholes, scenes.places, strict=True):
        assert (wholes.nonzero() - places[wholes[wholes > 0].long() - 1]).norm(dim=1).max() < 14.5


def test_the_first_digit_of_a_pair_is_in_front():
    images = torch.zeros(6, 1, 28, 28, dtype=torch.uint8)
    images[:, :, 4:24, 4:24] = 255
    pairs = digit_pairs(Split(images, torch.arange(6) % 2), 30, seed=0)
    wholes = pairs.masks["wholes"]
    assert torch.equal(pairs.images[:, 0], (wholes > 0) * 255) and (wholes == 2).any()
    assert ((wholes == 1).sum((1, 2)) == 400).all() and ((wholes == 2).sum((1, 2)) < 400).all()


def test_an_npz_needs_only_train_images_and_may_have_masks_and_further_splits(tmp_path):
    images, ids = np.zeros((3, 8, 9), np.uint8), np.arange(3 * 72).reshape(3, 8, 9)
    arrays = {"test_images": images, "Test_Wholes": ids, "crowd_images": images[:2], "crowd_hidden": ids[:2] > 5}
    np.savez(path := tmp_path / "scenes.npz", train_images=images, extra=ids, **arrays)
    data = open_data(path, labelled=False)
    assert (data.classes, len(data.train), dict(data.train.masks)) == ((), 3, {})
    assert data.test.take(torch.tensor([2])).masks["wholes"].tolist() == ids[2:].tolist()
    assert list(data.others["crowd"].masks) == ["hidden"] and data.notes[0].endswith("not used: extra.")
    with pytest.raises(InputError, match="glom"):
        open_data(path)


@pytest.mark.parametrize(("mask", "cause"), [(np.ones((3, 9, 8)), "3×8×9"), (np.full((3, 8, 9), -1), "no ids")])
def test_masks_that_do_not_fit_are_refused(tmp_path, mask, cause):
    np.savez(tmp_path / "scenes.npz", train_images=np.zeros((3, 8, 9), np.uint8), train_parts=mask)
    with pytest.raises(InputError, match=cause):
        open_data(tmp_path, labelled=False)


@pytest.mark.parametrize(
    ("names", "sizes"),
    [
        (["a.png", "b.PNG", "more/deep/c.png"], {"train": 3}),
        (["set/images/a.png", "set/images/b.png"], {"train": 2}),
        (["set/Train/a.png", "set/Train/b.png", "set/val/c.png"], {"train": 2, "validation": 1}),
        (["cats/a.png", "dogs/b.png", "loose.png"], {"train": 3}),
    ],
)
def test_a_folder_without_classes_gives_every_image(tmp_path, names, sizes):
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8)).save(tmp_path / name, "PNG")
    (tmp_path / "log.csv").write_text("time,note\n1,started\n")
    data = open_data(tmp_path, labelled=False)
    assert (data.classes, {name: len(split) for name, split in data.splits.items()}) == ((), sizes)


def test_labels_are_kept_where_there_are_some_and_python_images_need_none(tmp_path):
    assert len(open_data(write_class_folders(tmp_path, (2, 2, 2)), labelled=False).classes) == 3
    images = torch.rand(2, 1, 8, 8)
    for data in (images, images.numpy(), list(images), TensorDataset(images), [Image.new("L", (8, 8))] * 2):
        found = open_data(data, labelled=False)
        assert (found.classes, len(found.train)) == ((), 2)
    for data in ((images, torch.arange(2)), (images, torch.eye(2)), TensorDataset(images, torch.arange(2))):
        assert open_data(data, labelled=False).classes == ("0", "1")
    mixed = open_data({"train": images, "test": list(zip(images, "ab", strict=True))}, labelled=False)
    assert (mixed.classes, mixed.train.has_labels, mixed.test.has_labels) == (("a", "b"), False, True)
