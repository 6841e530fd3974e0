"""Writing a generated data set into a user's folder, where it never replaces another file."""

import io
from pathlib import Path

from PIL import Image

from partwhole.errors import InputError
from partwhole.runtime.files import make_folder, write_file


def write_image(path: Path, image: Image.Image) -> None:
    image.save(buffer := io.BytesIO(), Image.registered_extensions()[path.suffix], quality=90)
    write_new(path, buffer.getvalue())


def write_new(path: Path, content: bytes) -> None:
    if path.is_file() and path.read_bytes() != content:
        raise InputError(f"{path} exists and would be replaced; choose a new folder.")
    make_folder(path.parent)
    write_file(path, content)
