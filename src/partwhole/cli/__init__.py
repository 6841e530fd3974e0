"""The `partwhole` command. Each verb imports PyTorch only when it runs, so that `--help` answers at once."""

import gc
import importlib
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

import partwhole
from partwhole import tasks
from partwhole.cli import evaluate, explore, export, machine, study, train
from partwhole.console.printing import configure_streams, tell, warn

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: tuple[Callable[..., None], ...] = (
    train.train,
    evaluate.evaluate,
    *(
        each
        for name in tasks.WITH_COMMAND
        for each in importlib.import_module(f"{tasks.__name__}.{name}.command").COMMANDS
    ),
    explore.explore,
    export.export,
    study.study,
    machine.bench,
    machine.doctor,
)
for _command in _COMMANDS:
    app.command()(_command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"partwhole {partwhole.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Capsules and GLOM: which parts make which wholes, and in what pose."""


def main(arguments: list[str] | None = None) -> None:
    configure_streams()
    if arguments is None:  # the process is ours, and collecting garbage while PyTorch is imported only wastes time
        gc.set_threshold(50_000)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = warn
            warnings.simplefilter("default", UserWarning)  # part of the output, whatever PYTHONWARNINGS says
            app(arguments, prog_name="partwhole", windows_expand_args=False)  # see console/arguments.py
    except (partwhole.InputError, OSError) as error:
        tell(error)
        sys.exit(2)
    except partwhole.DivergedError as error:
        tell(error)
        sys.exit(1)
