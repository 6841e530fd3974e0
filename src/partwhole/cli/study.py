"""`study`."""

from pathlib import Path
from typing import Annotated

import typer

import partwhole
from partwhole.cli.machine import keep_freed_memory
from partwhole.console.arguments import DeviceOption
from partwhole.console.printing import tell


def study(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="With none, the studies are listed.")] = None,
    full: Annotated[
        bool, typer.Option("--full", help="The size that the manual reports, and not a quick one.")
    ] = False,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="How many times to repeat it.")] = 1,
    only: Annotated[list[str] | None, typer.Option(metavar="EXPERIMENT", help="Run just this; repeatable.")] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Your own data, for a study that the list says takes some.")
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="FOLDER", help="For every study's results and models, and to resume from.")
    ] = Path("studies"),
    device: DeviceOption = "auto",
) -> None:
    """Run a study's experiments, and write tables and pictures."""
    from partwhole.studies import STUDIES, run_study
    from partwhole.studies.runner import QUICK_EFFORT

    if name is None:
        for key, each in STUDIES.items():
            takes = f" --data takes {each.takes}." if each.takes else ""
            print(f"{key:12}{each.question}")
            print(f"{'':12}About {each.minutes[0]} min, or {each.minutes[1]} with --full.{takes}")
        return
    if name not in STUDIES:
        raise partwhole.InputError(f"There is no study {name!r}; choose one of {', '.join(STUDIES)}.")
    keep_freed_memory()
    effort = 1.0 if full else QUICK_EFFORT
    folder = run_study(
        STUDIES[name],
        out.expanduser(),
        effort=effort,
        seeds=seeds,
        only=only or (),
        data=data and data.expanduser(),
        device=device,
    )
    print((folder / "results.md").read_text("utf-8"))
    tell(folder, "Results")
