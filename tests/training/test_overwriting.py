"""Replacing a run loses neither the user's files nor, until the new one is whole, the old run."""

import contextlib
import errno
import itertools
import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest
import torch
from helpers import TINY, noisy_bar, same_weights, write_class_folders

import partwhole
from partwhole.runtime import files
from partwhole.storage import run_folder
from partwhole.training import checkpoint_manager
from partwhole.training.illustration import draw_run


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def folder(run, tmp_path):
    return shutil.copytree(run.folder, tmp_path / "run")


@pytest.fixture
def model():
    return partwhole.create_model("compact", image_shape=(1, 20, 20), num_classes=2, **TINY)


def test_a_users_files_survive_in_a_run_folder(train, tmp_path, monkeypatch, sketches, backbone):
    data = write_class_folders(tmp_path / "scans", (3, 3), names=("backbone", "tensorboard"))
    noisy_bar(0, 0).save(data / "curves.png")
    (data / "tensorboard/events.out.tfevents.1.host").write_bytes(b"mine")
    mine, options = contents(data), {"out": data, "epochs": 1, "overwrite": True, "include": "[0-9].png"}
    monkeypatch.setattr(checkpoint_manager, "draw_run", draw_run)
    with pytest.warns(UserWarning, match=r"curves\.png was not drawn by partwhole"):
        first = train(data, tensorboard=True, **options)
    monkeypatch.setattr(checkpoint_manager, "draw_run", lambda *arguments: None)
    second = train(data, backbone=backbone, **options | {"model_options": {"backbone_side": 32}})
    assert first.model.classes == second.model.classes == ("backbone", "tensorboard")
    partwhole.save(first.model, data, overwrite=True)
    after = contents(data)
    assert mine.items() <= after.items()
    assert after.keys() - mine.keys() == {"config.json", "model.safetensors", "metrics.jsonl", "README.md"}


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "resume.pt", "backbone/config.json"])
def test_a_users_file_that_the_run_would_replace_is_refused(train, tmp_path, backbone, name):
    (tmp_path / "run/backbone").mkdir(parents=True)
    (tmp_path / "run" / name).write_bytes(b"{}")
    with pytest.raises(partwhole.InputError, match=f"{Path(name).name} is not part of a run"):
        train(epochs=1, overwrite=True, backbone=backbone, model_options={"backbone_side": 32})
    assert contents(tmp_path / "run") == {name: b"{}"}


@pytest.mark.parametrize("damaged", [False, True])
def test_a_damaged_run_or_one_of_the_first_release_is_replaced_whole(tmp_path, model, damaged):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/version-1/pretrained", tmp_path / "run")
    if damaged:
        (folder / "config.json").write_bytes((folder / "config.json").read_bytes()[:100])
    else:
        noisy_bar(0, 0).save(folder / "curves.png")
    partwhole.save(model, folder, overwrite=True)
    assert {path.name for path in folder.iterdir()} == {
        "config.json",
        "model.safetensors",
        "metrics.jsonl",
        "README.md",
    }


def test_a_model_that_would_not_load_replaces_nothing(folder, model):
    before = contents(folder)
    model.extra = torch.nn.Linear(1, 1)
    with pytest.raises(partwhole.InputError, match="would not load"):
        partwhole.save(model, folder, overwrite=True)
    model.routed.weight.data[0] = torch.nan
    with pytest.raises(partwhole.InputError, match=r"routed\.weight in the model is not finite"):
        partwhole.save(model, folder, overwrite=True)
    assert contents(folder) == before


@pytest.mark.parametrize(("call", "has_links"), [("fsync", True), ("replace", True), ("replace", False)])
def test_a_disk_error_at_any_point_of_a_save_leaves_the_old_run(folder, model, monkeypatch, call, has_links):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    before, original = contents(folder), getattr(os, call)
    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    for failing in itertools.count():
        calls = itertools.count(-failing)
        monkeypatch.setattr(os, call, lambda *paths, calls=calls: (original if next(calls) else refuse)(*paths))
        with contextlib.suppress(partwhole.InputError):
            partwhole.save(model, folder, overwrite=True)
            break
        assert contents(folder) == before
    assert failing >= 4 and same_weights(partwhole.load(folder), model)


