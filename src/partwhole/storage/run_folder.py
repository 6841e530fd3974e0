"""A model on disk: its config and its weights. Reading one runs no pickle code."""

import contextlib
import dataclasses
import itertools
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import safetensors.torch
import torch

from partwhole.aliases import with_current_names
from partwhole.data.fingerprints import SeenImages
from partwhole.data.readers.own_outputs import VERSION_1_PICTURES
from partwhole.errors import InputError
from partwhole.models import model_from, shape_difference
from partwhole.models.base import FROZEN, Model
from partwhole.models.freezing import freeze_in_place
from partwhole.runtime.devices import choose_device
from partwhole.runtime.display import warn
from partwhole.runtime.files import make_folder, write_file
from partwhole.runtime.randomness import seeded
from partwhole.storage import hub, replacement
from partwhole.storage.run_config import RunConfig
from partwhole.storage.run_files import (
    BOARD,
    FINGERPRINTS,
    STATE,
    WEIGHTS,
    holds_run,
    own_pictures,
)
from partwhole.storage.run_files import CONFIG as CONFIG
from partwhole.storage.run_files import METRICS as METRICS
from partwhole.storage.run_files import RESUME as RESUME

RunName = str | os.PathLike[str]  # a folder, a `Run`, shipped weights, or hf://OWNER/NAME

SHIPPED = Path(__file__).parents[1] / "weights"
PENDING = ".pending"  # inside a run: the run that is training to overwrite it
_LOCK = ".lock"


def replace_run(new: Path, folder: Path) -> None:
    """The complete run in `new` takes the place of any in `folder`, once it is known to load."""
    if holds_run(folder):
        try:
            with seeded(0):  # loading a backbone may draw from the caller's generator
                read_model(new)
        except InputError as error:
            raise InputError(f"The new run would not load, so {folder} keeps the old one. {error}") from error
    replacement.install(new, folder, without=[RESUME])
    with contextlib.suppress(OSError):
        replacement.discard(folder / PENDING)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock a run folder against other writers, creating it if need be. New folders that stay empty are removed."""
    made = list(itertools.takewhile(lambda each: not each.exists(), (folder, *folder.parents)))
    make_folder(folder)
    lock = filelock.FileLock(folder / _LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another process is writing to {folder}; wait for it, or choose another folder.") from None
    try:
        replacement.roll_back(folder)
        yield
    finally:
        with contextlib.suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()
        with contextlib.suppress(OSError):
            for each in made:
                each.rmdir()


def write_constants(folder: Path, model: Model, seen: SeenImages | None) -> None:
    """Write the files that do not change during training."""
    model.save_frozen(folder)
    if seen is not None:
        write_file(folder / FINGERPRINTS, safetensors.torch.save(vars(seen)))


def read_seen_images(run: RunName) -> SeenImages:
    """The fingerprints of the images that a run trained on; empty if it has none."""
    with contextlib.suppress(OSError, safetensors.SafetensorError):
        stored = safetensors.torch.load((resolve_run(run) / FINGERPRINTS).read_bytes())
        return SeenImages(
            **{key.name: stored[key.name] for key in dataclasses.fields(SeenImages) if key.name in stored}
        )
    return SeenImages()


def write_model(folder: Path, config: RunConfig, model: Model, history: list[dict[str, Any]]) -> None:
    """Write the weights, metrics and config. The run's pictures show earlier weights, so they are removed."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.trainable_module.state_dict().items()}
    for name in own_pictures(folder):  # before the config, which says how they are recognised
        with contextlib.suppress(OSError):  # Windows keeps a picture that a viewer has open
            (folder / name).unlink()
    write_file(folder / WEIGHTS, safetensors.torch.save(tensors, {"crc32": _checksum(tensors)}))
    write_file(folder / METRICS, "".join(json.dumps(row) + "\n" for row in history).encode())
    write_file(folder / CONFIG, config.to_json().encode())


def write_pictures(folder: Path, pictures: dict[str, bytes]) -> list[Path]:
    """Write pictures into a run folder, except over a user's files, and return the paths written."""
    own, written = own_pictures(folder), []
    for name, content in pictures.items():
        if os.path.lexists(folder / name) and name not in own:
            replacement.warn_of_kept(folder / name)
        else:
            write_file(folder / name, content)
            written.append(folder / name)
    return written


def require_free(folder: Path, overwrite: bool) -> None:
    taken = [name for name in (*STATE, FROZEN, BOARD, *VERSION_1_PICTURES) if (folder / name).exists()]
    if taken and not overwrite:
        verbs = "resume or overwrite" if RESUME in taken or (folder / PENDING).exists() else "overwrite"
        raise InputError(f"{folder} already holds {taken[0]}; choose another folder, or ask to {verbs} it.")
    replacement.require_no_collision(folder, STATE)


