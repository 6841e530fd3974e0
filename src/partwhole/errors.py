"""The errors that a user can put right."""

import contextlib
from collections.abc import Iterator


class InputError(ValueError):
    """A file, value or option cannot be used. The message names it and says what to do."""


class BackendError(RuntimeError):
    """A back end that was asked for by name cannot serve a call."""

    @classmethod
    def because(cls, backend: str, op: str, obstacle: str) -> "BackendError":
        return cls(
            f"The {backend} back end cannot serve {op}: {obstacle}. "
            'Leave the choice to partwhole, or use partwhole.backend("reference").'
        )


class DivergedError(RuntimeError):
    """The loss stopped being finite. The run folder holds the last good weights."""


@contextlib.contextmanager
def needs_extra(extra: str, doing: str) -> Iterator[None]:
    """Around the imports of an optional dependency."""
    try:
        yield
    except ImportError as error:
        from importlib import metadata  # slow to import, and `--help` does without it

        marker = f'; extra == "{extra}"'
        needed = [f'"{each.removesuffix(marker)}"' for each in metadata.requires("partwhole") or () if marker in each]
        raise InputError(
            f"{doing} needs the {extra} extra ({error}); pip install {' '.join(needed)} adds it."
        ) from error
