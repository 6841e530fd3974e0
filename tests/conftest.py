import pytest
import torch
from helpers import write_idx_set
from hypothesis import HealthCheck, settings

import partwhole
from partwhole._kernels import native

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=native.supported_instruction_sets())
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("PARTWHOLE_ISA", request.param)


@pytest.fixture(scope="session")
def bars(tmp_path_factory):
    """A folder of idx files that any working model learns in a few steps."""
    return write_idx_set(tmp_path_factory.mktemp("bars"))


@pytest.fixture(scope="session")
def run(bars, tmp_path_factory):
    """A finished run on `bars`. Tests that change it work on a copy."""
    out = tmp_path_factory.mktemp("run")
    return partwhole.train(bars, out=out, epochs=4, batch_size=16, validation=0.1, device="cpu", quiet=True)
