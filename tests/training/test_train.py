import inspect
import itertools
import json
import shutil
import signal
import time
from unittest.mock import Mock

import pytest
import torch
from helpers import TINY, same_weights, warned, write_idx
from PIL import Image

import partwhole
from partwhole.data import Split
from partwhole.models.capsule_classifier import CapsuleClassifier
from partwhole.options import Options
from partwhole.runtime import devices
from partwhole.training import memory
from partwhole.training.sampling import balanced_repeats, shuffled_batches


def test_a_run_learns_and_leaves_a_folder_that_explains_it(run, tmp_path):
    assert partwhole.evaluate(run.folder, out=tmp_path)["accuracy"] == 1
    assert same_weights(partwhole.load(run.folder), run.model)
    rows = [json.loads(line) for line in (run.folder / "metrics.jsonl").read_text().splitlines()]
    assert [(row["epoch"], row["step"]) for row in rows] == [(1, 9), (2, 18), (3, 27), (4, 36)]
    assert rows[-1]["validation_loss"] < rows[0]["validation_loss"]
    assert rows[-1]["learning_rate"] < rows[0]["learning_rate"] / 10
    pictures = {path.stem for path in run.folder.glob("*.png") if Image.open(path).convert("L").entropy() > 0.1}
    assert pictures >= {"curves", "example", "parse", "perturbations", "reconstructions"}
    assert not list(run.folder.glob(".*"))


def test_capsnet_learns(train):
    options = {"channels": 32, "primary_types": 4, "decoder_widths": [16]}
    run = train(model="capsnet", epochs=6, learning_rate=0.01, model_options=options)
    assert partwhole.evaluate(run.folder)["accuracy"] > 0.9


def test_a_seed_repeats_a_run_and_leaves_the_callers_generator_alone(train):
    state = torch.get_rng_state()
    first, again, other = (train(epochs=1, seed=seed, overwrite=True).model for seed in (1, 1, 2))
    assert torch.equal(torch.get_rng_state(), state)
    assert same_weights(first, again)
    assert not same_weights(first, other)


def test_the_test_split_changes_nothing(train, bars, tmp_path):
    data = shutil.copytree(bars, tmp_path / "data")
    for path in data.glob("t10k*"):
        path.unlink()
    assert same_weights(train(data, epochs=1).model, train(epochs=1, overwrite=True).model)


def test_validation_images_are_not_trained_on(train, tmp_path, monkeypatch):
    write_idx(tmp_path / "train-images-idx3-ubyte", torch.arange(100).view(-1, 1, 1).expand(-1, 8, 8))
    write_idx(tmp_path / "train-labels-idx1-ubyte", torch.arange(100) % 2)
    seen = {True: [], False: []}
    original = CapsuleClassifier.forward

    def forward(self, images):
        seen[self.training] += (images[:, 0, 0, 0] * 255).round().tolist()
        return original(self, images)

    monkeypatch.setattr(CapsuleClassifier, "forward", forward)
    train(tmp_path, epochs=1, validation=0.2, augment=False)
    assert len(seen[True]) == 80
    assert sorted(seen[True] + seen[False][:20]) == list(range(100))


def test_the_schedule_fits_the_minutes(train, monkeypatch):
    now, original = [0.0], CapsuleClassifier.forward

    def forward(self, images):
        now[0] += 1.5 if self.training else 0.5
        return original(self, images)

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(CapsuleClassifier, "forward", forward)
    last = train(minutes=1).history[-1]
    assert 52 <= now[0] <= 60
    assert last["epoch"] % 1
    assert last["learning_rate"] < 1e-3


def fail_at(monkeypatch, step, fault):
    """Applies `fault` to the loss terms of one training step. Returns each step's weights, as they come."""
    weights, steps, original = [], itertools.count(), CapsuleClassifier.training_step

    def training_step(self, *arguments):
        terms, scores = original(self, *arguments)
        if not self.training:
            return terms, scores
        weights.append(self.routed.weight.detach().clone())
        return fault(terms) if next(steps) == step else terms, scores

    monkeypatch.setattr(CapsuleClassifier, "training_step", training_step)
    return weights


def nan_loss(terms):
    return {"margin": terms["margin"] * torch.nan}


def nan_gradient(terms):
    return {"margin": terms["margin"] + (terms["reconstruction"] * 0).sqrt()}


@pytest.mark.parametrize(
    ("fault", "step", "kept"), [(nan_loss, 0, 0), (nan_loss, 20, 0), (nan_loss, 23, 20), (nan_gradient, 26, 20)]
)
def test_a_loss_that_is_not_finite_keeps_the_last_good_weights(train, tmp_path, monkeypatch, fault, step, kept):
    weights = fail_at(monkeypatch, step, fault)
    with pytest.raises(partwhole.DivergedError, match=f"weights of step {kept};"):
        train(epochs=3)
    with pytest.warns(UserWarning, match="diverged and is unfinished"):
        model = partwhole.load(tmp_path / "run")
    assert torch.equal(model.routed.weight, weights[kept])
    assert model(torch.rand(2, 1, 20, 20)).scores.isfinite().all()


def test_statistics_that_overflow_under_a_finite_loss_also_stop_the_run(train, tmp_path, monkeypatch):
    steps, original = itertools.count(), CapsuleClassifier.forward

    def forward(self, images):
        if self.training and next(steps) == 22:
            self.primary.norm.running_var[0] = torch.inf
        return original(self, images)

    monkeypatch.setattr(CapsuleClassifier, "forward", forward)
    with pytest.raises(partwhole.DivergedError, match="weights of step 20;"):
        train(epochs=3)
    assert partwhole.load(tmp_path / "run").primary.norm.num_batches_tracked == 20


