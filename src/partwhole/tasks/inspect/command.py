"""`partwhole inspect`, `partwhole name-parts` and `partwhole set-threshold`."""

import csv
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from partwhole.console.arguments import DeviceOption, IncludeOption, JsonFlag, PathsArgument, RunArgument
from partwhole.console.printing import csv_text, print_json, readable, shown, tell
from partwhole.errors import InputError

if TYPE_CHECKING:
    from partwhole.models.inspector.results import Inspection

_PICTURE = "inspect.png"
_DEFECT_STATUS = 1


def inspect(
    run: RunArgument,
    paths: PathsArgument,
    as_json: JsonFlag = False,
    as_csv: Annotated[
        bool, typer.Option("--csv", help="Print CSV: a row for each image, with its strongest finding.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help=f"Also draw each heat map and its findings, as NAME.{_PICTURE}."),
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The score above which a piece is defective. By default the run's own.")
    ] = None,
    false_alarm_rate: Annotated[
        float | None, typer.Option(help="Set the threshold to flag this share of good pieces, such as 0.01.")
    ] = None,
    fail_on_defect: Annotated[
        bool, typer.Option("--fail-on-defect", help=f"Exit with status {_DEFECT_STATUS} if any piece is defective.")
    ] = False,
    include: IncludeOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Say whether each piece is like the good ones and, if not, which part is wrong."""
    from partwhole.data.readers.files import find_images
    from partwhole.models.inspector.thresholds import format_threshold
    from partwhole.storage.outputs import OutputFolder
    from partwhole.storage.run_folder import for_inference
    from partwhole.tasks.inspect.prediction import as_inspector, inspect_each

    if as_json and as_csv:
        raise InputError("Both --json and --csv are set; give only one of them.")
    model, files = as_inspector(for_inference(run, device)), find_images(paths, include or ())
    threshold = model.threshold(threshold, false_alarm_rate)
    folder, pictures = None if out is None else OutputFolder(out, files, [_PICTURE]), list[Path]()

    def draw(image: Any, result: "Inspection", outputs: Any) -> None:
        from partwhole.tasks.inspect.pictures import inspection_picture

        assert folder and result.path
        pictures[:] = folder.write(Path(result.path), {_PICTURE: inspection_picture(model, image, result, outputs)})

    writer = csv.writer(sys.stdout, lineterminator="\n")
    if as_csv:
        writer.writerow(["path", "score", "defective", "findings", "kind", "part", "peak_x", "peak_y", "message"])
    results = inspect_each(model, folder.inputs, threshold, draw) if folder else inspect_each(model, files, threshold)

    def printed(result: "Inspection") -> "Inspection":
        """An unreadable file has a row too, or a line that reads only the output would let its piece pass."""
        if as_json:
            print_json(result.to_dict() | ({"pictures": list(map(str, pictures))} if folder else {}))
        elif as_csv:
            writer.writerow(_row(result))
        elif not result.error:
            _print(result)
        while pictures:
            tell(pictures.pop(), "Picture")
        return result

    verdicts = [result.defective for result in readable(map(printed, results))]
    if len(verdicts) > 1:
        share = f"{sum(verdicts):,} of {len(verdicts):,}"
        tell(f"{share} are defective, with a score above {format_threshold(threshold)}.", "Note")
    if fail_on_defect and any(verdicts):
        raise typer.Exit(_DEFECT_STATUS)


def name_parts(
    run: RunArgument,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NUMBER=NAME]...", help="Such as 3=label. The numbers are those in RUN/parts.png."),
    ] = None,
) -> None:
    """Name an inspector's parts, for its findings to use. With no names, list them."""
    from partwhole.tasks.inspect.stored import store_names

    pairs = [text.partition("=") for text in names or ()]
    if odd := [key + equals + name for key, equals, name in pairs if not (equals and key.strip().isdecimal())]:
        raise InputError(f"{odd[0]!r} is not a part's number and a name; write it as 3=label, or as '3=top label'.")
    for number, name in enumerate(store_names(run, {int(key): name for key, _, name in pairs}), 1):
        print(f"{number:2}  {shown(name)}")


def set_threshold(
    run: RunArgument,
    score: Annotated[float, typer.Argument(help="The score above which a piece is defective, such as 1.3.")],
) -> None:
    """Store a threshold in an inspector's run, for inspect, evaluate, explore and export to use."""
    from partwhole.models.inspector.thresholds import format_threshold
    from partwhole.tasks.inspect.stored import store_threshold

    before = store_threshold(run, score)
    print(f"The threshold was {format_threshold(before)}, and is now {format_threshold(score)}.")


def _row(result: "Inspection") -> list[object]:
    row: list[object] = [csv_text(str(result.path)), f"{result.score:.4f}", str(result.defective).lower()]
    if not result.findings:
        return [*row, 0, *[""] * 4, csv_text(result.error or "")]
    first = result.findings[0]
    return [*row, len(result.findings), first.kind, csv_text(first.part or ""), *first.peak, csv_text(first.message)]


def _print(result: "Inspection") -> None:
    print(f"{shown(str(result.path))}: {'defective' if result.defective else 'good'}, score {result.score:.3f}")
    for each in result.findings:
        print(f"  {each.kind:10}  x {each.peak[0]:4.0f}  y {each.peak[1]:4.0f}  {shown(each.message)}")


COMMANDS = (inspect, name_parts, set_threshold)