def shipped_names() -> list[str]:
    return sorted(folder.name for folder in SHIPPED.glob("*/"))


def resolve_run(run: RunName) -> Path:
    """A run's folder. A name such as `mnist` means the shipped weights, unless a run of that name is here."""
    if isinstance(run, str) and run.startswith(hub.PREFIX):
        read_config(hub.fetched(run, (CONFIG,)))  # before any weights are fetched
        return hub.fetched(run, (CONFIG, WEIGHTS, FINGERPRINTS, f"{FROZEN}/*.json", f"{FROZEN}/*.safetensors"))
    for folder in (Path(run).expanduser() / replacement.PREVIOUS, Path(run).expanduser()):
        if (folder / CONFIG).is_file():
            return folder
    if isinstance(run, str) and run.lower() in shipped_names():
        return SHIPPED / run.lower()
    raise InputError(
        f"{os.fspath(run)} is not a run folder, since it has no {CONFIG}; give one that training made, or the name "
        f"of shipped weights: {', '.join(shipped_names())}."
    )


def is_read_only(run: RunName) -> bool:
    """Whether the run is shipped with the package or lies in the Hub's cache."""
    return str(run).startswith(hub.PREFIX) or resolve_run(run).parent == SHIPPED


def read_config(run: RunName) -> RunConfig:
    path = resolve_run(run) / CONFIG
    try:
        return RunConfig.from_json(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); restore it from a copy.") from error


def load(run: RunName, *, device: str | torch.device = "cpu", **overrides: Any) -> Model:
    """The model of a run folder, in evaluation mode, with its class names in `classes`.

    `overrides` replace fields of its config on which no weight's shape depends, as in `iterations=1`.
    Warns if its training diverged or has not finished.
    """
    model, training = read_model(run, device, overrides), read_config(run).training
    if training and training.diverged:
        warn(
            f"{os.fspath(run)} diverged and is unfinished, so its answers may be no better than chance; "
            "train again with a lower learning rate."
        )
    elif training and not training.finished:
        warn(
            f"{os.fspath(run)} is unfinished (its training was interrupted, diverged or is still going), so its "
            "answers may be no better than chance; finish it with --resume."
        )
    return model


def for_inference(run: RunName | Model, device: str | torch.device) -> Model:
    """A run's model, frozen. A model that the caller holds is used as it is, since it may change between calls."""
    return run if isinstance(run, Model) else freeze_in_place(load(run, device=device))


@torch.inference_mode(False)  # parsing takes gradients through the weights
def read_model(run: RunName, device: str | torch.device = "cpu", overrides: Mapping[str, Any] | None = None) -> Model:
    """`load` without its warning."""
    config, folder = read_config(run), resolve_run(run)
    with torch.device("meta"):  # allocates nothing, whatever the config asks for, and draws no random numbers
        try:
            model = model_from(config.model, config.model_config, CONFIG, folder)
        except InputError as error:
            raise InputError(f"The model in {folder / CONFIG} cannot be built. {error}") from error
        if overrides:
            model = _with_overrides(model, overrides, folder)
    config.check_classes(model.config.num_classes, folder / CONFIG)
    stored, expected = _read_weights(folder / WEIGHTS), model.trainable_module.state_dict()
    for name in sorted(stored.keys() | expected.keys()):
        shapes = [tuple(tensors[name].shape) if name in tensors else "absent" for tensors in (stored, expected)]
        if shapes[0] != shapes[1]:
            raise InputError(
                f"{name} is {shapes[0]} in {folder / WEIGHTS} and {shapes[1]} by {CONFIG}; "
                "restore both files from the same run."
            )
    model.trainable_module.load_state_dict(
        {name: stored[name].to(expected[name].dtype) for name in stored}, assign=True
    )
    if non_finite := [name for name, tensor in stored.items() if not tensor.isfinite().all()]:
        raise InputError(f"{non_finite[0]} in {folder / WEIGHTS} is not finite; restore the file from a copy.")
    model.classes = config.classes
    model.multi_label = model.trainable_module.multi_label = config.multi_label
    model.preprocessing, model.task_state = config.preprocessing, config.task_state
    return model.to(choose_device(device)).eval()


def _with_overrides(model: Model, overrides: Mapping[str, Any], folder: Path) -> Model:
    fields = dataclasses.asdict(model.config) | with_current_names(model.config_class, overrides)
    changed = model_from(model.name, fields, f"the {model.name} model", folder)
    if difference := shape_difference(model, changed):
        given = ", ".join(f"{name}={value!r}" for name, value in overrides.items())
        raise InputError(f"With {given} the stored weights would not fit ({difference}); train a new run with it.")
    return changed


def _read_weights(path: Path) -> dict[str, torch.Tensor]:
    """A file that another tool wrote has no checksum, and is taken as it is."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            # Copies, since Windows cannot replace a file while it is mapped.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            notes = file.metadata() or {}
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
