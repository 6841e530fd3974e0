"""A model on disk: its config and its weights. Reading one runs no pickle code."""

import contextlib
import itertools
import json
import os
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import safetensors.torch
import torch

from partwhole.errors import InputError
from partwhole.models import model_from
from partwhole.models.base import FROZEN, Model
from partwhole.runtime.devices import choose_device
from partwhole.storage import hub
from partwhole.storage.files import make_folder, write_file
from partwhole.storage.model_card import may_replace, model_card
from partwhole.storage.run_config import RunConfig

RunName = str | os.PathLike[str]  # a folder, a `Run`, shipped weights, or hf://OWNER/NAME

CONFIG, WEIGHTS, METRICS = "config.json", "model.safetensors", "metrics.jsonl"
FINGERPRINTS, RESUME, CARD, BOARD = "fingerprints.safetensors", "resume.pt", "README.md", "tensorboard"
SHIPPED = Path(__file__).parents[1] / "weights"
_LOCK = ".lock"
PICTURES = (
    "confusion.png",
    "fields.png",
    "islands.png",
    "mistakes.png",
    "curves.png",
    "example.png",
    "parse.png",
    "perturbations.png",
    "poses.png",
    "reconstructions.png",
    "settling.gif",
    "transformations.png",
)
_CONTENTS = (CONFIG, WEIGHTS, METRICS, FINGERPRINTS, FROZEN, BOARD, *PICTURES)


