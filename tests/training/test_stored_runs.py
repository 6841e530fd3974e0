"""Runs as each format version stored them. They are never made again: a change of format adds a migration."""

import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from helpers import assert_close, outputs_of, stored_data

import partwhole
from partwhole.models import MODELS
from partwhole.storage.run_config import FORMAT_VERSION

STORED = Path(__file__).parents[1] / "stored"
RUNS = sorted(path.with_name(path.name.split(".")[0]) for path in STORED.glob("*/*.expected.safetensors"))


def test_each_model_has_one_of_this_version():
    assert {run.name for run in RUNS if run.parent.name == f"version-{FORMAT_VERSION}"} == set(MODELS)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_it_opens_whole_and_gives_what_it_gave(run):
    model, expected = partwhole.load(run), safetensors.torch.load_file(f"{run}.expected.safetensors")
    with torch.no_grad():
        found = outputs_of(model, expected.pop("images"))
    assert_close([found[name] for name in expected], expected.values())
    assert (model.name, model.classes, model.preprocessing.ground) == (run.name, ("crôss", "level", "upright"), "dark")
    assert (model.familiar is not None) == model.needs_labels


def test_an_interrupted_run_resumes(tmp_path):
    folder = shutil.copytree(STORED / "version-1/interrupted", tmp_path / "run")
    before = partwhole.load(folder).routed.weight
    resumed = partwhole.train(stored_data(14), out=folder, resume=True, device="cpu", quiet=True)
    assert [row["step"] for row in resumed.history] == [3, 6]
    assert 0 < (resumed.model.routed.weight - before).abs().max() < 0.02
