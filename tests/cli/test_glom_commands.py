import json

import numpy as np
import pytest
from helpers import write_class_folders
from PIL import Image

from partwhole.data import make_figure_scenes, make_glyph_scenes
from partwhole.data.synthetic.scene_sets import with_hidden_part

SMALL = ("--model", "glom", "--set", "dim=16 width=16 steps=3 bptt_steps=2")


def write_scenes(path, **splits):
    arrays = {
        f"{name}_{key}": getattr(scenes, key).squeeze(1)
        for name, scenes in splits.items()
        for key in ("images", "parts", "wholes")
    }
    if "fill" in splits:
        arrays["fill_hidden"] = with_hidden_part(splits["fill"]).masks["hidden"]
    np.savez(path, **arrays)
    return path


def test_training_without_labels_finds_wholes_that_touch(cli, tmp_path):
    train = make_glyph_scenes(1200, wholes=2, vocabulary=3).images[:, 0]
    np.savez("train.npz", train_images=train)
    assert cli("train", "train.npz", "--model", "glom", "--epochs", 1, "--batch-size", 8, "--out", "run").status == 0
    write_scenes("scenes.npz", test=make_glyph_scenes(30, seed=1, vocabulary=3))
    (report,) = cli("evaluate", "run", "scenes.npz", "--json").json_lines()
    assert report["ari"]["parts"] > 0.9 and report["ari"]["wholes"] > 0.8 and report["warning"] is None
    assert {"islands.png", "settling.gif", "parse.png", "curves.png"} <= {
        path.name for path in (tmp_path / "run").iterdir()
    }


def test_the_shipped_glyph_model_parses_stays_settled_and_fills(cli):
    splits = {
        "test": make_glyph_scenes(30),
        "crowd": make_glyph_scenes(20, wholes=6),
        "fill": make_glyph_scenes(40, wholes=2),
    }
    write_scenes("scenes.npz", **splits)
    for steps in (8, 32):
        (report,) = cli("evaluate", "glom-glyphs", "scenes.npz", "--steps", steps, "--json").json_lines()
        assert min(*report["ari"].values(), *report["cosine"].values(), report["edges"]) > 0.97
        assert report["others"]["crowd"]["ari"]["wholes"] > 0.97 and report["others"]["fill"]["fill_exact"] >= 0.95
    shown = cli("evaluate", "glom-glyphs", "scenes.npz", "--split", "Crowd").out
    assert "20 crowd images" in shown and "fill" not in shown


def test_parse_prints_the_tree_and_draws_it_and_its_settling(cli, tmp_path):
    Image.fromarray(make_figure_scenes(1, wholes=2).images[0, 0].numpy()).save("scene.png")
    Image.new("L", (48, 48)).save("blank.png")
    outcome = cli("parse", "glom-figures", "scene.png", "blank.png", "--json", "--steps", 5, "--out", "drawn")
    scene, blank = outcome.json_lines()
    for tree in (scene, blank):
        assert [(level["name"], len(level["labels"])) for level in tree["levels"]] == [
            ("parts", 48),
            ("wholes", 48),
            ("scene", 48),
        ]
    assert [node["level"] for node in scene["nodes"] if node["parent"] is None] == [2]
    assert blank["nodes"] == [] and "all background" in outcome.err
    with Image.open(tmp_path / "drawn/scene.settling.gif") as animation:
        assert animation.n_frames == 5


def test_photographs_in_class_folders_train_and_get_a_probe(cli, tmp_path):
    write_class_folders(tmp_path / "data/train", size=(16, 20))
    write_class_folders(tmp_path / "data/test", (4, 4, 4), seed=50, size=(16, 20))
    assert cli("train", "data", *SMALL, "--set", "background=null", "--epochs", 2, "--out", "run").status == 0
    (report,) = cli("evaluate", "run", "--json").json_lines()
    assert report["accuracy"] > 0.7 and report["split"] == "test" and "ari" not in report


def test_training_warns_of_a_collapsed_state(cli, tmp_path):
    (tmp_path / "flat").mkdir()
    for number, image in enumerate(make_glyph_scenes(20).images[:, 0].numpy()):
        Image.fromarray(image).save(tmp_path / f"flat/{number}.png")
    outcome = cli("train", "flat", *SMALL, "--set", "lateral=0 dim=64 frequencies=[30,30]", "--epochs", 1, "--quiet")
    assert outcome.status == 0 and "collapsed" in outcome.err
    row = json.loads((tmp_path / outcome.out.strip() / "metrics.jsonl").read_text())
    assert row["validation_wholes_islands"] > 30


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("predict", "glom-glyphs", "a.png"), "does not classify"),
        (("parse", "mnist", "a.png", "--steps", 3), "does not settle"),
        (("parse", "glom-glyphs", "a.png", "--steps", 0), "steps"),
        (("evaluate", "mnist", "--steps", 3), "does not settle"),
        (("evaluate", "glom-glyphs", "wide.npz", "--split", "crowd"), "'test'"),
        (("study", "nothing"), "glom"),
        (("study", "glom", "--only", "nothing"), "ablation"),
    ],
)
def test_what_cannot_be_done_gets_a_sentence(cli, arguments, cause):
    Image.new("L", (24, 24)).save("a.png")
    np.savez("wide.npz", test_images=np.zeros((2, 24, 900), np.uint8), test_wholes=np.ones((2, 24, 900), int))
    outcome = cli(*arguments)
    assert outcome.status == 2 and cause in outcome.err


def test_larger_scenes_keep_their_size_and_labels_and_masks_may_come_with_the_test_split_alone(cli):
    scenes = make_glyph_scenes(12, size=40)
    np.savez(
        "large.npz", x_train=scenes.images, x_test=scenes.images, y_test=np.arange(12) % 2, test_wholes=scenes.wholes
    )
    (report,) = cli("evaluate", "glom-glyphs", "large.npz", "--json").json_lines()
    assert report["ari"]["wholes"] > 0.95 and report["probe_scored"] == 6
    Image.fromarray(scenes.images[0, 0].numpy()).save("large.png")
    assert len(cli("parse", "glom-glyphs", "large.png", "--json").json_lines()[0]["levels"][1]["labels"]) == 40
