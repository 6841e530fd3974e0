"""Writing a run folder, with the parts that depend on the model's tasks."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from partwhole.errors import InputError
from partwhole.exporting.model_card import model_card
from partwhole.models import register_instance
from partwhole.models.base import Model
from partwhole.runtime.files import write_file
from partwhole.storage import replacement, run_folder
from partwhole.storage.run_config import RunConfig
from partwhole.storage.run_files import CARD, may_replace_card
from partwhole.tasks import tasks_of

CURVES, EXAMPLE = "curves.png", "example.png"  # the pictures that every trained run has


def save(model: Model, folder: str | Path, *, overwrite: bool = False) -> None:
    """Store a model as a run folder, which `load` and the commands open."""
    model = getattr(model, "_orig_mod", model)  # what torch.compile wrapped
    if not isinstance(model, Model):
        raise TypeError(f"Expected a model from create_model, but received a {type(model).__name__}.")
    config, folder = RunConfig.of(model), Path(folder).expanduser()
    config.check_classes(model.config.num_classes, "The model")
    if non_finite := [
        name for name, tensor in model.trainable_module.state_dict().items() if not tensor.isfinite().all()
    ]:
        raise InputError(f"{non_finite[0]} in the model is not finite, so nothing is saved; save earlier weights.")
    register_instance(model)
    with run_folder.locked(folder):
        run_folder.require_free(folder, overwrite)
        with replacement.staging(folder) as staged:
            run_folder.write_constants(staged, model, None)
            write_run(staged, config, model, [])
            run_folder.replace_run(staged, folder)


def write_run(folder: Path, config: RunConfig, model: Model, history: list[dict[str, Any]]) -> None:
    """Write the weights, metrics, config and model card."""
    pictures = (CURVES, EXAMPLE, *(name for task in tasks_of(model) for name in task.pictures))
    run_folder.write_model(folder, replace(config, pictures=pictures), model, history)
    if may_replace_card(folder / CARD):
        write_file(folder / CARD, model_card(config, model, history).encode(errors="replace"))
