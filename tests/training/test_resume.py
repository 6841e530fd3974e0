import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from helpers import TINY, same_weights, write_class_folders, write_idx

import partwhole
from partwhole.storage import run_folder
from partwhole.training.checkpoint import Checkpoint
from partwhole.training.train_step import TrainStep


def without_times(history):
    return [pytest.approx({key: value for key, value in row.items() if key != "seconds"}) for row in history]


def test_every_model_resumes_to_the_same_bits_within_and_between_epochs(tiny, train, stopped, tmp_path):
    options = {"model": tiny[0], "model_options": tiny[1], "epochs": 2, "batch_size": 48}
    unbroken = train(out=tmp_path / "unbroken", **options)
    stopped(0, **options)
    stopped(2, resume=True, **options)  # the first epoch's last step
    assert Checkpoint.read(tmp_path / "run").state.step == 3
    resumed = train(resume=True, model_options=None, batch_size=None)
    assert same_weights(partwhole.load(resumed.folder), unbroken.model)
    assert without_times(resumed.history) == [each.expected for each in without_times(unbroken.history)]
    assert not (resumed.folder / "resume.pt").exists() and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_death_before_any_change_to_the_folder_resumes(train, tmp_path, monkeypatch):
    options = {"epochs": 1, "batch_size": 70, "checkpoint_every": 1e-9, "resume": True}
    unbroken, replace = train(out=tmp_path / "unbroken", **options), os.replace
    for last in itertools.count():
        writes = itertools.count()

        def dying(*paths, last=last, writes=writes):
            return replace(*paths) if next(writes) < last else sys.exit()

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", dying)
            try:
                train(out=tmp_path / str(last), **options)
                break
            except SystemExit:
                pass
        if (tmp_path / str(last) / "config.json").exists():
            partwhole.load(tmp_path / str(last))
        assert same_weights(train(out=tmp_path / str(last), **options).model, unbroken.model)
    assert last > 10


def test_a_full_disk_keeps_the_last_checkpoint_and_training_goes_on(train, tmp_path, monkeypatch):
    options, original, fsync = {"epochs": 1, "checkpoint_every": 1e-9}, TrainStep.__call__, os.fsync
    unbroken = train(out=tmp_path / "unbroken", **options)

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    def filling(self, split, batch, step, progress):
        monkeypatch.setattr(os, "fsync", full if step >= 4 else fsync)
        return original(self, split, batch, step, progress)

    monkeypatch.setattr(TrainStep, "__call__", filling)
    with pytest.warns(UserWarning, match="checkpoint stays"), pytest.raises(partwhole.InputError, match="No space"):
        train(**options)
    assert Checkpoint.read(tmp_path / "run").state.step == 4
    partwhole.load(tmp_path / "run")
    monkeypatch.setattr(TrainStep, "__call__", original)
    monkeypatch.setattr(os, "fsync", fsync)
    assert same_weights(train(resume=True).model, unbroken.model)


def test_other_options_and_data_are_named(train, stopped, bars, tmp_path):
    stopped(2, epochs=2, seed=3)
    before = (tmp_path / "run/resume.pt").read_bytes()
    for options, message in [
        ({"seed": 0}, "seed is 0 now, and was 3"),
        ({"minutes": 1}, "minutes is 1.0 now, and was not set"),
        ({"model": "capsnet", "model_options": None}, 'model is "capsnet" now, and was "compact"'),
        ({"augment": False}, "augment is false now"),
        ({"overwrite": True}, "leave overwrite out"),
    ]:
        with pytest.raises(partwhole.InputError, match=message):
            train(resume=True, **options)
    copy = shutil.copytree(bars, tmp_path / "copy")
    for labels, message in [(torch.arange(150) % 4, "new class '3'"), (torch.arange(1, 151) % 3, "labels or order")]:
        write_idx(copy / "train-labels-idx1-ubyte", labels)
        with pytest.raises(partwhole.InputError, match=message):
            train(copy, resume=True)
    with pytest.raises(partwhole.InputError, match="resume or overwrite"):
        train()
    assert (tmp_path / "run/resume.pt").read_bytes() == before
    assert train(shutil.copytree(bars, tmp_path / "moved"), resume=True).history[-1]["step"] == 18


