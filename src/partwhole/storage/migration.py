"""Upgrading the config of a run that an earlier release stored. It happens in memory: reading changes no file.

A checkpoint holds the same config as config.json, so both pass through `migrated`. To change the format, append a step
to `_STEPS`, and store runs of the new version with scripts/store_test_runs.py.
"""

from collections.abc import Callable
from typing import Any

from partwhole.aliases import with_current_names
from partwhole.data.transforms.augment import Augmentation
from partwhole.errors import InputError
from partwhole.models import MODELS
from partwhole.models.classifier import OodThresholds


def _to_version_2(config: dict[str, Any]) -> None:
    """Fields have standard names. Validation renames those of dataclasses, which leaves the free-form tables."""
    if thresholds := config.pop("familiar", None):
        config["task_state"] = {OodThresholds.KEY: with_current_names(OodThresholds, thresholds)}
    options = (config.get("training") or {}).get("options", {})
    if model := MODELS.get(config["model"]):  # an unknown model is reported when it is built
        config["model_config"] = with_current_names(model.config_class, config["model_config"])
        if "model_options" in options:
            options["model_options"] = with_current_names(model.config_class, options["model_options"])
    if "augmentation" in options:
        options["augmentation"] = with_current_names(Augmentation, options["augmentation"])


_STEPS: tuple[Callable[[dict[str, Any]], None], ...] = (_to_version_2,)  # each upgrades by one version, in place
FORMAT_VERSION = 1 + len(_STEPS)


def migrated(config: Any, path: object) -> dict[str, Any]:
    """The parsed JSON of a run's config, upgraded to `FORMAT_VERSION`. Errors name its `path`."""
    version = config.get("format_version") if isinstance(config, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f"{path} has no valid format version (found {version!r}); check that the folder is a run.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this partwhole reads versions up to {FORMAT_VERSION}; "
            "upgrade partwhole to open it."
        )
    try:
        for step in _STEPS[version - 1 :]:
            step(config)
    except (AttributeError, KeyError, TypeError, InputError) as error:
        raise InputError(
            f"{path} is not a valid config of version {version} ({error!r}); restore it from a copy."
        ) from error
    return config | {"format_version": FORMAT_VERSION}
