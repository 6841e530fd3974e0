import json
import os
import shutil

import pytest
import torch

import partwhole
from partwhole.training import run_folder


@pytest.fixture
def folder(run, tmp_path):
    return shutil.copytree(run.folder, tmp_path / "copy")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda config: config.update(format_version=2), "format version 2"),
        (lambda config: config.update(colour="red"), "'colour' is unknown"),
        (lambda config: config["model_config"].update(depth=3), "'depth' is unknown"),
        (lambda config: config["preprocessing"].update(crop=3), "'preprocessing.crop' is unknown"),
        (lambda config: config.pop("classes"), "'classes' is missing"),
        (lambda config: config["classes"].pop(), "names 2 classes for a model of 3"),
        (lambda config: config["model_config"].update(class_dim=60_000), "in .*model.safetensors"),
    ],
)
def test_a_config_that_does_not_fit_is_named(folder, edit, message):
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(partwhole.InputError, match=message) as caught:
        partwhole.load(folder)
    assert "config.json" in str(caught.value)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(path.read_bytes()[:-50]), lambda path: path.unlink()])
def test_a_damaged_file_is_named(folder, name, damage):
    damage(folder / name)
    with pytest.raises(partwhole.InputError, match=name):
        partwhole.load(folder)


def test_loading_draws_no_random_numbers(run):
    state = torch.get_rng_state()
    partwhole.load(run.folder)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    run_folder.write_file(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(partwhole.InputError, match="No space"):
        run_folder.write_file(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
