"""The study runner: it repeats experiments over seeds, and caches trained models and results."""

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from partwhole.drawing.charts import charts
from partwhole.errors import InputError
from partwhole.models.base import Model
from partwhole.runtime.devices import choose_device
from partwhole.runtime.display import Display
from partwhole.runtime.files import make_folder, write_file
from partwhole.runtime.randomness import seeded
from partwhole.storage import run_folder
from partwhole.storage.run_folder import load
from partwhole.studies.tables import SeedTable, Table, markdown, merge_tables
from partwhole.training import train

QUICK_EFFORT = 0.12


@dataclass(frozen=True)
class Lab:
    """The context of one seed's experiments. `effort` scales the training and test sets, and is 1 at full size."""

    folder: Path
    runs: Path  # the cache of trained models, shared by all studies
    seed: int
    effort: float
    device: torch.device
    display: Display
    data: Path | None = None  # the user's data, in place of the study's own
    data_digest: str = ""  # a fingerprint of that data

    def scaled(self, count: int, least: int = 4) -> int:
        """A full-size `count`, scaled by the effort."""
        return max(least, round(count * self.effort))

    def trained(self, name: str, data: Callable[[], object], **options: Any) -> tuple[Model, dict[str, Any]]:
        """A model and its final metrics, trained unless cached. `name` identifies the data in the cache key."""
        folder = self.runs / f"{name}-{options.get('model', 'compact')}-{_digest(options)}"
        if (folder / run_folder.RESUME).exists() or not (folder / run_folder.CONFIG).exists():
            self.display.say(f"Training {folder.name}, with seed {self.seed}.")
            with torch.enable_grad():  # an experiment may run under no_grad
                train(data(), out=folder, seed=self.seed, device=str(self.device), resume=True, quiet=True, **options)
        last = json.loads((folder / run_folder.METRICS).read_text().splitlines()[-1])
        return load(folder, device=self.device), last

    def named(self, default: str) -> str:
        """A cache name for the data in use: the user's, or else the study's `default`."""
        return default if self.data is None else f"{self.data.stem}-{self.data_digest}"

    def keep(self, name: str, content: bytes) -> None:
        """Save a file among this seed's results."""
        write_file(self.folder / name, content)


Experiment = Callable[[Lab], dict[str, Table]]  # gives tables by title


@dataclass(frozen=True)
class Study:
    name: str
    question: str
    minutes: tuple[int, int]  # for a seed on two cores: quick, and full
    experiments: Mapping[str, Experiment]
    takes: str | None = None  # describes the data that a user may give it, if any


def by_name(*experiments: Experiment) -> dict[str, Experiment]:
    return {experiment.__name__: experiment for experiment in experiments}


def run_study(
    study: Study,
    root: Path,
    *,
    effort: float = 1.0,
    seeds: int = 1,
    only: Sequence[str] = (),
    data: Path | None = None,
    device: str = "auto",
) -> Path:
    """Run the experiments not cached in `root`. Returns the folder of results.json, results.md and the pictures."""
    if unknown := [name for name in only if name not in study.experiments]:
        raise InputError(f"There is no experiment {unknown[0]!r}; choose among {', '.join(study.experiments)}.")
    if data is not None and not study.takes:
        raise InputError(f"The {study.name} study makes its own data; leave the data out.")
    if data is not None and not (data := data.expanduser().resolve()).exists():
        raise InputError(f"{data} does not exist; give {study.takes}.")
    folder = root / "-".join([study.name, *([data.stem] if data else []), *(["quick"] if effort < 1 else [])])
    chosen_device, results = choose_device(device), dict[str, list[dict[str, Table]]]()
    data_digest = "" if data is None else _fingerprint(data)
    with Display(quiet=False) as display:
        for seed in range(seeds):
            size = f"effort-{effort:g}-seed-{seed}"
            seed_folder = folder / (size if data is None else f"{size}-{data_digest}")
            lab = Lab(seed_folder, root / "runs" / size, seed, effort, chosen_device, display, data, data_digest)
            for name, experiment in study.experiments.items():
                if not only or name in only or (seed_folder / f"{name}.json").exists():
                    results.setdefault(name, []).append(_run_or_load(lab, name, experiment))

    for name, by_seed in results.items():
        if merged := merge_tables(by_seed):  # an experiment that needs the user's data has none without it
            write_file(folder / f"{name}.png", charts(merged))
    tables: dict[str, SeedTable] = merge_tables([each for by_seed in results.values() for each in by_seed])
    text = "\n".join(f"## {title}\n\n{markdown(table)}\n" for title, table in tables.items())
    counts = sorted({len(by_seed) for by_seed in results.values()})
    spread = (
        "one seed" if counts == [1] else f"the mean and standard deviation of {' or '.join(map(str, counts))} seeds"
    )
    heading = f"# {study.question}\n\nAt {'full size' if effort >= 1 else 'a quick size'}, with {spread}.\n\n"
    write_file(folder / "results.md", (heading + text).encode())
    record = {"study": study.name, "data": data and data.name, "effort": effort, "tables": tables}
    write_file(folder / "results.json", json.dumps(record, indent=1).encode())
    return folder


def _run_or_load(lab: Lab, name: str, experiment: Experiment) -> dict[str, Table]:
    if not (path := lab.folder / f"{name}.json").exists():
        make_folder(lab.folder)
        lab.display.say(f"Running {name}, with seed {lab.seed}.")
        with seeded(lab.seed):
            lab.keep(path.name, json.dumps(experiment(lab)).encode())
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} cannot be read ({error}); delete it, and it will be made again.") from error


def _fingerprint(data: Path) -> str:
    """A digest of the paths, sizes and modification times of a file, or of a folder's files."""
    files = sorted(path for path in (data, *data.rglob("*")) if path.is_file())
    return _digest([(path, (stat := path.stat()).st_size, stat.st_mtime_ns) for path in files])


def _digest(value: object) -> str:
    return f"{zlib.crc32(json.dumps(value, sort_keys=True, default=str).encode()):08x}"
