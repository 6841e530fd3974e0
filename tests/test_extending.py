"""Models and tasks that are defined outside the package."""

import dataclasses
import json
from typing import NamedTuple

import onnx
import pytest
import torch
from helpers import TINY, noisy_bar
from torch import nn

import partwhole
from partwhole import tasks
from partwhole.drawing.sheets import plain
from partwhole.models import MODELS, Compact, Recipe
from partwhole.training import checkpoint_manager
from partwhole.training.illustration import draw_run


class Exposure(partwhole.Task):
    """Say by what factor an image was dimmed."""

    name = "exposure"
    generates_validation = True
    pictures = ("dimmed.png",)

    def batch_metrics(self, outputs, targets):
        return {"error": (outputs - targets.gains).abs().mean()}

    def finish(self, model, train, validation):
        return {"training_images": len(train)}

    def illustrate(self, model, split, examples):
        return {"dimmed.png": plain(model.get_batch(split, examples)[0][0])}

    def export_outputs(self, model, images):
        return {"gain": model(images)}


class Targets(NamedTuple):
    gains: torch.Tensor


@dataclasses.dataclass(frozen=True, kw_only=True)
class MeterConfig(partwhole.ModelConfig):
    width: int = 8
    min_gain: float = 0.2


class Meter(partwhole.Model):
    name, config_class, tasks = "meter", MeterConfig, ("exposure",)
    supports_augmentation = corrects_inputs = False

    def __init__(self, config):
        super().__init__(config)
        self.layers = nn.Sequential(nn.Linear(1, config.width), nn.Tanh(), nn.Linear(config.width, 1))

    def recipe(self, profile):
        return Recipe(epochs=3, steps_per_epoch=20, batch_size=16, learning_rate=0.1)

    def setup(self, train, warn):
        self.task_state["first_size"] = train.original_sizes[0].tolist()

    def forward(self, images):
        return self.layers(images.amax((1, 2, 3))[:, None])[:, 0]

    def get_batch(self, split, indices):
        gains = torch.empty(len(indices)).uniform_(self.config.min_gain, 1)
        return split.batch(indices)[0] * gains.view(-1, 1, 1, 1), Targets(gains)

    def training_step(self, images, targets, progress):
        gains = self(images)
        return {"squared": (gains - targets.gains).square().mean()}, gains


@pytest.fixture(autouse=True)
def registries():
    """Other tests iterate over the registered models."""
    built_in = dict(MODELS)
    yield
    for name in MODELS.keys() - built_in.keys():
        del MODELS[name]
    tasks._REGISTERED.clear()


@pytest.fixture
def photo(tmp_path):
    """A folder with one image."""
    (folder := tmp_path / "photo").mkdir()
    noisy_bar(0, 0).resize((120, 90)).save(folder / "only.png")
    partwhole.register_task(Exposure)
    partwhole.register_model(Meter)
    return folder


def assert_same_weights(first, second):
    assert all(torch.equal(tensor, second.state_dict()[name]) for name, tensor in first.state_dict().items())


def test_a_new_task_trains_resumes_evaluates_saves_loads_and_exports(photo, train, stopped, cli, tmp_path, monkeypatch):
    options = {"model": "meter", "model_options": {"width": 4}}
    unbroken = train(photo, out=tmp_path / "unbroken", **options)
    assert [(row["epoch"], row["step"], row["images"]) for row in unbroken.history] == [
        (epoch, 20 * epoch, 320 * epoch) for epoch in (1, 2, 3)
    ]
    assert unbroken.history[-1]["validation_error"] < 0.1  # always answering the mean gain gives 0.2

    stopped(25, photo, **options)
    monkeypatch.setattr(checkpoint_manager, "draw_run", draw_run)
    run = train(photo, resume=True, **options)
    assert_same_weights(run.model, unbroken.model)
    assert {path.name for path in run.folder.glob("*.png")} == {"curves.png", "example.png", "dimmed.png"}

    report = partwhole.evaluate(run, split="train", quiet=True)
    assert (report["task"], report["images"]) == ("exposure", 1) and report["error"] < 0.1
    assert f"error  {report['error']:.4f}" in cli("evaluate", run.folder, "--split", "train").out

    partwhole.save(run.model, run.folder, overwrite=True)
    assert not list(run.folder.glob("*.png"))
    loaded = partwhole.load(run)
    assert_same_weights(loaded, run.model)
    assert (type(loaded), loaded.config.width) == (Meter, 4)
    assert loaded.task_state == {"first_size": [90, 120], "training_images": 1}

    exported = partwhole.export(run, tmp_path / "meter.onnx")
    assert (exported["inputs"], exported["outputs"]) == (["images"], ["gain"])
    metadata = {entry.key: entry.value for entry in onnx.load(exported["path"]).metadata_props}
    assert json.loads(metadata["task_state"]) == loaded.task_state

    with pytest.raises(partwhole.InputError, match="meter model does not classify"):
        partwhole.predict(run, photo)
    del MODELS["meter"]
    with pytest.raises(partwhole.InputError, match=r"no model 'meter'.*register"):
        partwhole.load(run)


