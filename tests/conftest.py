import atexit
import gc
import json
import os
import signal
from typing import NamedTuple

import pytest
import torch
from helpers import BY_DESCENT, TINY, TINY_FIELDS, WITH_BACKBONE, write_class_folders, write_idx_set
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from matplotlib.figure import Figure
from PIL import Image

import partwhole
from partwhole._kernels import native
from partwhole.cli import main
from partwhole.cli.machine import keep_freed_memory
from partwhole.data import DataSet, Split, sources
from partwhole.data.synthetic import digits
from partwhole.models.pose import model as pose_model
from partwhole.tasks.locate import evaluation as locate_evaluation
from partwhole.tasks.locate import task as locate_task
from partwhole.training import checkpoint_manager
from partwhole.training.train_step import TrainStep

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Hypothesis also draws the constants of every module imported so far, which would make examples depend on test order.
providers._get_local_constants = lambda: providers._local_constants
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported
keep_freed_memory()
gc.set_threshold(100_000)  # PyTorch's tracers make millions of objects, and walking them took a tenth of the time


def pytest_sessionfinish():
    gc.freeze()  # or pytest walks them all five times on its way out
    atexit.register(gc.unfreeze)  # Triton reports what is left as a leak


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def no_published_data(tmp_path_factory):
    """No test may pass only because this machine has a data set."""
    os.environ["PARTWHOLE_DATA"] = str(tmp_path_factory.mktemp("published"))


@pytest.fixture
def sketches(monkeypatch):
    """Pictures are still drawn, but small and without a layout, which takes most of their time."""
    save = Figure.savefig

    def sketch(figure, file, **options):
        figure.set_layout_engine(None)
        save(figure, file, format="png", dpi=30)

    monkeypatch.setattr(Figure, "savefig", sketch)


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


@pytest.fixture
def made_up_mnist(monkeypatch):
    """Ten classes of one blot each, which tests can use without a download."""

    def mnist(split):
        labels = torch.arange(200 if split == "train" else 60) % 10
        images = torch.zeros(len(labels), 1, 28, 28, dtype=torch.uint8)
        for number, label in enumerate(labels.tolist()):
            images[number, 0, 6 : 9 + label, 6 : 20 - label] = 255 - number % 100 * 2 - (split == "test")
        return Split(images, labels)

    monkeypatch.setattr(digits, "mnist", mnist)
    both = DataSet("mnist", tuple("0123456789"), train=mnist("train"), test=mnist("test"))
    monkeypatch.setitem(sources._OPENERS, "mnist", lambda splits: both)


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    import transformers

    folder = tmp_path_factory.mktemp("backbone")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def pixel_backbone(tmp_path_factory):
    """A ViT whose features are a random projection of each patch's pixels."""
    import transformers

    torch.manual_seed(0)
    config = transformers.ViTConfig(
        hidden_size=24, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4, patch_size=4, image_size=32
    )
    network = transformers.AutoModel.from_config(config)
    for name, weight in network.named_parameters():
        if "patch_embeddings" in name:
            weight.data = (
                torch.randn(24, 3, 1, 1) + 0.3 * torch.randn_like(weight) if weight.ndim == 4 else 8 * torch.randn(24)
            )
    network.save_pretrained(folder := tmp_path_factory.mktemp("pixels"))
    transformers.ViTImageProcessor().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def boards(tmp_path_factory):
    folder = partwhole.data.write_boards(tmp_path_factory.mktemp("boards"), good=8, test=2)
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        Image.open(path).resize((160, 160), Image.Resampling.BOX if path.suffix == ".jpg" else 0).save(path, quality=95)
    return folder


@pytest.fixture
def few_scenes(monkeypatch):
    """A pose model's epoch is two steps and not a hundred, and it is scored on a few scenes."""
    monkeypatch.setattr(pose_model, "_STEPS_PER_EPOCH", 2)
    monkeypatch.setattr(locate_task, "_VALIDATION_SCENES", (2, 2))
    monkeypatch.setattr(locate_evaluation, "_GENERATED_SCENES", (6, 6))


@pytest.fixture(params=BY_DESCENT)
def tiny(request, few_scenes):
    """The name of each model that learns by gradient descent, and fields that make it tiny."""
    extra = {"backbone": request.getfixturevalue("backbone")} if request.param in WITH_BACKBONE else {}
    return request.param, TINY_FIELDS[request.param] | extra


@pytest.fixture
def train(bars, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint_manager, "draw_run", lambda *arguments: None)  # the `run` fixture covers them

    def call(data=bars, **options):
        defaults = {"out": tmp_path / "run", "batch_size": 16, "model_options": TINY, "device": "cpu", "quiet": True}
        return partwhole.train(data, **defaults | options)

    return call


@pytest.fixture
def stopped(train, monkeypatch):
    """Trains until Ctrl-C arrives during a step."""

    def call(step, *data, **options):
        original = TrainStep.__call__

        def interrupted(self, split, batch, number, progress):
            if number == step:
                signal.raise_signal(signal.SIGINT)
            return original(self, split, batch, number, progress)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(TrainStep, "__call__", interrupted)
            train(*data, **options)

    return call


@pytest.fixture(scope="session")
def photo_run(tmp_path_factory):
    """A finished run on class folders of grey images, with a test split."""
    folder = tmp_path_factory.mktemp("photos")
    write_class_folders(folder / "data/train")
    write_class_folders(folder / "data/test", (4, 4, 4), seed=50)
    return partwhole.train(folder / "data", out=folder / "run", epochs=15, batch_size=12, device="cpu", quiet=True)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch, sketches):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        with pytest.raises(SystemExit) as caught:
            main([str(argument) for argument in arguments])
        return Outcome(caught.value.code, *capsys.readouterr())

    return call
