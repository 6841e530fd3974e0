"""Frozen models against the engines that one would otherwise deploy them with."""

import importlib.util
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from partwhole.benchmarks.measuring import Step, milliseconds
from partwhole.data.synthetic.glyphs import make_glyph_scenes
from partwhole.exporting.onnx import export
from partwhole.models import create_model
from partwhole.models.base import Model
from partwhole.models.freezing import freeze
from partwhole.ops.backends import backend
from partwhole.storage.run_folder import load

Engine = Callable[[Tensor], object]
_ROUNDS, _SECONDS = 3, 0.2
_IDLE_SECONDS = 0.1  # for the last engine's threads to stop spinning


class Case(NamedTuple):
    name: str
    model: Callable[[], Model]
    shape: tuple[int, int, int]
    batches: tuple[int, ...] = (1, 64)
    is_compiled: bool = True  # the others' unrolled loops take minutes to compile


def _new(name: str, shape: tuple[int, int, int], **options: Any) -> Case:
    return Case(f"{name} {'×'.join(map(str, shape))}", lambda: create_model(name, image_shape=shape), shape, **options)


CASES = (
    *(_new("compact", shape) for shape in ((1, 28, 28), (3, 96, 128), (3, 224, 224))),
    _new("capsnet", (1, 28, 28)),
    _new("matrix", (1, 28, 28), is_compiled=False),
    Case("glom 1×24×24", lambda: load("glom-glyphs"), (1, 24, 24), is_compiled=False),
    Case("pose 1×96×96", lambda: load("pose-digits"), (1, 96, 96), (1, 8), is_compiled=False),
)


def timings() -> Iterator[tuple[str, float, str, float]]:
    """For each case and each peer that is installed: the case, our milliseconds, the peer's name and its own."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        print("ONNX Runtime and OpenVINO are left out; they need the export extra.", file=sys.stderr)
    elif not importlib.util.find_spec("openvino"):
        print("OpenVINO is left out; pip install openvino adds it.", file=sys.stderr)
    for case in CASES:
        torch.manual_seed(0)
        model = case.model().eval()
        with tempfile.TemporaryDirectory() as folder:
            frozen, peers = freeze(model), _peers(model, case, Path(folder, "model.onnx"))
            for batch in case.batches:
                images = _images(case, batch)
                engines = {name: engine for name, build in peers.items() if (engine := build(images))}
                ours, *theirs = _in_turns([_step(frozen, images), *(_step(each, images) for each in engines.values())])
                for name, other in zip(engines, theirs, strict=True):
                    yield f"{case.name}, batch {batch}", ours, name, other


def _images(case: Case, batch: int) -> Tensor:
    """GLOM skips the background, so it gets the scenes that it is for."""
    if case.name.startswith("glom"):
        return torch.as_tensor(make_glyph_scenes(batch).images).reshape(batch, *case.shape) / 255
    return torch.rand(batch, *case.shape)


def _peers(model: Model, case: Case, path: Path) -> dict[str, Callable[[Tensor], Engine | None]]:
    """By name, a function that builds the engine for images of one shape."""
    peers: dict[str, Callable[[Tensor], Engine | None]] = {}
    if all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        export(model, path)
        peers["ONNX Runtime"] = lambda images: _onnx_runtime(path, images)
        if importlib.util.find_spec("openvino"):
            peers["OpenVINO"] = lambda images: _openvino(path, images)
    if case.is_compiled:
        peers["torch.compile"] = lambda images: _compiled(model, images)
    return peers


def _onnx_runtime(path: Path, images: Tensor) -> Engine:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    for axis, size in zip(("batch", "channels", "height", "width"), images.shape, strict=True):
        options.add_free_dimension_override_by_name(axis, size)  # with known shapes it can plan and fold more
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images.numpy()})


def _openvino(path: Path, images: Tensor) -> Engine | None:
    openvino: Any = importlib.import_module("openvino")
    # It would take bfloat16 by default, where the others compute in float32.
    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
    try:
        graph = (core := openvino.Core()).read_model(path)
        graph.reshape(list(images.shape))
        request = core.compile_model(graph, "CPU", settings | {"ENABLE_CPU_PINNING": False}).create_infer_request()
    except RuntimeError:
        print("OpenVINO cannot read one of the models, and is left out for it.", file=sys.stderr)
        return None
    return lambda images: request.infer([images.numpy()], share_inputs=True)


def _compiled(model: Model, images: Tensor) -> Engine | None:
    torch.compiler.reset()
    engine = backend("reference")(torch.compile(model, dynamic=False, options={"freezing": True}))
    try:
        with warnings.catch_warnings(action="ignore"):
            _step(engine, images)()
    except torch._dynamo.exc.BackendCompilerFailed:
        print("torch.compile is left out; it needs a C++ compiler.", file=sys.stderr)
        return None
    return engine


def _step(engine: Engine, images: Tensor) -> Step:
    def step() -> object:
        with torch.no_grad():
            return engine(images)

    return step


def _in_turns(steps: list[Step]) -> list[float]:
    """Each one's best median. A turn is many calls, since one engine's idle threads would slow the next one's call."""
    turns = []
    for step in steps * _ROUNDS:
        time.sleep(_IDLE_SECONDS)
        turns += milliseconds(step, seconds=_SECONDS, min_rounds=2)
    return [min(turns[index :: len(steps)]) for index in range(len(steps))]
