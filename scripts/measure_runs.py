"""Train and score the runs behind the manual's tables: python scripts/measure_runs.py WORK [RUN...]

Figures and commands go to docs/results/runs.json, for scripts/update_results.py. Naming runs measures only their rows.

WORK needs the data that partwhole cannot fetch: the class folders neu-surface-defects and orl-faces, cifar10-jpeg with
train and test, pneumoniamnist-balanced.npz and glyph-scenes.npz. Finished runs and reports in WORK/runs are reused.
"""

import argparse
import json
import os
import random
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
STORED = ROOT / "docs/results/runs.json"

# The arguments of `partwhole train` for each run. A run that is not here is shipped weights.
TRAINING = {
    "capsnet": "mnist --config recipes/mnist-capsnet.toml",
    "matrix": "mnist --config recipes/mnist-matrix.toml",
    "stack": "mnist --epochs 1 --set capsule_layers=4",
    "fashion": "fashion-mnist",
    "neu": "neu",
    "neu-backbone": "neu-10 --backbone facebook/dinov2-small",
    "neu-unbalanced": "neu-unbalanced",
    "orl": "orl",
    "x-rays": "pneumoniamnist-balanced.npz",
    "pairs": "multi-mnist --config recipes/multimnist.toml",
    "pairs-cnn": "multi-mnist --config recipes/multimnist-cnn.toml",
    "cifar": "cifar10-jpeg --config recipes/cifar10.toml",
    "shift": "mnist --model transforming-autoencoder --set motion=shift --set upper_capsules=4",
    "paper-shifts": "mnist --config recipes/paper-shifts.toml",
    "affine": "mnist --model transforming-autoencoder",
    "paper-affine": "mnist --config recipes/paper-affine.toml",
    "stereo": "solids --model transforming-autoencoder",
    "paper-stereo": "solids --config recipes/paper-stereo.toml",
    "glyphs": "glyph-scenes.npz --model glom",
    "digit-pairs": "digit-pairs --model glom --epochs 1",
}


class Row(NamedTuple):
    run: str
    evaluate: str = ""  # the arguments of `partwhole evaluate`, after the run
    split: str = ""  # one of the report's further splits, in place of the test split


def accuracy(report: dict[str, Any]) -> dict[str, float | None]:
    return {"test accuracy, %": percent(report["accuracy"]), "test images": report["images"]}


def error(report: dict[str, Any]) -> dict[str, float | None]:
    top_k, exact = report["top_k_accuracy"], report["accuracy"]
    if top_k is None:
        return {"test error, %": percent(1 - exact)}
    return {"test error, %": percent(1 - top_k), "error at a threshold of 0.5, %": percent(1 - exact)}


def motion(report: dict[str, Any]) -> dict[str, float | None]:
    return {
        "error ratio": report["error_ratio"],
        "second level's": report["upper_error_ratio"],
        "slope": report["slope"],
        "R²": report["r_squared"],
    }


def islands(report: dict[str, Any]) -> dict[str, float | None]:
    return {
        **{f"ARI of {level}": value for level, value in report.get("ari", {}).items()},
        "cosine within a whole": report.get("cosine", {}).get("wholes"),
        "right edges, %": percent(report.get("edges")),
        "exact fills, %": percent(report.get("fill_exact")),
    }


def percent(share: float | None) -> float | None:
    return None if share is None else 100.0 * share


# Each table's columns, as a function of an evaluation's report, and its rows.
TABLES = {
    "Accuracy": (
        accuracy,
        {
            "MNIST, shipped weights": Row("mnist", "mnist"),
            "MNIST, `capsnet`": Row("capsnet"),
            "MNIST, `matrix`": Row("matrix"),
            "MNIST, four capsule layers": Row("stack"),
            "Figures, shipped weights": Row("figures", "figures"),
            "Fashion-MNIST": Row("fashion"),
            "NEU surface defects": Row("neu"),
            "NEU, 10 images a class": Row("neu-backbone"),
            "NEU, small defects, unbalanced": Row("neu-unbalanced"),
            "ORL faces": Row("orl"),
            "Chest X-rays": Row("x-rays"),
        },
    ),
    "Recipes": (
        error,
        {
            "MultiMNIST, capsules": Row("pairs"),
            "MultiMNIST, CNN": Row("pairs-cnn"),
            "MNIST, vector capsules": Row("capsnet"),
            "MNIST, matrix capsules": Row("matrix"),
            "CIFAR-10, re-encoded as JPEG": Row("cifar"),
        },
    ),
    "Transforming auto-encoders": (
        motion,
        {
            "Shifts, pixel loss": Row("shift"),
            "Shifts, pixel loss, the paper's size": Row("paper-shifts"),
            "Affine, pixel loss": Row("paper-affine"),
            "Affine, with the equivariance loss": Row("affine"),
            "3-D, pixel loss": Row("paper-stereo"),
            "3-D, with the equivariance loss": Row("stereo"),
        },
    ),
    "The glyph benchmark": (
        islands,
        {
            "`test`: 4 wholes": Row("glyphs"),
            "`apart`: 4, not touching": Row("glyphs", split="apart"),
            "`crowd`: 6": Row("glyphs", split="crowd"),
            "`fill`: 2, with a glyph hidden": Row("glyphs", split="fill"),
            "`test`, after 32 steps": Row("glyphs", "--steps 32"),
        },
    ),
    "Generated scenes": (
        islands,
        {
            "Glyphs, shipped weights": Row("glom-glyphs", "glyph-scenes"),
            "Glyphs, with one hidden": Row("glom-glyphs", "glyph-scenes", "fill"),
            "Figures, shipped weights": Row("glom-figures", "figure-scenes"),
            "Overlapping digits": Row("digit-pairs"),
        },
    ),
}


