"""`partwhole parse`."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from partwhole.console.arguments import DeviceOption, IncludeOption, JsonFlag, PathsArgument, RunArgument, StepsOption
from partwhole.console.printing import print_json, readable, shown, tell, warn


def parse(
    run: RunArgument,
    paths: PathsArgument,
    as_json: JsonFlag = False,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Also draw each tree, as NAME.parse.png.")] = None,
    include: IncludeOption = None,
    steps: StepsOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Show which parts make which wholes in each image."""
    from partwhole.data.readers.files import find_images
    from partwhole.storage.outputs import OutputFolder
    from partwhole.storage.run_folder import load
    from partwhole.tasks.common.inputs import read_each
    from partwhole.tasks.parse.pictures import PICTURE_NAMES, parse_pictures
    from partwhole.tasks.parse.prediction import parser_for

    model, files = load(run, device=device), find_images(paths, include or ())
    parse_image = parser_for(model, steps)
    folder = None if out is None else OutputFolder(out, files, PICTURE_NAMES)
    for path, image, *_ in readable(read_each(model, folder.inputs if folder else files)):
        assert path is not None and image is not None
        tree = parse_image(image)
        if tree.warning:
            warn(f"{path}: {tree.warning}")
        pictures = folder.write(Path(path), parse_pictures(model, image, tree, steps)) if folder else []
        if as_json:
            print_json({"path": path, **tree.to_dict(), **({"pictures": list(map(str, pictures))} if folder else {})})
        else:
            print(f"{shown(path)}\n{textwrap.indent(str(tree), '  ')}")
        for picture in pictures:
            tell(picture, "Picture")


COMMAND = parse
