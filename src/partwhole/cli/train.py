"""`train`."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import partwhole
from partwhole.cli.machine import keep_freed_memory
from partwhole.console.arguments import DATA_HELP, IncludeOption, expand_path


def _chosen(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, metavar=metavar, help=f"{text} By default chosen from the data.".strip())


def train(
    data: Annotated[str, typer.Argument(metavar="DATA", callback=expand_path, help=DATA_HELP)],
    model: Annotated[
        str | None,
        typer.Option(
            help="compact (the default), capsnet, matrix, transforming-autoencoder, glom, cnn, stn or glimpse."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run folder. By default a new one in runs/.")
    ] = None,
    epochs: Annotated[int | None, _chosen("Passes over the data.")] = None,
    minutes: Annotated[float | None, typer.Option(help="Time for the whole command, in place of --epochs.")] = None,
    until: Annotated[float | None, typer.Option(help="Stop early at this validation accuracy, from 0 to 1.")] = None,
    seed: Annotated[int | None, typer.Option(help="For the weights, the splits and the order. By default 0.")] = None,
    routing: Annotated[
        str | None, typer.Option(help="For vector capsules: dynamic (the default), uniform, attention or early-exit.")
    ] = None,
    backbone: Annotated[
        str | None,
        typer.Option(help="A frozen Hugging Face stem, as NAME, NAME@REVISION or a folder: facebook/dinov2-small."),
    ] = None,
    include: IncludeOption = None,
    validation: Annotated[float | None, _chosen("The share of the training images to hold out.")] = None,
    size: Annotated[str | None, _chosen("The model's input, such as 96 or 64x128.", metavar="HEIGHTxWIDTH")] = None,
    channels: Annotated[int | None, _chosen("1 for grey, 3 for colour.")] = None,
    resize: Annotated[
        str | None, typer.Option(help="How other proportions fit: pad (the default), crop or stretch.")
    ] = None,
    batch_size: Annotated[int | None, _chosen("")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="At its peak. By default the model's own.")] = None,
    weight_decay: Annotated[float | None, typer.Option(help="By default the model's own.")] = None,
    balance: Annotated[float | None, _chosen("0 draws every image equally often, and 1 every class.")] = None,
    augment: Annotated[
        bool | None, typer.Option("--augment/--no-augment", help="Change each training image a little, or not.")
    ] = None,
    augmentation: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Set one change, such as hflip=false.")
    ] = None,
    model_options: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Set a field of the model, such as iterations=1."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML or JSON file of these options. Flags override it.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="auto (the default), cpu, gpu, or a name such as cuda:1 or mps.")
    ] = None,
    precision: Annotated[str | None, typer.Option(help="float32, bfloat16, or on a GPU float16.")] = None,
    accumulate: Annotated[int | None, typer.Option(help="Take each batch in so many pieces, to save memory.")] = None,
    start_from: Annotated[
        str | None, typer.Option("--from", metavar="RUN", help="Fine-tune this run's model. The classes may differ.")
    ] = None,
    resume: Annotated[bool | None, typer.Option("--resume", help="Go on with the run in --out, if it began.")] = None,
    checkpoint_every: Annotated[float | None, typer.Option(metavar="SECONDS", help="By default 30.")] = None,
    tensorboard: Annotated[bool | None, typer.Option("--tensorboard", help="Also log to RUN/tensorboard.")] = None,
    overwrite: Annotated[bool | None, typer.Option("--overwrite", help="Replace a run already in --out.")] = None,
    quiet: Annotated[bool | None, typer.Option("--quiet", help="Show only warnings.")] = None,
) -> None:
    """Train a model, and leave a run folder."""
    given = {name: value for name, value in locals().items() if name not in ("data", "config") and value is not None}
    from partwhole.options import key_name, with_config_file

    for name, flag in (("augmentation", "--augmentation"), ("model_options", "--set")):
        settings = [
            _setting(text, flag) for texts in given.get(name, []) for text in re.split(r"\s+(?=[\w-]+=)", texts.strip())
        ]
        given[name] = {key_name(key): value for key, value in settings}
    keep_freed_memory()
    run = partwhole.train(data, **(given if config is None else with_config_file(config.expanduser(), given)))
    if os.environ.get("RANK", "0") == "0":  # under torchrun
        print(run.folder)


def _setting(text: str, flag: str) -> tuple[str, object]:
    key, equals, value = text.partition("=")
    if not equals:
        raise partwhole.InputError(f"{flag} {text} has no value; write it as KEY=VALUE.")
    with contextlib.suppress(ValueError):  # what is not JSON is text
        return key, json.loads(value)
    return key, value
