"""The files that the user has dropped on the page. They are kept until the server stops, so a reload finds them."""

import functools
import hashlib
import tempfile
import threading
from pathlib import Path

from partwhole.data.readers.images import decode
from partwhole.errors import InputError
from partwhole.tasks.common.gallery import Sample

PREFIX = "file-"
MAX_FILES = 100  # the oldest is forgotten after that
_TRIAL_SIDE = 64


class Uploads:
    def __init__(self) -> None:
        self._folder, self._lock = tempfile.TemporaryDirectory(prefix="partwhole-"), threading.Lock()
        self._samples: dict[str, Sample] = {}

    def add(self, name: str, content: bytes) -> Sample:
        """Keep a file, unless it is no image. Its name is only shown, and never part of a path."""
        key = PREFIX + hashlib.sha256(name.encode(errors="replace") + content).hexdigest()[:12]
        path = Path(self._folder.name, key)
        with self._lock:
            if key not in self._samples:
                path.write_bytes(content)
                try:
                    decode(path, side=_TRIAL_SIDE)
                except InputError as error:
                    path.unlink()
                    reason = str(error).replace(str(path), "The file").partition(" (")[0].rstrip(".")
                    raise InputError(f"{reason}.") from None
                self._samples[key] = Sample(key, name, functools.partial(Path, path))
            if len(self._samples) > MAX_FILES:
                Path(self._folder.name, self._samples.pop(next(iter(self._samples))).key).unlink()
            return self._samples[key]

    def sample(self, key: str) -> Sample:
        if key not in self._samples:
            raise InputError("The server no longer has that file; drop it on the page again.")
        return self._samples[key]

    def listing(self) -> list[dict[str, str]]:
        """The latest first."""
        return [{"key": sample.key, "name": sample.name} for sample in list(self._samples.values())[::-1]]

    def named(self, message: str) -> str:
        """A message with each file's own name in place of the path at which it is kept."""
        for sample in list(self._samples.values()):
            message = message.replace(str(sample.source()), sample.name)
        return message
