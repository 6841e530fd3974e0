"""All that an unfinished run needs to resume, in one file, so that it is replaced atomically."""

import dataclasses
import io
import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from partwhole.errors import InputError
from partwhole.runtime.files import write_file
from partwhole.storage import run_folder
from partwhole.storage.run_config import RunConfig


@dataclass
class TrainerState:
    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)  # the metrics of each finished epoch
    batch: int = 0  # within this epoch
    sums: dict[str, float] = field(default_factory=dict)  # of this epoch's training metrics so far


@dataclass(frozen=True)
class Checkpoint:
    config: RunConfig
    state: TrainerState
    state_dict: dict[str, Any] | None  # of the `TrainStep`, or None if the run is finished

    @property
    def is_finished(self) -> bool:
        return self.state_dict is None

    def write(self, folder: Path) -> None:
        buffer = io.BytesIO()
        stored = {"config": self.config.to_json(), "at": dataclasses.asdict(self.state), "state": self.state_dict}
        torch.save(stored, buffer)
        write_file(folder / run_folder.RESUME, buffer.getvalue())

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint | None":
        """None if no training has begun there."""
        if not (path := folder / run_folder.RESUME).exists():
            return cls._of_finished(folder) if (folder / run_folder.CONFIG).exists() else None
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():  # which torch.load does not check
                    raise zipfile.BadZipFile("its checksum is wrong")
            stored = torch.load(path, map_location="cpu", weights_only=True)
            text, state, state_dict = stored["config"], TrainerState(**stored["at"]), stored["state"]
        except Exception as error:  # a damaged archive raises many types
            raise InputError(
                f"{path} is damaged ({str(error).partition(chr(10))[0]}); restore it from a copy, or train a new run "
                f"with --from {folder}."
            ) from error
        return cls(RunConfig.from_json(text, path), state, state_dict)

    @classmethod
    def _of_finished(cls, folder: Path) -> "Checkpoint":
        config, path = run_folder.read_config(folder), folder / run_folder.METRICS
        if config.training is None or not config.training.finished:
            raise InputError(
                f"{folder} has no {run_folder.RESUME} to go on from; train a new run with --from {folder}."
            )
        try:
            history = [json.loads(line) for line in path.read_bytes().splitlines()]
        except (OSError, ValueError) as error:
            raise InputError(f"{path} cannot be read ({error}); restore it from a copy.") from error
        return cls(config, TrainerState(progress=1.0, history=history), None)
