import platform
import time

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from partwhole.benchmarks import measuring, suite, workloads


def test_steps_take_turns_and_the_median_ignores_warm_up_and_outliers(monkeypatch):
    now, order = [0.0], []
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def step(name, seconds):
        durations = iter(seconds)

        def call():
            order.append(name)
            now[0] += next(durations)

        return call

    assert measuring.milliseconds(step("a", [9, 9, 1, 1, 50, 1, 1]), step("b", [9, 9, 3, 2, 3, 3, 4])) == [1000, 3000]
    assert order == ["a", "b"] * 7


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_peak_memory_counts_what_a_step_has_freed_again():
    assert measuring.peak_extra_megabytes(lambda: torch.ones(25_000_000).sum()) == pytest.approx(100, abs=10)


def test_relative_error_is_the_worst_tensors():
    exact = [torch.tensor([100.0, 1.0]), torch.tensor([2.0])]
    assert measuring.relative_error([torch.tensor([100.0, 2.0]), torch.tensor([3.0])], exact) == 0.5


def test_a_timed_row_runs_the_kernel_against_the_reference(monkeypatch):
    def milliseconds(*steps):
        return [2.0 if type(step()[0].grad_fn).__name__ == "DynamicRoutingBackward" else 6.0 for step in steps]

    monkeypatch.setattr(suite, "milliseconds", milliseconds)
    (row,) = suite.BENCHMARKS["routing"]()
    assert (row["value"], row["baseline"], row["ratio"]) == (2, 6, 3)


def test_the_model_workloads_do_their_work():
    assert workloads.inference("compact", 2)().scores.shape == (2, 10)
    updates = []
    with register_optimizer_step_post_hook(lambda optimizer, *_: updates.append(len(optimizer.state))):
        workloads.training("capsnet", 1)()
    assert updates == [11]  # every weight and bias got a gradient


def test_the_gpu_rows_hold_triton_against_both_references(monkeypatch):
    pytest.importorskip("triton")
    normal, compiled = workloads._normal, []
    smaller = {1152: 2, 128: 2, 1024: 3, 32: 2}
    monkeypatch.setattr(workloads, "_normal", lambda *all: normal(*([smaller.get(n, n) for n in one] for one in all)))
    monkeypatch.setattr(torch, "compile", lambda op, dynamic: compiled.append(op) or op)
    monkeypatch.setattr(suite, "milliseconds", lambda *steps: [1.0, 3.0, 2.0])
    monkeypatch.setattr(suite, "peak_extra_gpu_megabytes", lambda step: 1.0)
    rows = list(suite.BENCHMARKS["gpu"]("cuda" if torch.cuda.is_available() else "cpu"))
    assert [(row["against"], row["ratio"]) for row in rows[:2]] == [("eager", 3), ("compiled", 2)] and len(
        compiled
    ) == 3
    assert all(0 < row["value"] < 1e-4 and row["value"] != row["baseline"] for row in rows[3::4])
