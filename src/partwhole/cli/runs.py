"""`train` and `evaluate`."""

import contextlib
import ctypes
import json
import platform
from pathlib import Path
from typing import Annotated

import typer

import partwhole
from partwhole.cli.printing import DeviceOption, JsonFlag, RunArgument, print_fields, print_json

_DATA_HELP = "figures, mnist, fashion-mnist, or a folder of idx files."


def train(
    data: Annotated[str, typer.Argument(metavar="DATA", help=_DATA_HELP)],
    model: Annotated[str, typer.Option(help="compact, or the paper's capsnet.")] = "compact",
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run folder. By default a new one in runs/.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the data. By default the model's recipe.")] = None,
    minutes: Annotated[float | None, typer.Option(help="Time for the whole command, in place of --epochs.")] = None,
    seed: Annotated[int, typer.Option(help="For the weights, the validation split and the order of images.")] = 0,
    batch_size: Annotated[int | None, typer.Option(help="By default the model's recipe.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="At its peak. By default the model's recipe.")] = None,
    augment: Annotated[bool, typer.Option(help="Change the pose of each training image a little.")] = True,
    validation: Annotated[float, typer.Option(help="The share of the training images to hold out.")] = 0.05,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Set a field of the model, such as iterations=1."),
    ] = None,
    device: DeviceOption = "auto",
    precision: Annotated[str, typer.Option(help="float32, or bfloat16 where the hardware has it.")] = "float32",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a run that is already in --out.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Show no progress.")] = False,
) -> None:
    """Train a model, and leave a run folder."""
    model_options = dict(_setting(text) for text in settings or [])
    _keep_freed_memory()
    run = partwhole.train(
        data,
        model=model,
        out=out,
        epochs=epochs,
        minutes=minutes,
        seed=seed,
        batch_size=batch_size,
        learning_rate=learning_rate,
        augment=augment,
        validation=validation,
        model_options=model_options,
        device=device,
        precision=precision,
        overwrite=overwrite,
        quiet=quiet,
    )
    print(run.folder)


def _keep_freed_memory() -> None:
    """By default glibc returns each step's tensors to the system, and faulting them back in slows training by half.

    The setting is process-wide, so the command makes it and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(most_mappings, 0)


def _setting(text: str) -> tuple[str, object]:
    key, equals, value = text.partition("=")
    if not equals:
        raise partwhole.InputError(f"--set {text} has no value; write it as KEY=VALUE.")
    parsed: object = value
    with contextlib.suppress(ValueError):  # what is not JSON is text
        parsed = json.loads(value)
    return key.strip().replace("-", "_"), parsed


def evaluate(
    run: RunArgument,
    data: Annotated[
        str | None, typer.Argument(metavar="[DATA]", help=f"{_DATA_HELP} By default the run's own.")
    ] = None,
    as_json: JsonFlag = False,
    device: DeviceOption = "auto",
) -> None:
    """Score a run on the test split."""
    scores = partwhole.evaluate(run, data, device=device)
    if as_json:
        print_json(scores)
        return
    print_fields(
        {
            "data": f"{scores['data']}, {scores['images']:,} {scores['split']} images",
            "accuracy": f"{scores['accuracy']:.2%}",
            "balanced accuracy": f"{scores['balanced_accuracy']:.2%}",
            "loss": f"{scores['loss']:.4f}",
        }
    )