def split_folders(source: Path, out: Path, training_count: int | None = None) -> None:
    """Copy a random fifth of each class to out/test, and the rest, or `training_count` of it, to out/train."""
    if out.exists() or not source.exists():
        return
    shuffler = random.Random(0)
    for folder in sorted(filter(Path.is_dir, source.iterdir())):
        paths = sorted(folder.iterdir())
        shuffler.shuffle(paths)
        fifth = len(paths) // 5
        for split, chosen in (("test", paths[:fifth]), ("train", paths[fifth:][:training_count])):
            (out / split / folder.name).mkdir(parents=True)
            for path in chosen:
                shutil.copy(path, out / split / folder.name)


def prepare(work: Path) -> None:
    (work / "runs").mkdir(exist_ok=True)
    shutil.copytree(ROOT / "recipes", work / "recipes", dirs_exist_ok=True)
    split_folders(work / "orl-faces", work / "orl")
    split_folders(work / "neu-surface-defects", work / "neu")
    split_folders(work / "neu-surface-defects", work / "neu-10", 10)
    if (work / "neu").exists() and not (work / "neu-unbalanced").exists():
        script = ROOT / "scripts/make_inspection_set.py"
        subprocess.run([sys.executable, script, "neu", "neu-unbalanced"], cwd=work, check=True)


def partwhole(work: Path, arguments: str) -> tuple[bytes, int]:
    """Run a command on one thread of the CPU. Returns its output, and its user and system time in seconds."""
    print(f"partwhole {arguments}", flush=True)
    command = [sys.executable, "-m", "partwhole", *shlex.split(arguments), "--device", "cpu"]
    before = os.times()
    output = subprocess.check_output(command, cwd=work, env=os.environ | {"OMP_NUM_THREADS": "1"})
    after = os.times()
    return output, round(after.children_user + after.children_system - before.children_user - before.children_system)


def train(work: Path, run: str) -> int | None:
    """Train a run, unless it is finished. Returns its processor time, which a run trained elsewhere lacks."""
    config, timing = work / f"runs/{run}/config.json", work / f"runs/{run}.seconds"
    if not (config.exists() and json.loads(config.read_bytes())["training"]["finished"]):
        # An interrupted run starts again, so that its time is that of one whole command.
        timing.write_text(str(partwhole(work, f"train {TRAINING[run]} --out runs/{run} --overwrite --quiet")[1]))
    return int(timing.read_text()) if timing.exists() else None


def measure(work: Path, row: Row) -> tuple[dict[str, Any], int | None, dict[str, str]]:
    """A row's report, the processor time of its training, and its commands."""
    source, seconds, commands = row.run, None, {}
    if row.run in TRAINING:
        source, seconds, commands = f"runs/{row.run}", train(work, row.run), {"train": TRAINING[row.run]}
    commands["evaluate"] = f"{source} {row.evaluate}".strip()
    cached = work / "runs" / ("_".join([row.run, *row.evaluate.split()]) + ".json")
    if not cached.exists():
        cached.write_bytes(partwhole(work, f"evaluate {commands['evaluate']} --json --out pictures/{row.run}")[0])
    report = json.loads(cached.read_bytes())
    return report["others"][row.split] if row.split else report, seconds, commands


def store(title: str, name: str, figures: dict[str, float | None], commands: dict[str, str]) -> None:
    """Replace one row. As in a study's results, each cell is a list with a value for each seed."""
    record = json.loads(STORED.read_bytes()) if STORED.exists() else {"tables": {}, "commands": {}}
    cells = {column: [value] for column, value in figures.items() if value is not None}
    for key, entry in (("tables", cells), ("commands", commands)):
        rows = record[key].get(title, {}) | {name: entry}
        record[key][title] = {each: rows[each] for each in TABLES[title][1] if each in rows}
    STORED.write_text(json.dumps(record) + "\n")


def main() -> None:
    rows = [(title, name, row) for title, (_, named) in TABLES.items() for name, row in named.items()]
    runs = list(dict.fromkeys(row.run for *_, row in rows))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("runs", nargs="*", help=f"by default all of {', '.join(runs)}")
    options = parser.parse_args()
    if unknown := [run for run in options.runs if run not in runs]:
        parser.error(f"there is no run {unknown[0]!r}; choose among {', '.join(runs)}")
    if not options.work.is_dir():
        parser.error(f"{options.work} is not a folder")
    prepare(options.work)
    for run in options.runs or runs:
        for title, name, row in rows:
            if row.run == run:
                report, seconds, commands = measure(options.work, row)
                store(title, name, TABLES[title][0](report) | {"training, s": seconds}, commands)


if __name__ == "__main__":
    main()