def save(model: Model, folder: str | Path, *, overwrite: bool = False) -> None:
    """Store a model from `create_model` as a run folder, which `load` and the commands open."""
    model = getattr(model, "_orig_mod", model)  # what torch.compile wrapped
    if not isinstance(model, Model):
        raise TypeError(f"Expected a model from create_model, but received a {type(model).__name__}.")
    config, folder = RunConfig.of(model), Path(folder).expanduser()
    config.check_classes(model.config.num_classes, "The model")
    with claimed(folder):
        require_free(folder, overwrite)
        (folder / RESUME).unlink(missing_ok=True)
        start_afresh(folder, model, None)
        write_run(folder, config, model, [])


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """One process writes to a run. The system frees the lock however that ends. Folders made in vain go again."""
    made = list(itertools.takewhile(lambda each: not each.exists(), (folder, *folder.parents)))
    make_folder(folder)
    lock = filelock.FileLock(folder / _LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another process is writing to {folder}; wait for it, or choose another folder.") from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()
        with contextlib.suppress(OSError):
            for each in made:
                each.rmdir()


def start_afresh(folder: Path, model: Model, fingerprints: torch.Tensor | None) -> None:
    """Remove an older run, its config first, and write what stays the same throughout the new one."""
    for path in (folder / name for name in _CONTENTS):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    model.store_frozen(folder)
    if fingerprints is not None:
        write_file(folder / FINGERPRINTS, safetensors.torch.save({"train": fingerprints}))


def read_fingerprints(run: RunName) -> torch.Tensor:
    """Those of the training images. They only serve a warning, so a run may lack them."""
    with contextlib.suppress(OSError, KeyError, safetensors.SafetensorError):
        return safetensors.torch.load((locate(run) / FINGERPRINTS).read_bytes())["train"]
    return torch.empty(0, dtype=torch.int64)


def write_run(folder: Path, config: RunConfig, model: Model, history: list[dict[str, Any]]) -> None:
    """Pictures that are there show other weights, and are removed."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.learner.state_dict().items()}
    write_file(folder / WEIGHTS, safetensors.torch.save(tensors, {"crc32": _checksum(tensors)}))
    write_file(folder / METRICS, "".join(json.dumps(row) + "\n" for row in history).encode())
    write_file(folder / CONFIG, config.to_json().encode())
    if may_replace(folder / CARD):
        write_file(folder / CARD, model_card(config, model, history).encode(errors="replace"))
    for name in PICTURES:
        (folder / name).unlink(missing_ok=True)


def require_free(folder: Path, overwrite: bool) -> None:
    taken = [name for name in (RESUME, *_CONTENTS) if (folder / name).exists()]
    if taken and not overwrite:
        verbs = "resume or overwrite" if RESUME in taken else "overwrite"
        raise InputError(f"{folder} already holds {taken[0]}; choose another folder, or ask to {verbs} it.")


def shipped_names() -> list[str]:
    return sorted(folder.name for folder in SHIPPED.glob("*/"))


def locate(run: RunName) -> Path:
    """A run's folder. A name such as `mnist` means the shipped weights, unless a run of that name is here."""
    if isinstance(run, str) and run.startswith(hub.PREFIX):
        read_config(hub.fetched(run, (CONFIG,)))  # before any weights are fetched
        return hub.fetched(run, (CONFIG, WEIGHTS, FINGERPRINTS, f"{FROZEN}/*.json", f"{FROZEN}/*.safetensors"))
    if (Path(run).expanduser() / CONFIG).is_file():
        return Path(run).expanduser()
    if isinstance(run, str) and run.lower() in shipped_names():
        return SHIPPED / run.lower()
    raise InputError(
        f"{os.fspath(run)} is not a run folder, since it has no {CONFIG}; give one that training made, or the name "
        f"of shipped weights: {', '.join(shipped_names())}."
    )


def is_borrowed(run: RunName) -> bool:
    """Whether its folder is the package's or the Hub's, and not one to write in."""
    return str(run).startswith(hub.PREFIX) or locate(run).parent == SHIPPED


def read_config(run: RunName) -> RunConfig:
    path = locate(run) / CONFIG
    try:
        return RunConfig.from_json(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); restore it from a copy.") from error


@torch.inference_mode(False)  # parsing takes gradients through the weights
def load(run: RunName, *, device: str | torch.device = "cpu") -> Model:
    """The model of a run folder, in evaluation mode, with its class names in `classes`."""
    config, folder = read_config(run), locate(run)
    with torch.device("meta"):  # allocates nothing, whatever the config asks for, and draws no random numbers
        try:
            model = model_from(config.model, config.model_config, CONFIG, folder)
        except InputError as error:
            raise InputError(f"The model in {folder / CONFIG} cannot be built. {error}") from error
    config.check_classes(model.config.num_classes, folder / CONFIG)
    stored, expected = _read_weights(folder / WEIGHTS), model.learner.state_dict()
    for name in sorted(stored.keys() | expected.keys()):
        shapes = [tuple(tensors[name].shape) if name in tensors else "absent" for tensors in (stored, expected)]
        if shapes[0] != shapes[1]:
            raise InputError(
                f"{name} is {shapes[0]} in {folder / WEIGHTS} and {shapes[1]} by {CONFIG}; "
                "restore both files from the same run."
            )
    model.learner.load_state_dict(
        {name: stored[name].to(expected[name].dtype, copy=True) for name in stored}, assign=True
    )
    if spoiled := [name for name, tensor in stored.items() if not tensor.isfinite().all()]:
        raise InputError(f"{spoiled[0]} in {folder / WEIGHTS} is not finite; restore the file from a copy.")
    model.classes = config.classes
    model.multi_label = model.learner.multi_label = config.multi_label
    model.preprocessing, model.familiar = config.preprocessing, config.familiar
    return model.to(choose_device(device)).eval()


def _read_weights(path: Path) -> dict[str, torch.Tensor]:
    """A file that another tool wrote has no checksum, and is taken as it is."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors, notes = {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} cannot be read ({error}); restore it from a copy.") from error
    if "crc32" in notes and notes["crc32"] != _checksum(tensors):
        raise InputError(f"{path} is damaged (its checksum is wrong); restore it from a copy.")
    return tensors


def _checksum(tensors: dict[str, torch.Tensor]) -> str:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, total)
    return f"{total:08x}"