def test_a_kill_at_any_point_of_an_overwrite_leaves_a_whole_run_and_resumes(train, tmp_path, monkeypatch):
    data, options = (torch.rand(8, 1, 8, 8), [0, 1] * 4), {"epochs": 1, "validation": 0}
    old, states = train(data, seed=1, **options), []

    def copying(change):
        def call(*arguments, **more):
            state = {name: content for name, content in contents(old.folder).items() if name != ".lock"}
            states.extend([state] * (state not in states and not any(".staging" in name for name in state)))
            return change(*arguments, **more)

        return call

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, copying(getattr(os, name)))
        new = train(data, seed=2, overwrite=True, **options)
    outcomes = []
    for number, state in enumerate(states):
        for name, content in state.items():
            (path := tmp_path / str(number) / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        seed = run_folder.read_config(killed := tmp_path / str(number)).seed
        assert same_weights(partwhole.load(killed), {1: old, 2: new}[seed].model)
        outcomes.append(seed)
        if ".pending/resume.pt" in state and number % 5 == 0:
            train(data, out=killed, resume=True)
            assert (
                same_weights(partwhole.load(killed), new.model)
                and contents(killed).keys() == contents(new.folder).keys()
            )
    assert outcomes == sorted(outcomes) and outcomes.count(1) > 10 and outcomes[-1] == 2


def test_an_overwrite_that_stops_or_diverges_leaves_the_old_run(train, stopped, folder, tmp_path):
    before = contents(folder)
    with pytest.raises(partwhole.DivergedError, match="keeps the older run"):
        train(epochs=1, learning_rate=1e30, overwrite=True)
    assert before.items() <= contents(folder).items()
    stopped(2, epochs=1, overwrite=True)
    assert before.items() <= contents(folder).items()
    resumed = train(resume=True)
    assert resumed.folder == folder and not list(folder.glob(".*"))
    assert same_weights(partwhole.load(folder), train(epochs=1, out=tmp_path / "unbroken").model)
    assert json.loads((folder / "config.json").read_text())["training"]["finished"]


@pytest.mark.parametrize("refusals", [3, 1000])
def test_windows_refusing_to_replace_an_open_file(folder, model, monkeypatch, refusals):
    before, replace, tries = contents(folder), os.replace, itertools.count()

    def as_windows(source, target):
        if Path(target) == folder / "model.safetensors" and next(tries) < refusals:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_windows)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    if refusals == 3:
        partwhole.save(model, folder, overwrite=True)
        assert same_weights(partwhole.load(folder), model)
    else:
        with pytest.raises(partwhole.InputError, match="close any program"):
            partwhole.save(model, folder, overwrite=True)
        assert contents(folder) == before


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's list of mapped files")
def test_a_loaded_model_keeps_no_file_mapped_which_windows_could_not_replace(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/version-1/pretrained", tmp_path / "run")
    model = partwhole.load(folder)
    assert str(folder) not in Path("/proc/self/maps").read_text()
    partwhole.save(model, folder, overwrite=True)
    assert same_weights(partwhole.load(folder), model)


def test_an_unwritable_folder_is_tried_once(tmp_path, monkeypatch):
    tries = []

    def denied(*arguments, **options):
        tries.append(arguments)
        raise PermissionError(errno.EACCES, "Access is denied") if len(tries) < 9 else FileNotFoundError

    with monkeypatch.context() as patch, pytest.raises(partwhole.InputError, match="Access is denied"):
        patch.setattr(tempfile, "_os", type("Windows", (), vars(os) | {"name": "nt", "open": denied}))
        patch.setattr(os, "open", denied)
        files.make_folder(tmp_path)
    assert len(tries) == 1


def test_the_longest_name_can_be_written(tmp_path):
    files.write_file(tmp_path / ("x" * 255), b"new")
    assert contents(tmp_path) == {"x" * 255: b"new"}
