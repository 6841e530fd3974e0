"""The names of a run's files, and telling them from a user's files in the same folder."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

from partwhole.data.readers.files import is_drawn
from partwhole.data.readers.own_outputs import VERSION_1_PICTURES
from partwhole.models.base import FROZEN

CONFIG, WEIGHTS, METRICS = "config.json", "model.safetensors", "metrics.jsonl"
FINGERPRINTS, RESUME, CARD, BOARD = "fingerprints.safetensors", "resume.pt", "README.md", "tensorboard"
BOARD_SUFFIX = ".partwhole"  # of our TensorBoard event files
STATE = (RESUME, CONFIG, WEIGHTS, METRICS, FINGERPRINTS)
CARD_MARK = "<!-- partwhole rewrites this card for as long as this line is here. -->"
_BACKBONE_FILES = ("config.json", "preprocessor_config.json", "model*.safetensors", "model.safetensors.index.json")
# Any one of these near the start of its file is enough, so that a damaged run can still be overwritten.
_SIGNATURES = {CONFIG: b'"model_config"', RESUME: b'"model_config"', WEIGHTS: b'"crc32"'}
_SIGNATURE_BYTES = 2**20


def holds_run(folder: Path) -> bool:
    return any(signature in _head(folder / name) for name, signature in _SIGNATURES.items())


def own_files(folder: Path) -> set[str]:
    """The paths, relative to `folder`, of the files that a run there wrote. No other may be replaced or deleted."""
    if not holds_run(folder):
        return set()
    config = _raw_config(folder)
    paths = [folder / name for name in (*STATE, *own_pictures(folder))]
    if may_replace_card(folder / CARD):
        paths.append(folder / CARD)
    if any(re.search(rb'"model": "pretrained"|"backbone": "', _head(folder / name)) for name in (CONFIG, RESUME)):
        paths += [path for pattern in _BACKBONE_FILES for path in (folder / FROZEN).glob(pattern)]
    paths += (folder / BOARD).glob(f"events.out.tfevents.*{'' if _is_unmarked(config) else BOARD_SUFFIX}")
    inside = (path for path in paths if path.parent == folder or not path.parent.is_symlink())
    return {path.relative_to(folder).as_posix() for path in inside if path.is_file()}


def own_pictures(folder: Path) -> set[str]:
    config = _raw_config(folder)
    names = config["pictures"] if isinstance(config.get("pictures"), list) else VERSION_1_PICTURES
    present = {path.name for path in folder.glob("*") if path.name in names and path.is_file()}
    marked = {name for name in present if is_drawn(folder / name)}
    # The first release left no mark. Whenever it drew a run's pictures, one of these was among them.
    has_old_pictures = (present - marked) & {"curves.png", "mistakes.png", "islands.png", "poses.png"}
    return present if has_old_pictures and _is_unmarked(config) else marked


def may_replace_card(path: Path) -> bool:
    """A README without the mark is the user's."""
    return not path.exists() or (path.is_file() and CARD_MARK.encode() in path.read_bytes())


def _head(path: Path) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(_SIGNATURE_BYTES)
    return b""


def _is_unmarked(config: dict[str, Any]) -> bool:
    """Whether the run is of format version 1, whose pictures and event files carry no mark."""
    return "model_config" in config and config.get("pictures") is None


def _raw_config(folder: Path) -> dict[str, Any]:
    """Not validated, since a run of any format version can be overwritten."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if isinstance(config := json.loads((folder / CONFIG).read_bytes()), dict):
            return config
    return {}
