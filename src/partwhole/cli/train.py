"""`train`."""

import contextlib
import dataclasses
import inspect
import json
import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import partwhole
from partwhole.cli.machine import keep_freed_memory
from partwhole.console.arguments import DATA_HELP, expand_path
from partwhole.options import Flag, Options, key_name, with_config_file


def train(
    data: Annotated[str, typer.Argument(metavar="DATA", callback=expand_path, help=DATA_HELP)],
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML or JSON file of these options. Flags override it.")
    ] = None,
    **flags: Any,
) -> None:
    """Train a model, and leave a run folder."""
    given = {name: value for name, value in flags.items() if value is not None}
    for name, flag in (("augmentation", "--augmentation"), ("model_options", "--set")):
        settings = [
            _setting(text, flag) for texts in given.get(name, []) for text in re.split(r"\s+(?=[\w-]+=)", texts.strip())
        ]
        given[name] = {key_name(key): value for key, value in settings}
    keep_freed_memory()
    run = partwhole.train(data, **(given if config is None else with_config_file(config.expanduser(), given)))
    if os.environ.get("RANK", "0") == "0":  # under torchrun
        print(run.folder)


def _parameter(name: str, flag: Flag) -> inspect.Parameter:
    """A flag that is not given is None, so that a config file or a resumed run can supply its value."""
    option = typer.Option(flag.name or f"--{name.replace('_', '-')}", metavar=flag.metavar, help=flag.help)
    annotation: Any = Annotated[flag.type | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


# Typer reads a command's flags from its signature, so `**flags` is replaced by a parameter for each option.
_own = list(inspect.signature(train).parameters.values())[:-1]
_flags = [_parameter(each.name, each.metadata["flag"]) for each in dataclasses.fields(Options)]
train.__signature__ = inspect.Signature([*_own, *_flags])  # type: ignore[attr-defined]


def _setting(text: str, flag: str) -> tuple[str, object]:
    key, equals, value = text.partition("=")
    if not equals:
        raise partwhole.InputError(f"{flag} {text} has no value; write it as KEY=VALUE.")
    with contextlib.suppress(ValueError):  # what is not JSON is text
        return key, json.loads(value)
    return key, value
