"""Two processes over gloo, on loopback."""

import json
import os
import subprocess
import sys

import pytest
from helpers import TINY, TINY_FIELDS, assert_close, same_weights

import partwhole
from partwhole.tasks.classify.metrics import score

# 131 training images and 19 held out, so neither divides by two.
PLAIN = {"model": "capsnet", "model_options": TINY_FIELDS["capsnet"], "augment": False, "validation": 0.127}
JOBS = {
    "plain": PLAIN | {"epochs": 2, "batch_size": 15, "accumulate": 2},
    "idle": PLAIN | {"epochs": 1, "batch_size": 1, "validation": 0.9},
    "unbroken": {"model_options": TINY, "epochs": 2, "batch_size": 32},
    "broken": {"model_options": TINY, "epochs": 2, "batch_size": 32, "checkpoint_every": 1e-9},
    "timed": {"model_options": TINY, "minutes": 0.02},
    "glom": {"model": "glom", "model_options": TINY_FIELDS["glom"] | {"top_down": 0}, "epochs": 1, "batch_size": 70},
}
# Forked workers share these imports, which would take most of the time.
TORCHRUN = "import partwhole.training, torch._dynamo, torch.distributed.run as torchrun; torchrun.main()"
SCRIPT = """
import json, os, sys
import partwhole
from partwhole.training import checkpoint_manager, train_step

checkpoint_manager.draw_run = lambda *arguments: None
rank, original, died = os.environ["RANK"], train_step.TrainStep.__call__, os.path.exists("died")

def call(self, split, batch, step, progress):
    if (name, rank, step, died) == ("broken", "1", 7, False):
        open("died", "w").close()
        os._exit(1)
    with open(f"{name}.steps.{rank}", "a") as file:
        print(step, file=file)
    return original(self, split, batch, step, progress)

train_step.TrainStep.__call__ = call
for name, options in json.loads(sys.argv[2]).items():
    partwhole.train(sys.argv[1], out=name, resume=True, device="cpu", quiet=True, **options)
try:
    partwhole.train(sys.argv[1], out="plain")
except partwhole.InputError as error:
    open(f"refused.{rank}", "w").write(str(error))
"""


@pytest.fixture(scope="module")
def launched(bars, tmp_path_factory):
    folder = tmp_path_factory.mktemp("distributed")
    (folder / "script.py").write_text(SCRIPT)
    launcher = [
        "-c",
        TORCHRUN,
        "--start-method=fork",
        "--run-path",
        "--nproc-per-node=2",
        "--max-restarts=1",
        "--local-addr=127.0.0.1",
    ]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *launcher, folder / "script.py", bars, json.dumps(JOBS)]
    done = subprocess.run(command, cwd=folder, env=os.environ | loopback, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return folder


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("job", ["plain", "idle"])
def test_two_processes_match_one_at_the_same_batch(launched, train, job):
    alone = train(**JOBS[job] | {"accumulate": 1})
    assert_close(partwhole.load(launched / job).parameters(), list(alone.model.parameters()), 1e-3)
    for ours, theirs in zip(alone.history, metrics(launched / job), strict=True):
        assert theirs | {"seconds": 0} == pytest.approx(ours | {"seconds": 0}, rel=1e-4)


def test_validation_scores_the_stored_statistics_on_each_image_once(launched, bars):
    held = partwhole.data.hold_out(partwhole.data.open_data(bars).train, 0.1, seed=0)[1]
    loss = score(partwhole.load(launched / "unbroken"), held)[1]
    assert metrics(launched / "unbroken")[-1]["validation_loss"] == pytest.approx(loss, rel=1e-5)


def test_a_run_resumes_after_a_worker_dies(launched):
    assert (launched / "died").exists() and (launched / "broken.steps.1").read_text().split().count("0") == 1
    assert same_weights(partwhole.load(launched / "broken"), partwhole.load(launched / "unbroken"))


def test_the_processes_agree_on_when_time_is_up_and_on_a_refusal(launched):
    assert (launched / "timed.steps.0").read_text() == (launched / "timed.steps.1").read_text() != ""
    assert all("already holds" in (launched / f"refused.{rank}").read_text() for rank in (0, 1))


def test_a_model_with_unused_weights_trains(launched):
    assert metrics(launched / "glom")[-1]["step"] == 2


def test_accumulated_pieces_match_the_whole_batch(train):
    whole, pieces = (train(**PLAIN, epochs=1, accumulate=count, overwrite=True) for count in (1, 5))
    assert_close(pieces.model.parameters(), list(whole.model.parameters()), 1e-3)
    assert pieces.history[0]["train_loss"] == pytest.approx(whole.history[0]["train_loss"], rel=1e-5)
