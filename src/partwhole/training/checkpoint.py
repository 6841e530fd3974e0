"""All that an unfinished run needs to go on, in one file, so that it is replaced at one stroke."""

import dataclasses
import io
import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from partwhole.errors import InputError
from partwhole.storage import run_folder
from partwhole.storage.files import write_file
from partwhole.storage.run_config import RunConfig


@dataclass
class Position:
    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)  # the metrics of each finished epoch
    batch: int = 0  # within this epoch
    sums: dict[str, float] = field(default_factory=dict)  # of its measures so far


@dataclass(frozen=True)
class Checkpoint:
    config: RunConfig
    at: Position
    state: dict[str, Any] | None  # the stepper's, or None if the run is finished

    def write(self, folder: Path) -> None:
        buffer = io.BytesIO()
        torch.save({"config": self.config.to_json(), "at": dataclasses.asdict(self.at), "state": self.state}, buffer)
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
            text, at, state = stored["config"], Position(**stored["at"]), stored["state"]
        except Exception as error:  # a damaged archive raises many types
            raise InputError(
                f"{path} is damaged ({str(error).partition(chr(10))[0]}); restore it from a copy, or train a new run "
                f"with --from {folder}."
            ) from error
        return cls(RunConfig.from_json(text, path), at, state)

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
        return cls(config, Position(progress=1.0, history=history), None)
