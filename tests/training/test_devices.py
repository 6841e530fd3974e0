"""Choosing and seeding devices. Accelerators are simulated."""

import json
import runpy
import subprocess
import sys
import urllib.request
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch

from partwhole import InputError
from partwhole.runtime.devices import choose_device
from partwhole.runtime.distributed import DistributedContext
from partwhole.runtime.randomness import seeded


@pytest.fixture
def machine(monkeypatch):
    def fit(kind, count=1):
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: torch.device(kind))
        monkeypatch.setattr(torch.accelerator, "device_count", lambda: count)
        monkeypatch.setattr(torch.accelerator, "set_device_index", lambda device: None)
        monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
        monkeypatch.delenv("LOCAL_RANK", raising=False)

    return fit


@pytest.mark.parametrize(("kind", "auto"), [("cuda", "cuda:0"), ("mps", "cpu"), ("xpu", "cpu")])
def test_auto_takes_only_cuda_and_any_accelerator_can_be_named(machine, kind, auto):
    machine(kind)
    assert [str(choose_device(name)) for name in ("auto", "gpu", kind)] == [auto, f"{kind}:0", f"{kind}:0"]


@pytest.mark.parametrize("rank", [0, 1])
def test_each_process_gets_a_device_or_all_refuse_alike(machine, rank):
    machine("mps")
    assert DistributedContext(rank, 2).device("auto").type == "cpu"
    with pytest.raises(InputError, match="cannot train together on mps"):
        DistributedContext(rank, 2).device("mps")
    machine("cuda")
    with pytest.raises(InputError, match="2 processes need a cuda device each, and this machine has 1"):
        DistributedContext(rank, 2).device("auto")
    machine("cuda", 2)
    assert DistributedContext(rank, 2).device("auto") == torch.device("cuda", rank)


@pytest.mark.parametrize("device", ["mps", "cuda", "cuda:1", "xpu:1"])
def test_a_devices_generator_is_seeded_and_then_restored(monkeypatch, device):
    generator, device = torch.Generator().manual_seed(1), torch.device(device)
    module = SimpleNamespace(init=lambda: None, current_device=lambda: 1, default_generators=(None, generator))
    monkeypatch.setattr(torch, "get_device_module", lambda device: module)
    for name, method in {
        "get_rng_state": "get_state",
        "set_rng_state": "set_state",
        "manual_seed": "manual_seed",
    }.items():
        monkeypatch.setattr(torch.mps, name, getattr(generator, method))
    before = generator.get_state(), torch.get_rng_state()
    with seeded(7, device):
        assert generator.initial_seed() == torch.initial_seed() == 7
    assert all(map(torch.equal, (generator.get_state(), torch.get_rng_state()), before))


def test_the_wheel_check_runs_every_model_on_the_cpu(monkeypatch):
    """GitHub's macOS runners list an MPS device that they cannot use. The commands are recorded, not run."""
    commands = []

    def start(command, **options):
        if command[1] == "-m" and not {"doctor", "--help"} & set(command):
            commands.append(command[3:])
        machine = {"kernels": "native", "partwhole": "--epochs", "python": 3, "torch": 2}
        answers = {"accuracy": 1, "auroc": 1, "label": "7", "instances": [{"label": "7"}], "nodes": [0], "defective": 0}
        return MagicMock(stdout=json.dumps(machine | answers))

    opener = MagicMock()
    opener().open().read.return_value = b"<html export pose-digits"
    monkeypatch.setattr(urllib.request, "build_opener", opener)
    monkeypatch.setattr(subprocess, "run", start)
    monkeypatch.setattr(subprocess, "Popen", start)
    monkeypatch.setattr("PIL.Image.open", lambda path: MagicMock(size=(32, 32)))
    monkeypatch.setattr(sys, "argv", ["try_install.py"])
    runpy.run_path(str(Path(__file__).parents[2] / "scripts/try_install.py"))
    assert {name for name, *_ in commands} >= {"train", "predict", "locate", "parse", "transform", "explore"}
    assert all("--device cpu" in " ".join(command) for command in commands if command[0] != "transform")
