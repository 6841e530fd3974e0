"""`evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import partwhole
from partwhole.cli.paths import expand_path
from partwhole.cli.printing import (
    DATA_HELP,
    DeviceOption,
    IncludeOption,
    JsonFlag,
    RunArgument,
    StepsOption,
    print_fields,
    print_json,
    shown,
    tell,
)


def evaluate(
    run: RunArgument,
    data: Annotated[
        str | None,
        typer.Argument(metavar="[DATA]", callback=expand_path, help=f"{DATA_HELP} By default the run's own."),
    ] = None,
    as_json: JsonFlag = False,
    split: Annotated[
        str | None, typer.Option(help="train, validation or test. By default test, or else validation, or else all.")
    ] = None,
    include: IncludeOption = None,
    steps: StepsOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Where to draw the errors. By default the run folder.")
    ] = None,
    device: DeviceOption = "auto",
) -> None:
    """Score a run, and draw its confusion matrix and worst mistakes, or its islands."""
    report = partwhole.evaluate(run, data, split=split, include=include or (), steps=steps, out=out, device=device)
    if as_json:
        print_json(report)
    else:
        {"classes": _print_classes, "islands": _print_islands, "motions": _print_motions}[report["task"]](report)
    for picture in report["pictures"]:
        tell(picture, "Picture")


def _scored(report: dict[str, Any]) -> str:
    which = "images" if report["split"] == "all" else f"{shown(report['split'])} images"
    return f"{shown(report['data'])}, {report['images']:,} {which}"


def _print_islands(report: dict[str, Any]) -> None:
    probe = {f"probe's {key.replace('_', ' ')}": key for key in ("accuracy", "balanced_accuracy") if key in report}
    print_fields(
        {
            "data": _scored(report),
            **{title: f"{report[key]:.2%} of {report['probe_scored']:,}" for title, key in probe.items()},
        }
    )
    splits = {shown(name): row for name, row in {report["split"]: report, **report["others"]}.items()}
    width = max(len("split"), *map(len, splits))
    print(f"\n{'split':{width}}  {'level':8}  {'islands':>7}  {'ARI':>6}  {'cosine':>6}")
    for name, row in splits.items():
        for level, count in row["islands"].items():
            ari, cosine = (_number(row.get(key, {}).get(level), ".3f") for key in ("ari", "cosine"))
            print(f"{name:{width}}  {level:8}  {count:7.1f}  {ari:>6}  {cosine:>6}")
    for key, title in (("edges", "Right edges"), ("fill_exact", "Exact fills")):
        if shares := [f"{name} {row[key]:.1%}" for name, row in splits.items() if key in row]:
            print(f"{title}: {', '.join(shares)}")


def _print_motions(report: dict[str, Any]) -> None:
    ratios = {shown(name): row["error_ratio"] for name, row in report["per_class"].items()}
    if report["upper_error_ratio"] is not None:
        ratios["the second level"] = report["upper_error_ratio"]
    print_fields(
        {
            "data": _scored(report),
            "squared error": f"{report['error']:.5f}, against {report['copy_error']:.5f} for a copy of the input",
            "ratio": _number(report["error_ratio"], ".3f"),
            **{f"  of {name}": _number(ratio, ".3f") for name, ratio in ratios.items()},
            "pose slope": f"{report['slope']:.3f}, the median of {report['active_capsules']} active capsules",
            "R²": f"{report['r_squared']:.3f}",
        }
    )


def _print_classes(report: dict[str, Any]) -> None:
    print_fields(
        {
            "data": _scored(report),
            "accuracy": f"{report['accuracy']:.2%}",
            "balanced accuracy": f"{report['balanced_accuracy']:.2%}",
            "AUROC": _number(report["auroc"], ".4f"),
            "calibration error": f"{report['calibration_error']:.4f}",
            "loss": f"{report['loss']:.4f}",
            **({"alive by layer": ", ".join(f"{share:.0%}" for share in report["alive"])} if "alive" in report else {}),
            **({"routing iterations": f"{report['iterations']:.2f}"} if report.get("iterations") else {}),
        }
    )
    classes = {shown(name): row for name, row in report["per_class"].items()}
    width = max(len("class"), *map(len, classes))
    print(f"\n{'class':{width}}  {'images':>7}  {'precision':>9}  {'recall':>7}  {'AUROC':>6}")
    for name, row in classes.items():
        precision, recall = _number(row["precision"], ".1%"), _number(row["recall"], ".1%")
        print(f"{name:{width}}  {row['images']:7,}  {precision:>9}  {recall:>7}  {_number(row['auroc'], '.4f'):>6}")


def _number(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)
