"""Training, parsing and scoring photographs, on a tiny backbone with random weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import first_seed
from PIL import Image

import partwhole
from partwhole.models.patch_encoder import PatchEncoder
from partwhole.parsing.scores import best_overlap
from partwhole.studies import STUDIES, run_study
from partwhole.studies.glom import on_photographs
from partwhole.training import checkpoint_manager

FIELDS = {"columns": 12, "layers": [-1], "dim": 8, "width": 16, "steps": 2}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def write_photographs(folder, count=6):
    """A red box on green, in portrait and landscape, with its mask as a whole."""
    for number in range(count):
        mask = np.zeros((45, 70) if number % 2 else (60, 40), np.uint8)
        mask[8 + number : 30 + number, 5 + number : 28] = 1
        for kind, pixels in (("images", np.where(mask[..., None], (200, 30, 30), (20, 140, 40))), ("wholes", mask)):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / kind / f"frame{number * 3}.png")
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_photographs(tmp_path_factory.mktemp("photographs"))


@pytest.fixture(scope="module")
def trained(data, backbone, tmp_path_factory):
    options = {"model_options": FIELDS, "epochs": 8, "validation": 0, "device": "cpu", "quiet": True}
    return partwhole.train(data, model="glom", backbone=backbone, out=tmp_path_factory.mktemp("run"), **options)


def test_a_parse_is_in_the_files_own_pixels_and_its_masks_are_saved(trained, data, cli):
    photo = data / "images/frame3.png"
    outcome = cli("parse", trained.folder, photo, "--json", "--out", "out", "--save-masks", "PNG,coco")
    (line,) = outcome.json_lines()
    assert [np.shape(level["labels"]) for level in line["levels"]] == [(45, 70)] * 2
    assert np.array_equal(np.array(Image.open("out/wholes/frame3.png")) - 1, line["levels"][1]["labels"])
    assert len(json.loads(Path("out/masks.json").read_text())["annotations"]) == len(line["nodes"])
    assert Image.open(line["pictures"][0]).width > 1000
    assert Image.open(trained.folder / "example.png").size in ((70, 45), (47, 70))


def test_granularity_orders_the_number_of_islands(trained, data):
    model = partwhole.load(trained, columns=192)
    counts = [len(partwhole.parse(model, data / "images/frame3.png", granularity=g)[0].nodes) for g in (0.1, 1, 10)]
    assert counts == sorted(counts) and counts[0] < counts[2]


def test_a_videos_frames_go_by_their_numbers_and_a_still_scene_keeps_its_ids(trained, data, tmp_path):
    for number in (9, 10, 11):
        shutil.copy(data / "images/frame3.png", tmp_path / f"{number}.png")
    trees = partwhole.parse(trained, tmp_path, video=True, steps=30)
    assert [Path(tree.path).stem for tree in trees] == ["9", "10", "11"]
    assert torch.equal(trees[1].levels[1].labels, trees[2].levels[1].labels)
    carried, afresh = (partwhole.parse(trained, tmp_path, video=each, steps=1)[1] for each in (True, False))
    assert not torch.allclose(carried.roots[0].pose, afresh.roots[0].pose)


def test_evaluate_finds_the_masks_and_scores_what_parse_gives(trained, data, cli):
    report = partwhole.evaluate(trained, data, out="out")
    overlaps = [
        best_overlap(tree.levels[1].labels, torch.tensor(np.array(Image.open(data / "wholes" / Path(tree.path).name))))
        for tree in partwhole.parse(trained, data / "images")
    ]
    assert report["images"] == 6 and report["mbo"] == {"wholes": pytest.approx(np.mean(overlaps))}
    elsewhere = shutil.copytree(data / "images", "alone/photos")
    assert partwhole.evaluate(trained, elsewhere)["mbo"] == {}
    assert f"{np.mean(overlaps):.3f}" in cli("evaluate", trained.folder, elsewhere, "--masks", data / "wholes").out


def test_masks_teach_only_if_asked_and_cached_features_are_not_computed_again(
    train, data, backbone, tmp_path, monkeypatch
):
    def weights(folder, **options):
        options |= {"model_options": FIELDS | {"cache": str(tmp_path / "cache")}, "epochs": 2, "overwrite": True}
        model = train(folder, model="glom", backbone=backbone, **options).model
        return torch.cat([each.flatten() for each in model.head.parameters()])

    plain = weights(data)
    monkeypatch.setattr(PatchEncoder, "forward", None)
    assert torch.equal(weights(shutil.copytree(data / "images", tmp_path / "alone")), plain)
    assert not torch.allclose(weights(data, masks=data / "wholes"), plain)


def test_a_run_without_its_backbone_says_how_to_get_the_pinned_one(trained, tmp_path, monkeypatch):
    def offline(*arguments, **options):
        raise OSError("no connection")

    folder = shutil.copytree(trained.folder, tmp_path / "run", ignore=shutil.ignore_patterns("backbone"))
    with pytest.raises(partwhole.InputError, match="missing its subfolder backbone"):
        partwhole.load(folder)
    config = json.loads((folder / "config.json").read_text())
    config["model_config"] |= {"backbone": "owner/name", "backbone_commit": "a" * 40}
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(partwhole.InputError, match=f"no connection.*hf download owner/name --revision {'a' * 40}"):
        partwhole.load(folder)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["parse", "RUN", "PHOTOS", "--granularity", "nan"], "granularity is nan"),
        (["parse", "RUN", "PHOTOS", "--save-masks", "png"], "give --out too"),
        (["parse", "RUN", "PHOTOS", "--out", "out", "--save-masks", "jpg"], "no mask format 'jpg'"),
        (["parse", "mnist", "PHOTOS", "--video"], "no video option"),
        (["evaluate", "mnist", "PHOTOS", "--masks", "PHOTOS"], "not scored on files of masks"),
        (["train", "PHOTOS", "--model", "glom", "--masks", "PHOTOS"], "does not learn from masks"),
    ],
)
def test_a_wrong_option_is_named(trained, data, cli, arguments, message):
    outcome = cli(*({"RUN": trained.folder, "PHOTOS": data / "images"}.get(each, each) for each in arguments))
    assert outcome.status == 2 and message in outcome.err


def test_the_study_scores_each_method_on_each_test_set(backbone, tmp_path, monkeypatch, sketches):
    for split in ("train", "test"):
        write_photographs(tmp_path / "data/boxes" / split, 4)
    trained = on_photographs._trained
    monkeypatch.setattr(on_photographs, "_trained", lambda lab, **fields: trained(lab, **FIELDS | fields))
    monkeypatch.setattr(on_photographs, "BACKBONE", backbone)
    monkeypatch.setattr(on_photographs, "_ABLATIONS", {"One step": {"steps": 1}})
    monkeypatch.setattr(on_photographs, "milliseconds", lambda *steps: [1.0, 2.0])
    monkeypatch.setattr(checkpoint_manager, "draw_run", lambda *arguments: None)
    only = ["photographs", "photograph_ablation", "photograph_cost"]
    folder = run_study(STUDIES["glom"], tmp_path, effort=0.05, only=only, data=tmp_path / "data", device="cpu")
    methods, ablation, cost = first_seed(folder)
    assert (len(methods), len(ablation), len(cost)) == (5, 4, 2) and methods["GLOM"] == ablation["Everything"]
    assert all(0 < row["mBO"] <= 1 for row in methods.values())