@pytest.mark.parametrize("damage", [lambda b: b[:-99], lambda b: b"", lambda b: b.replace(b"compact", b"capsnet")])
def test_a_damaged_checkpoint_is_named(train, stopped, tmp_path, damage):
    stopped(0, epochs=1)
    (path := tmp_path / "run/resume.pt").write_bytes(damage(path.read_bytes()))
    with pytest.raises(partwhole.InputError, match=r"resume\.pt is damaged"):
        train(resume=True)


def test_swapped_validation_classes_are_named(train, stopped, tmp_path):
    data = write_class_folders(tmp_path / "data/train", (4, 4)).parent
    held = write_class_folders(data / "val", (2, 2), seed=50)
    stopped(0, data, epochs=2)
    for old, new in [("level", "x"), ("upright", "level"), ("x", "upright")]:
        (held / old).rename(held / new)
    with pytest.raises(partwhole.InputError, match="validation images differ"):
        train(data, resume=True)


def test_a_finished_run_is_left_as_it_is_and_a_saved_model_is_not_resumed(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(out=None, epochs=1)
    first = train(out=None, epochs=2)
    stamp = (first.folder / "model.safetensors").stat().st_mtime_ns
    again = train(out=None, resume=True)
    assert (again.folder, again.history) == (first.folder, first.history) and same_weights(again.model, first.model)
    assert (first.folder / "model.safetensors").stat().st_mtime_ns == stamp
    partwhole.save(first.model, tmp_path / "run")
    with pytest.raises(partwhole.InputError, match="--from"):
        train(resume=True)


def test_minutes_count_only_what_is_left(train, stopped, monkeypatch):
    now, original = [0.0], TrainStep.__call__

    def slow(*arguments):
        now[0] += 2
        return original(*arguments)

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(TrainStep, "__call__", slow)
    stopped(14, minutes=1)
    now[0] += 1000
    train(resume=True)
    assert 44 <= now[0] - 1000 <= 60


def test_a_second_writer_is_refused_and_sigterm_leaves_a_checkpoint(bars, train, tmp_path):
    fields = " ".join(f"{key}={json.dumps(value)}" for key, value in TINY.items())
    command = ["-m", "partwhole", "train", bars, "--out", tmp_path / "run", "--epochs", "100000", "--set", fields]
    with subprocess.Popen([sys.executable, *command], stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr if line.startswith("Epoch"))
            for attempt in (lambda: train(overwrite=True), lambda: partwhole.save(partwhole.load("mnist"), command[5])):
                with pytest.raises(partwhole.InputError, match="Another process"):
                    attempt()
        finally:
            process.terminate()
        assert "--resume" in process.stderr.read() and process.wait() == -signal.SIGTERM
    assert Checkpoint.read(tmp_path / "run").state.step >= 2
    with run_folder.locked(tmp_path / "run"):
        pass


def test_overwriting_leaves_nothing_of_the_old_run_but_a_users_readme(train, backbone, tmp_path):
    train(epochs=1, backbone=backbone, model_options={"backbone_side": 32}, tensorboard=True)
    (tmp_path / "run/README.md").write_text("Mine")
    names = {path.name for path in train(epochs=1, overwrite=True).folder.iterdir()}
    assert not names & {"backbone", "tensorboard"} and (tmp_path / "run/README.md").read_text() == "Mine"


def test_refused_data_leaves_no_folder(train, tmp_path):
    with pytest.raises(partwhole.InputError):
        train("nowhere", out=tmp_path / "new/run")
    assert not (tmp_path / "new").exists()


def test_tensorboard_gets_each_epoch_once(train, stopped, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    stopped(11, epochs=3, tensorboard=True)
    history = train(resume=True, tensorboard=True).history
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Scalars("validation/loss")
    assert [(each.step, each.value) for each in events] == [
        (row["step"], pytest.approx(row["validation_loss"])) for row in history
    ]
