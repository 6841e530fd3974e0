"""Where a backbone comes from: a folder, or a model on the Hugging Face Hub."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from partwhole.errors import InputError, needs_extra

_IMPORTING = threading.Lock()  # transformers imports lazily, and fails if two threads first use it at once


class Location(NamedTuple):
    name: str  # a folder's path, or a repository's name
    revision: str | None = None
    is_folder: bool = False

    @classmethod
    def of(cls, source: str | Path) -> "Location":
        """Parses a folder, `NAME` or `NAME@REVISION`. An existing folder wins, so its name may contain an @."""
        folder = Path(source).expanduser()
        if folder.is_dir():
            return cls(str(folder), is_folder=True)
        if folder.is_absolute() or str(source).startswith("."):
            raise FileNotFoundError("there is no such folder")
        name, at, revision = str(source).partition("@")
        if at and not revision:
            raise ValueError("no branch, tag or commit follows the @")
        return cls(name, revision or None)

    def commit(self) -> str | None:
        """The commit hash that the revision resolved to at the last download, or None for a folder."""
        config = None if self.is_folder else self._cached("config.json")
        return Path(config).parent.name if isinstance(config, str) else None  # snapshots/COMMIT/config.json

    def lacks(self, file: str) -> bool:
        """Whether the file is known not to exist. False for one that only failed to download."""
        if self.is_folder:
            return not Path(self.name, file).exists()
        cached = self._cached(file)
        return cached is not None and not isinstance(cached, str)  # the cache's marker for a 404

    def _cached(self, file: str) -> object:
        import huggingface_hub

        return huggingface_hub.try_to_load_from_cache(self.name, file, revision=self.revision)


def fetch_pinned(source: str, commit: str) -> Path:
    """The folder of that commit in the Hub's cache. The first call downloads it, with the Hub's progress bar."""
    with needs_extra("backbones", "A backbone"):
        import huggingface_hub
        import transformers  # noqa: F401 (without it the download would be of no use)
    name, files = source.partition("@")[0], ["config.json", "model.safetensors"]
    cached = [huggingface_hub.try_to_load_from_cache(name, file, revision=commit) for file in files]
    try:
        paths = [
            path if isinstance(path, str) else huggingface_hub.hf_hub_download(name, file, revision=commit)
            for file, path in zip(files, cached, strict=True)
        ]
    except Exception as error:  # the Hub's client raises many types
        raise InputError(
            f"These weights need the backbone {name}, which cannot be downloaded ({first_line(error)[:120]}); go "
            f"online once, or run `hf download {name} --revision {commit}` on another machine and copy its Hugging "
            "Face cache here."
        ) from error
    return Path(paths[0]).parent


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


@contextlib.contextmanager
def loading(source: str | Path) -> Iterator[Any]:
    """Yields the transformers module with its logging silenced, and turns its errors into an `InputError`."""
    with _IMPORTING, needs_extra("backbones", "A backbone"):
        import transformers
        from transformers import AutoModel  # noqa: F401
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # it would list the classifier's weights as unused
    logging.disable_progress_bar()
    try:
        yield transformers
    except InputError:
        raise
    except Exception as error:  # transformers and the Hub's client raise many types
        raise InputError(
            f"The backbone {source} cannot be loaded ({first_line(error)}); give a Hugging Face vision model's "
            "name, or a folder with its config.json and model.safetensors."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
