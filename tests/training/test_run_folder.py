import json
import os
import shutil

import pytest
import torch

import partwhole
from partwhole.runtime import files


@pytest.fixture
def folder(run, tmp_path):
    return shutil.copytree(run.folder, tmp_path / "copy")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda config: config.update(format_version=99), "format version 99"),
        (lambda config: config.update(colour="red"), "'colour' is unknown"),
        (lambda config: config["model_config"].update(depth=3), "'depth' is unknown"),
        (lambda config: config["preprocessing"].update(crop=3), "'preprocessing.crop' is unknown"),
        (lambda config: config.update(model="newer"), "no model 'newer'"),
        (lambda config: config.pop("classes"), "'classes' is missing"),
        (lambda config: config["classes"].pop(), "2 class names.* for 3 classes"),
        (lambda config: config["model_config"].update(class_dim=60_000), "in .*model.safetensors"),
        (lambda config: config["model_config"].update(class_dim=60_000, primary_types=60_000), "over the limit"),
        (lambda config: config["model_config"].update(image_shape=[1, 10**9, 10**9]), "image_shape"),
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


def test_one_changed_bit_of_the_weights_is_noticed(folder):
    content = bytearray((folder / "model.safetensors").read_bytes())
    content[-400] ^= 1
    (folder / "model.safetensors").write_bytes(content)
    with pytest.raises(partwhole.InputError, match=r"model\.safetensors is damaged"):
        partwhole.load(folder)


def test_a_copy_keeps_the_background_and_drops_stale_pictures(run, folder):
    partwhole.save(torch.compile(partwhole.load(run.folder), backend="eager"), folder, overwrite=True)
    assert partwhole.load(folder).preprocessing.background == "dark"
    assert not list(folder.glob("*.png"))


def test_class_names_become_text_and_must_differ(run, tmp_path):
    model = partwhole.load(run.folder)
    model.classes = ["a", "b", "a"]
    with pytest.raises(partwhole.InputError, match="2 of them distinct"):
        partwhole.save(model, tmp_path)
    model.classes = [5, 6, 7]
    partwhole.save(model, tmp_path)
    assert partwhole.load(tmp_path).classes == ("5", "6", "7")


def test_a_users_file_of_the_same_name_is_kept(run, tmp_path):
    (tmp_path / "example.png").write_bytes(b"mine")
    with pytest.raises(partwhole.InputError, match=r"example\.png"):
        partwhole.save(run.model, tmp_path)
    assert (tmp_path / "example.png").read_bytes() == b"mine"


def test_a_model_loaded_in_inference_mode_parses(run):
    with torch.inference_mode():
        assert len(partwhole.load(run.folder).parse(torch.rand(1, 20, 20)).nodes) > 1


def test_loading_draws_no_random_numbers(run):
    state = torch.get_rng_state()
    partwhole.load(run.folder)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    files.write_file(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(partwhole.InputError, match="No space"):
        files.write_file(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_load_overrides_fields_that_hold_no_weights():
    usual, changed = partwhole.load("mnist"), partwhole.load("mnist", iterations=1)
    assert (usual.routed.iterations, changed.routed.iterations, changed.config.iterations) == (3, 1, 1)
    assert all(torch.equal(tensor, changed.state_dict()[name]) for name, tensor in usual.state_dict().items())
    assert (changed.classes, changed.preprocessing) == (usual.classes, usual.preprocessing)
    with pytest.raises(partwhole.InputError, match="With class_dim=4 the stored weights would not fit"):
        partwhole.load("mnist", class_dim=4)
    with pytest.raises(partwhole.InputError, match="'iteration' is unknown"):
        partwhole.load("mnist", iteration=1)
