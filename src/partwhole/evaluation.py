"""Scoring a run or a model."""

from pathlib import Path
from typing import Any

from partwhole.aliases import add_module_aliases
from partwhole.data.readers.files import Include
from partwhole.data.readers.split_names import exact_split
from partwhole.errors import InputError
from partwhole.models import require_steps
from partwhole.models.base import Model
from partwhole.runtime.display import Display
from partwhole.runtime.files import make_folder
from partwhole.storage import run_folder
from partwhole.storage.outputs import write_picture
from partwhole.storage.run_config import RunConfig
from partwhole.storage.run_folder import RunName
from partwhole.tasks import task_of
from partwhole.tasks.base import Evaluation
from partwhole.tasks.common.splits import EvaluationRequest


def evaluate(
    run: RunName | Model,
    data: object = None,
    *,
    split: str | None = None,
    include: Include = (),
    steps: int | None = None,
    masks: str | Path | None = None,
    good: str | None = None,
    threshold: float | None = None,
    out: str | Path | None = None,
    device: str = "auto",
    quiet: bool = False,
) -> dict[str, Any]:
    """Score a run on `data`, by default its own, and draw its errors into `out`, by default the run's folder.

    The default split is the first there is of test and validation. Other data with neither is scored whole.
    `steps` is for a model that settles, and `masks` for one that parses photographs.
    `good` names the class of good pieces, and an image whose defect score is over `threshold` counts as defective.
    `run` may be a model, which has no data or folder of its own.
    """
    split = split and (exact_split(split) or split.lower())
    if isinstance(run, Model):
        model, config, name = run, RunConfig.of(run), None
    else:
        model, config, name = run_folder.for_inference(run, device), run_folder.read_config(run), run
    require_steps(model, steps)
    task, pictures = task_of(model), list[Path]()
    if masks is not None and not task.takes_masks:
        raise InputError(f"The {model.name} model is not scored on files of masks; leave the masks out.")
    if (good is not None or threshold is not None) and not task.takes_threshold:
        raise InputError(f"The {model.name} model is not scored on defects; leave out --good and --threshold.")
    request = EvaluationRequest(config, name, data, split, include, steps, out, masks, good, threshold)
    with Display(quiet) as display, model.evaluating():
        evaluation = task.evaluate(model, request, display)
        own = None if name is None or run_folder.is_read_only(name) else run_folder.resolve_run(name)
        if folder := own if out is None else Path(out).expanduser():
            try:
                pictures = _write_pictures(evaluation, folder, own)
            except InputError as error:
                display.warn(f"The pictures are not drawn. {error}")
    return {"task": task.report_name or task.name, **evaluation.report, "pictures": list(map(str, pictures))}


def _write_pictures(evaluation: Evaluation, folder: Path, run: Path | None) -> list[Path]:
    make_folder(folder)
    pictures = evaluation.draw()
    if run and folder.samefile(run):
        return run_folder.write_pictures(folder, pictures)
    for name, content in pictures.items():
        write_picture(folder / name, content)
    return [folder / name for name in pictures]


add_module_aliases(__name__)
