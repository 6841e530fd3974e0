"""A training step never waits for the device. Without a GPU the meta device stands in: it has no values to read."""

import contextlib
import sys

import pytest
import torch
from helpers import made_up_profile, small_model
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import partwhole
from partwhole.data import Split
from partwhole.models.abilities import EncodesSplits
from partwhole.options import Options
from partwhole.runtime.distributed import DistributedContext
from partwhole.tasks import task_of
from partwhole.training.train_step import TrainStep

DEVICE = "cuda:0" if torch.cuda.is_available() else "meta"
needs_gpu = pytest.mark.skipif(DEVICE == "meta", reason="needs a GPU")


class NoPlainCopies(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, arguments, options=None):
        result, name = op(*arguments, **(options := options or {})), op.overloadpacket.__name__
        sources = {"_to_copy": arguments[:1], "copy_": arguments[1:2]}.get(name, ())
        if name.startswith("index_put") or name == "index":
            sources = [index for index in arguments[1] if index is not None]
        if any(source.is_cpu for source in sources) and result.is_meta:
            assert options.get("non_blocking"), f"{name} waits for a copy to the device"
        return result


class NoListsToTheDevice(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor):
            assert not result.is_meta, f"{function.__name__} waits for a copy to the device"
        return result


@contextlib.contextmanager
def no_waiting():
    if DEVICE == "meta":
        with NoPlainCopies(), NoListsToTheDevice():
            yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture
def step(monkeypatch):
    # Fused Adam runs on the meta device, but refuses it.
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda parameter: None)

    def call(model, **options):
        recipe = model.recipe(made_up_profile(image_shape=(1, 20, 20)))
        split = Split(torch.rand(4, *model.trainable_module.config.image_shape).round(), torch.arange(4) % 3)
        split = model.encode_split(split, int) if isinstance(model, EncodesSplits) else split
        train_step = TrainStep(
            model.trainable_module.to(DEVICE), task_of(model), recipe, Options(**options), DistributedContext()
        )
        train_step(split, torch.arange(4), 0, 0.5)  # makes the optimisers' state
        with no_waiting():
            return [train_step(split, torch.arange(4), number, 0.5)["loss"] for number in (1, 2, 3)]

    return call


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x[torch.tensor([0])],
        lambda x: torch.ones(2).to(x.device),
        lambda x: x.new_tensor([1.0]),
    ],
)
def test_a_wait_is_noticed(wait):
    values = torch.ones(2, device=DEVICE)
    with pytest.raises((AssertionError, RuntimeError)), no_waiting():
        wait(values)


def test_no_model_waits(tiny, step):
    model = partwhole.create_model(tiny[0], image_shape=(1, 20, 20), num_classes=3, **tiny[1])
    assert all(loss.device == torch.device(DEVICE) for loss in step(model))


@pytest.mark.parametrize(
    "fields",
    [
        {"routing": "early-exit", "none_of_the_above": True},
        {"capsule_layers": 1, "mask_ratio": 0.2, "share_weights": True},
    ],
)
def test_no_option_waits(fields, step):
    assert all(loss.device == torch.device(DEVICE) for loss in step(small_model("compact", **fields), accumulate=2))


@needs_gpu
@pytest.mark.parametrize("name", ["compact", "glom"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_the_triton_kernels_do_not_wait(name, precision, step):
    with partwhole.backend("triton"):
        assert all(loss.isfinite() for loss in step(small_model(name), precision=precision))


@needs_gpu
@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_every_model_trains_on_the_gpu_and_opens_on_the_cpu(tiny, train, precision):
    run = train(model=tiny[0], model_options=tiny[1], epochs=3, device="cuda", precision=precision)
    assert run.history[-1]["train_loss"] > 0 and run.model.device.type == "cuda"
    assert partwhole.load(run.folder, device="cpu").device.type == "cpu"
