"""Runs as each format version stored them. They are never made again: a change of format adds a migration."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from helpers import assert_close, outputs_of, stored_data

import partwhole
from partwhole.models import MODELS
from partwhole.storage.migration import FORMAT_VERSION
from partwhole.storage.run_folder import read_config

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # these runs are barely trained
STORED = Path(__file__).parents[1] / "stored"
RUNS = sorted(path.with_name(path.name.split(".")[0]) for path in STORED.glob("*/*.expected.safetensors"))


def copy_of(name, tmp_path):
    return shutil.copytree(STORED / "version-1" / name, tmp_path / "run")


def resume(folder, **options):
    images, labels = stored_data(14)
    is_12_bit = read_config(folder).preprocessing.white
    data = (16.0 * images if is_12_bit else images, labels)
    return partwhole.train(data, out=folder, resume=True, device="cpu", quiet=True, **options)


def assert_holds(value, stored):
    """Every stored key, which is a released name, reads back from the object that was made from it."""
    for key, expected in stored.items():
        if dataclasses.is_dataclass(found := getattr(value, key)):
            assert_holds(found, expected)
        else:
            assert json.loads(json.dumps(found)) == expected, key


def test_each_model_has_one():
    assert {run.name for run in RUNS} >= set(MODELS)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_it_opens_whole_and_gives_what_it_gave(run):
    model, expected = partwhole.load(run), safetensors.torch.load_file(f"{run}.expected.safetensors")
    with torch.no_grad():
        found = outputs_of(model, expected.pop("images"))
    if model.name == "inspector":  # its maps are square roots, which magnify each processor's rounding near zero
        found["maps"], expected["maps"] = found["maps"].square(), expected["maps"].square()
    assert_close([found[name] for name in expected], expected.values())
    stored, training = json.loads((run / "config.json").read_bytes()), read_config(run).training
    assert model.name == stored["model"]
    assert model.classes == (() if model.name == "inspector" else ("crôss", "level", "upright"))
    assert_holds(model.config, stored["model_config"])
    assert_holds(model, {key: stored[key] for key in ("preprocessing", "familiar") if stored.get(key)})
    assert_holds(training, {key: value for key, value in stored["training"].items() if key != "options"})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("interrupted", {}),
        ("interrupted-compact", {"augmentation": {"mirror": True, "flip": True, "sharp": 0.4}}),
        ("interrupted-glom", {}),
    ],
)
def test_an_interrupted_run_resumes_to_the_weights_that_its_release_reached(name, options, tmp_path):
    folder = copy_of(name, tmp_path)
    before = safetensors.torch.load_file(folder / "model.safetensors")
    assert [row["step"] for row in resume(folder, **options).history] == [3, 6]
    after = safetensors.torch.load_file(folder / "model.safetensors")
    expected = safetensors.torch.load_file(STORED / f"version-1/{name}.resumed.safetensors")

    def distance(weights):
        return torch.cat([(weights[key] - expected[key]).flatten() for key in expected if "weight" in key]).norm()

    assert distance(after) < 0.05 * distance(before)  # Muon works in bfloat16, whose rounding depends on the processor
    assert json.loads((folder / "config.json").read_bytes())["format_version"] == FORMAT_VERSION


def test_a_run_that_had_no_time_for_every_image_resumes_on_the_same_subset(tmp_path):
    resumed = resume(copy_of("interrupted-pretrained", tmp_path))
    training = read_config(resumed).training
    assert training.finished and training.rations == {"encoding": 0.75}
    assert round(resumed.history[0]["images"] / resumed.history[0]["epoch"]) == 9  # of 12


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": FORMAT_VERSION + 1}, f"format version {FORMAT_VERSION + 1}.*upgrade partwhole"),
        *(({"format_version": version}, "no valid format version") for version in (None, 0, "1", True, 1.5)),
        ({"model_config": None}, "not a valid config of version 1"),
        ({"training": 3}, "not a valid config of version 1"),
    ],
)
def test_a_config_that_cannot_be_migrated_is_named(change, message, tmp_path):
    path = copy_of("glom", tmp_path) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    with pytest.raises(partwhole.InputError, match=f"config.json .*{message}"):
        partwhole.load(path.parent)


def test_a_checkpoint_from_a_newer_release_is_refused_and_kept(tmp_path):
    path = copy_of("interrupted", tmp_path) / "resume.pt"
    stored = torch.load(path)
    torch.save(stored | {"config": json.dumps({"format_version": FORMAT_VERSION + 1})}, path)
    before = path.read_bytes()
    with pytest.raises(partwhole.InputError, match=r"resume\.pt has format version .*upgrade partwhole"):
        resume(path.parent)
    assert path.read_bytes() == before
