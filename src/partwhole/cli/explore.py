"""`explore`."""

import contextlib
from typing import Annotated

import typer

from partwhole.console.arguments import DeviceOption, expand_path, expand_paths
from partwhole.console.printing import tell


def explore(
    runs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RUN]...",
            callback=expand_paths,
            help="The run to open, and any to compare it with. Shipped weights follow.",
        ),
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(
            "--data",
            metavar="DATA",
            callback=expand_path,
            help="The images to offer for those runs, with labels or without. By default what evaluate would score.",
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65_535, help="On 127.0.0.1. By default any that is free.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    device: DeviceOption = "auto",
) -> None:
    """Explore a model's routing, poses, parses and inspections in a local web page."""
    from partwhole.explorer import serve

    def announce(address: str) -> None:
        print(address, flush=True)
        tell("press Ctrl-C to stop.", "Serving the explorer")

    with contextlib.suppress(KeyboardInterrupt):
        serve(runs or (), port, device, browser, announce, data)