def test_an_interrupt_keeps_the_weights_so_far(train, tmp_path, monkeypatch):
    def interrupt(terms):
        signal.raise_signal(signal.SIGINT)
        return terms

    weights = fail_at(monkeypatch, 11, interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(epochs=3)
    kept = partwhole.load(tmp_path / "run").routed.weight
    train(resume=True)
    assert torch.equal(kept, weights[12]) and len(weights) == 27


def test_every_use_of_an_unfinished_run_warns_at_the_callers_line(train, stopped, tmp_path, sketches, capsys):
    stopped(0, epochs=1)
    run = tmp_path / "run"
    for use in (
        lambda: partwhole.load(run),
        lambda: partwhole.predict(run, [torch.rand(1, 20, 20)]),
        lambda: partwhole.evaluate(run, quiet=True),
        lambda: train(start_from=run, out=tmp_path / "tuned", epochs=1),
    ):
        with pytest.warns(UserWarning) as caught:
            use()
        assert [
            each.filename.endswith(("test_train.py", "conftest.py"))
            for each in caught
            if "unfinished" in str(each.message)
        ] == [True]
    assert not capsys.readouterr().err


@pytest.mark.parametrize("options", [{"epochs": 1}, {"minutes": 1e-4, "validation": 0}])
def test_a_run_no_better_than_the_commonest_class_warns(train, options):
    same_images = torch.zeros(40, 1, 8, 8), (torch.arange(40) % 4 == 0).long()
    with pytest.warns(UserWarning) as caught:
        train(same_images, **options)
    assert "(balanced accuracy 50.0%), no better than the 75.0% of always naming the commonest class" in warned(caught)


def test_a_run_that_learns_and_finishes_gives_no_such_warning(train, recwarn):
    partwhole.load(train(epochs=4, model_options={}))
    assert "commonest" not in warned(recwarn) and "unfinished" not in warned(recwarn)


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: bytearray(2**60),
        Mock(side_effect=torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 GiB")),
        Mock(side_effect=RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")),
    ],
)
def test_running_out_of_memory_gets_advice_and_leaves_no_run_in_the_way(train, tmp_path, monkeypatch, allocate):
    fail_at(monkeypatch, 0, lambda terms: allocate())
    with pytest.raises(partwhole.InputError, match=r"out of memory; give a smaller --size.*--accumulate 4") as caught:
        train(epochs=1)
    assert isinstance(caught.value, torch.OutOfMemoryError) and not (tmp_path / "run").exists()


def test_a_batch_that_cannot_fit_is_refused_before_the_system_kills_the_process(train, monkeypatch):
    usual = train(epochs=1, accumulate=4).model
    monkeypatch.setattr(memory, "_MIN_CHECKED_PIXELS", 0)
    monkeypatch.setattr(memory, "memory_limit", lambda: 1_000_000)
    with pytest.raises(partwhole.InputError, match=r"135 images at once need over .*--accumulate"):
        train(epochs=1, batch_size=200, overwrite=True)
    assert same_weights(train(epochs=1, accumulate=4, overwrite=True).model, usual)


def test_a_run_is_not_overwritten_unasked(train, tmp_path, monkeypatch):
    first = train(epochs=1)
    with pytest.raises(partwhole.InputError, match="already holds"):
        train(epochs=1, seed=1)
    with pytest.raises(partwhole.InputError, match="does not exist"):
        train("nowhere", overwrite=True)
    assert same_weights(partwhole.load(first.folder), first.model)
    monkeypatch.chdir(tmp_path)
    one, two = (train(epochs=1, out=None).folder for _ in range(2))
    assert str(two) == f"{one}-2"


def test_training_without_validation(train):
    assert "validation_loss" not in train(epochs=1, validation=0).history[0]


def test_bfloat16_is_offered_only_where_the_hardware_has_it(train, monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: False)
    with pytest.raises(partwhole.InputError, match="no bfloat16"):
        train(precision="bfloat16")
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: True)
    half, full = (train(epochs=1, precision=name, overwrite=True) for name in ("bfloat16", "float32"))
    assert not same_weights(half.model, full.model)
    assert half.history[0]["train_loss"] == pytest.approx(full.history[0]["train_loss"], rel=0.1)


def test_balancing_draws_each_class_equally_and_each_rare_image_in_turn():
    split = Split(torch.zeros(310, 1, 1, 1), torch.tensor([0] * 300 + [1] * 10))
    drawn = torch.cat(shuffled_batches(balanced_repeats(split, 1), len(split), 32, torch.Generator().manual_seed(0)))
    assert abs(int(split.labels[drawn].sum()) - 155) <= 5
    assert set(drawn.bincount(minlength=310)[300:].tolist()) <= {15, 16}
    assert drawn.bincount()[:300].max() == 1
    plain = torch.cat(shuffled_batches(balanced_repeats(split, 0), len(split), 32, torch.Generator()))
    assert sorted(plain.tolist()) == list(range(310))


def test_a_short_run_keeps_no_trace_of_the_first_statistics(train):
    images = 0.01 * torch.rand(32, 1, 8, 8)
    model = train((images, torch.arange(32) % 2), epochs=1, model_options=TINY | {"normalisation": "none"}).model
    assert model.stem[1].running_var.max() < 1e-3


def test_until_stops_at_the_accuracy_and_needs_validation_images(train):
    *earlier, last = train(epochs=50, until=0.9, validation=0.2).history
    assert len(earlier) < 40 and last["validation_accuracy"] >= 0.9
    assert all(row["validation_accuracy"] < 0.9 for row in earlier)
    with pytest.raises(partwhole.InputError, match="needs validation images"):
        train(until=0.9, validation=0, overwrite=True)


def test_the_keywords_of_train_are_the_options():
    assert set(inspect.signature(partwhole.train).parameters) == {"data", *vars(Options())}
