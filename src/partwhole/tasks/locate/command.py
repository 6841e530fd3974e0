"""`partwhole locate`."""

import csv
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from partwhole.console.arguments import DeviceOption, IncludeOption, JsonFlag, PathsArgument, RunArgument
from partwhole.console.printing import csv_text, print_json, readable, shown, tell
from partwhole.errors import InputError

if TYPE_CHECKING:
    from partwhole.tasks.locate.prediction import Located

_PICTURE = "locate.png"
_FIELDS = ("x", "y", "angle", "scale")
_OWN = "By default the run's own."


def locate(
    run: RunArgument,
    paths: PathsArgument,
    as_json: JsonFlag = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with a row for each instance.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help=f"Also draw the instances on each image, as NAME.{_PICTURE}.")
    ] = None,
    votes: Annotated[bool, typer.Option("--votes", help="With --out, also draw each part's vote.")] = False,
    threshold: Annotated[float | None, typer.Option(help=f"The lowest score to report, from 0 to 1. {_OWN}")] = None,
    min_scale: Annotated[float | None, typer.Option(help=f"1 is the size in the training photos. {_OWN}")] = None,
    max_scale: Annotated[float | None, typer.Option(help=_OWN)] = None,
    include: IncludeOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Find each object in images of any size: its class, position, angle, scale and parts."""
    from partwhole.data.readers.files import find_images
    from partwhole.models.pose import Pose
    from partwhole.storage.outputs import OutputFolder
    from partwhole.storage.run_folder import for_inference
    from partwhole.tasks.locate.prediction import locate_each, search_scales

    if as_json and as_csv:
        raise InputError("Both --json and --csv are set; give only one of them.")
    if votes and out is None:
        raise InputError("--votes changes the pictures; give --out too.")
    model, files = for_inference(run, device), find_images(paths, include or ())
    folder = None if out is None else OutputFolder(out, files, [_PICTURE])
    results = locate_each(model, folder.inputs if folder else files, threshold, min_scale, max_scale)
    assert isinstance(model, Pose)
    writer, count, empty = csv.writer(sys.stdout, lineterminator="\n"), 0, 0
    if as_csv:
        writer.writerow(["path", "label", "score", *_FIELDS, *(f"{name}_uncertainty" for name in _FIELDS)])
    for result in readable(results):
        path, pictures = Path(str(result.path)), []
        count += 1
        empty += not result.instances and not result.warning  # a warning gives its own reason
        if folder:
            from partwhole.tasks.locate.pictures import picture_of

            pictures = folder.write(path, {_PICTURE: picture_of(model, path, result.instances, votes)})
        if as_json:
            print_json(result.to_dict() | ({"pictures": list(map(str, pictures))} if folder else {}))
        elif as_csv:
            writer.writerows(_rows(result))
        else:
            _print(result)
        for picture in pictures:
            tell(picture, "Picture")
    if empty:
        smallest, largest = model.pyramid(search_scales(model, min_scale, max_scale)).object_sides
        sought = f"from {smallest:.0f} to {largest:.0f} pixels long"
        sought += f" in {empty:,} of {count:,} images" if empty < count else ""
        tell(f"Nothing was found {sought}; for other sizes, give --min-scale and --max-scale.", "Note")


def _rows(result: "Located") -> list[list[str]]:
    return [
        [
            csv_text(str(result.path)),
            csv_text(each.label),
            f"{each.score:.4f}",
            *(f"{getattr(each, name):.3f}" for name in _FIELDS),
            *(f"{each.uncertainty[name]:.3f}" for name in _FIELDS),
        ]
        for each in result.instances
    ]


def _print(result: "Located") -> None:
    print(f"{shown(str(result.path))}: {len(result.instances):,} found")
    width = max((len(shown(each.label)) for each in result.instances), default=0)
    for each in result.instances:
        frame = f"x {each.x:7.1f}  y {each.y:7.1f}  angle {each.angle:6.1f}  scale {each.scale:.2f}"
        print(f"  {shown(each.label):{width}}  score {each.score:.3f}  {frame}")


COMMANDS = (locate,)
