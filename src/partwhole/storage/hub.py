"""Runs on the Hugging Face Hub."""

import functools
from pathlib import Path

from partwhole.errors import InputError, needs_extra

PREFIX = "hf://"


@functools.cache
def fetched(name: str, files: tuple[str, ...]) -> Path:
    """The folder in the Hub's cache that holds `files` of `hf://OWNER/NAME` or `hf://OWNER/NAME@REVISION`."""
    with needs_extra("hub", f"Loading {name}"):
        from huggingface_hub import snapshot_download
    repository, _, revision = name.removeprefix(PREFIX).partition("@")
    try:
        return Path(snapshot_download(repository, revision=revision or None, allow_patterns=list(files)))
    except Exception as error:  # the Hub's client raises many types
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"{name} cannot be fetched ({reason}); check that it reads {PREFIX}OWNER/NAME, and that you are online "
            "and may read it."
        ) from error
