"""The errors that a user can put right."""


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