def test_a_term_called_loss_does_not_replace_the_sum(photo, train):
    class TwoTerms(Meter):
        name = "two-terms"

        def training_step(self, images, targets, progress):
            terms, gains = super().training_step(images, targets, progress)
            return {"loss": terms["squared"], "constant": gains.sum() * 0 + 5}, gains

    assert train(photo, model=TwoTerms, model_options={}, epochs=1).history[0]["train_loss"] > 5


def test_only_new_names_can_be_registered():
    with pytest.raises(ValueError, match="needs a name of its own"):
        partwhole.register_model(type("Nameless", (Compact,), {}))
    with pytest.raises(ValueError, match="built in"):
        partwhole.register_model(type("Clash", (Compact,), {"name": "compact"}))
    with pytest.raises(ValueError, match="built in"):
        partwhole.register_task(type("Clash", (partwhole.Task,), {"name": "parse"}))


class Penalised(Compact):
    def training_step(self, images, targets, progress):
        terms, scores = super().training_step(images, targets, progress)
        return {**terms, "penalty": scores.mean()}, scores


def compact(**fields):
    torch.manual_seed(0)
    return partwhole.create_model(**{"image_shape": (1, 10, 14), "num_classes": 3, **TINY, **fields})


def test_an_instance_is_trained_in_place_and_resumes(train, stopped, tmp_path):
    model, options = compact(), {"epochs": 1, "model_options": None}
    model.stem.requires_grad_(False)
    before = {name: weight.clone() for name, weight in model.named_parameters()}
    assert train(model=model, **options).model is model
    assert all(
        torch.equal(weight, before[name]) == name.startswith("stem") for name, weight in model.named_parameters()
    )
    assert_same_weights(partwhole.load(tmp_path / "run"), model)
    with pytest.warns(UserWarning, match="trained before.*flatter"):
        train(model=model, out=tmp_path / "again", **options)

    unbroken, options["out"] = train(model=compact(), out=tmp_path / "unbroken", **options), tmp_path / "broken"
    stopped(3, model=compact(), **options)
    with pytest.raises(partwhole.InputError, match="iterations is 1, and was"):
        train(model=compact(iterations=1), resume=True, **options)
    for _ in ("unfinished", "finished"):
        model = compact()
        assert train(model=model, resume=True, **options).model is model
        assert_same_weights(model, unbroken.model)


def test_a_subclass_without_a_name_trains_with_its_loss_and_says_how_it_will_load(train):
    with pytest.warns(UserWarning, match="Penalised has no name.*plain Compact"):
        run = train(model=Penalised(compact().config), model_options=None, epochs=1)
    assert run.history[0]["train_penalty"] > 0 and type(partwhole.load(run)) is Compact


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: nn.Sequential(nn.Flatten()), {}, r"^A Sequential has no loss[^\n]*$"),
        (lambda: compact(num_classes=4), {}, "num_classes=3"),
        (compact, {"size": 20}, "leave out size"),
        (compact, {"routing": "uniform"}, "built already"),
        (lambda: (model := compact()).add_module("extra", nn.Linear(1, 1)) or model, {}, r"extra\.bias.*not load"),
    ],
)
def test_an_instance_that_cannot_be_used_is_refused_before_anything_is_written(train, tmp_path, make, options, message):
    with pytest.raises(partwhole.InputError, match=message):
        train(model=make(), model_options=None, **options)
    assert not (tmp_path / "run").exists()


def test_a_subclass_may_override_methods_by_their_released_names(train):
    class Released(Compact):
        name = "released"

        def examine(self, images, targets, progress):
            terms, scores = super().examine(images, targets, progress)
            return {**terms, "penalty": scores.mean()}, scores

    MODELS["released"] = Released
    assert train(model="released", epochs=1).history[0]["train_penalty"] > 0
