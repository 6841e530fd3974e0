"""A model as an ONNX file."""

import contextlib
import copy
import dataclasses
import hashlib
import json
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from partwhole.aliases import with_released_names
from partwhole.data.transforms.preprocessing import Preprocessing
from partwhole.errors import InputError, needs_extra
from partwhole.models.base import Model
from partwhole.runtime.files import make_folder, write_file
from partwhole.runtime.randomness import seeded
from partwhole.storage import run_folder
from partwhole.storage.run_config import RunConfig
from partwhole.tasks import task_of

_MAX_DIFFERENCE = 1e-3  # from PyTorch's outputs; more than this cannot be rounding error
_OPSET = 20
_MAX_BYTES = 2**31 - 2**24  # of one protocol buffer


def export(run: run_folder.RunName | Model, out: str | Path) -> dict[str, Any]:
    """Write ONNX with a free batch size. Gives its `inputs`, its `outputs`, and the largest `difference` from PyTorch.

    The difference is measured in ONNX Runtime, on other batch sizes than the traced one. Replacing a file that holds
    another model gives a warning.
    """
    path = Path(out).expanduser()
    if path.is_dir() or (path.exists() and path.suffix.lower() != ".onnx"):
        raise InputError(f"{path} exists and is no ONNX file; give a name such as model.onnx.")
    with needs_extra("export", "Exporting"):
        import onnx
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401
    model = copy.deepcopy(run).cpu().float().eval() if isinstance(run, Model) else run_folder.load(run)
    if sum(tensor.nbytes for tensor in model.state_dict().values()) > _MAX_BYTES:
        raise InputError("The weights are over ONNX's limit of 2 GB for one file; export a smaller model.")
    make_folder(path.parent)
    metadata = _metadata(model, run)

    with torch.no_grad(), seeded(0):
        traced, axes = task_of(model).export_inputs(model, 2), task_of(model).export_axes(model)
        graph = _Graph(model, list(traced))
        names, batch = list(graph.named(*traced.values())), torch.export.Dim("batch")
        with _exporting():
            program = torch.onnx.export(
                graph,
                tuple(traced.values()),
                input_names=list(traced),
                output_names=names,
                dynamic_shapes=(tuple(axes.get(name, {0: batch}) for name in traced),),
                opset_version=_OPSET,
                verbose=False,
            )
        assert program is not None
        proto = program.model_proto
        for item in (proto.graph, *proto.graph.node, *proto.graph.value_info, *proto.graph.input, *proto.graph.output):
            del item.metadata_props[:]  # stack traces, with the paths of this machine
        onnx.helper.set_model_props(proto, metadata)
        content = proto.SerializeToString()
        difference = _difference(graph, content)
    if not difference <= _MAX_DIFFERENCE:
        raise InputError(f"ONNX Runtime and PyTorch differ by {difference:.2g}, so nothing is written; upgrade both.")
    if path.exists() and (before := _stored_metadata(path)).get("digest") != metadata["digest"]:
        held = f"other weights, from the run {before['run']!r}" if before.get("run") else "another model"
        warnings.warn(f"Replacing {path}, which held {held}; export to another name to keep both.", stacklevel=2)
    write_file(path, content)
    return {"path": str(path), "inputs": list(traced), "outputs": names, "difference": difference}


class _Graph(nn.Module):
    """The model as a function from the task's input tensors to its output tensors, both in order."""

    def __init__(self, model: Model, input_names: list[str]) -> None:
        super().__init__()
        self.model, self.task, self.input_names, self.training = model, task_of(model), input_names, False

    def named(self, *inputs: Tensor) -> dict[str, Tensor]:
        return self.task.export_outputs(self.model, **dict(zip(self.input_names, inputs, strict=True)))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named(*inputs).values())


def _metadata(model: Model, run: run_folder.RunName | Model) -> dict[str, str]:
    config = dataclasses.asdict(RunConfig.of(model))
    preprocessing = with_released_names(Preprocessing, config["preprocessing"])
    preprocessing |= {"image_shape": model.config.image_shape, "range": [0, 1]}
    # Every file has the key `familiar`, which only a classifier fills.
    entries = {
        "classes": config["classes"],
        "multi_label": model.multi_label,
        "preprocessing": preprocessing,
        "familiar": None,
    }
    values = {name: json.dumps(value) for name, value in (entries | task_of(model).export_metadata(model)).items()}
    digest = hashlib.sha256(json.dumps([model.name, config["model_config"], values]).encode())
    for tensor in model.state_dict().values():
        digest.update(tensor.contiguous().numpy().data)
    # Only the folder's name, since the file is shared and a full path would reveal private details.
    name = "" if isinstance(run, Model) else Path(run).expanduser().resolve().name
    origin = {"run": name.encode(errors="replace").decode(), "digest": digest.hexdigest()}
    return {"model": model.name, "package_version": config["package_version"], **values, **origin}


def _stored_metadata(path: Path) -> dict[str, str]:
    """Empty for a file that is not ONNX."""
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    try:
        return {entry.key: entry.value for entry in onnx.load_model_from_string(path.read_bytes()).metadata_props}
    except (OSError, DecodeError):
        return {}


def _difference(graph: _Graph, content: bytes) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, torch.get_num_threads()
    session, differences = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"]), []
    for inputs in (graph.task.export_inputs(graph.model, variant) for variant in (1, 3)):
        found = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        for theirs, ours in zip(found, graph(*inputs.values()), strict=True):
            differences.append(
                (torch.from_numpy(theirs).float() - (ours := ours.float())).abs().max() / ours.abs().max().clamp_min(1)
            )
    return float(torch.stack(differences).max())


@contextlib.contextmanager
def _exporting() -> Iterator[None]:
    """The exporter prints, and warns of packages and names that have nothing to do with these models."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
            yield
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0][:200]
        raise InputError(
            f"PyTorch {torch.__version__} cannot export this model ({cause}); upgrade torch and onnxscript."
        ) from error
    finally:
        logging.disable(before)
