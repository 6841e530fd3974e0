"""`partwhole parse`."""

import contextlib
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

from partwhole.console.arguments import DeviceOption, IncludeOption, JsonFlag, PathsArgument, RunArgument, StepsOption
from partwhole.console.printing import print_json, readable, shown, tell, warn
from partwhole.errors import InputError


def parse(
    run: RunArgument,
    paths: PathsArgument,
    as_json: JsonFlag = False,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Also draw each tree, as NAME.parse.png.")] = None,
    save_masks: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FORMAT", help="With --out, also save each level's masks, as png or coco. May be repeated."
        ),
    ] = None,
    granularity: Annotated[
        float, typer.Option(help="For photographs: above 1 gives more islands, and below 1 fewer.")
    ] = 1.0,
    video: Annotated[
        bool, typer.Option("--video", help="The photographs are frames: the state carries over, and islands keep ids.")
    ] = False,
    include: IncludeOption = None,
    steps: StepsOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Show which parts make which wholes in each image."""
    from partwhole.data.readers.files import find_images
    from partwhole.storage.mask_files import MaskWriter
    from partwhole.storage.outputs import OutputFolder
    from partwhole.storage.run_folder import for_inference
    from partwhole.tasks.common.inputs import read_each
    from partwhole.tasks.parse.pictures import PICTURE_NAMES, parse_pictures
    from partwhole.tasks.parse.prediction import frame_order, parser_for

    formats = _mask_formats(save_masks or [], out)
    model, files = for_inference(run, device), find_images(paths, include or ())
    parse_image = parser_for(model, steps, granularity, video)
    if video:
        files.sort(key=frame_order)
    folder = None if out is None else OutputFolder(out, files, PICTURE_NAMES)
    files = folder.inputs if folder else files
    with MaskWriter(folder.folder, files, formats) if folder and formats else contextlib.nullcontext() as masks:
        for path, image, *_ in readable(read_each(model, files)):
            assert path is not None and image is not None
            tree = parse_image(image)
            if tree.warning:
                warn(f"{path}: {tree.warning}")
            written = (
                {"pictures": folder.write(Path(path), parse_pictures(model, image, tree, steps))} if folder else {}
            )
            written |= {"masks": masks.add(Path(path), tree)} if masks else {}
            if as_json:
                print_json(
                    {"path": path, **tree.to_dict(), **{key: list(map(str, each)) for key, each in written.items()}}
                )
            else:
                print(f"{shown(path)}\n{textwrap.indent(str(tree), '  ')}")
            for key, title in (("pictures", "Picture"), ("masks", "Mask")):
                for file in written.get(key, ()):
                    tell(file, title)
    if masks and "coco" in formats:
        tell(masks.coco_path, "Masks")


def _mask_formats(given: list[str], out: Path | None) -> list[Any]:
    formats = [name.strip().lower() for names in given for name in names.split(",")]
    if unknown := [name for name in formats if name not in ("png", "coco")]:
        raise InputError(f"There is no mask format {unknown[0]!r}; choose png or coco.")
    if formats and out is None:
        raise InputError("--save-masks needs a folder to save them in; give --out too.")
    return formats


COMMANDS = (parse,)
