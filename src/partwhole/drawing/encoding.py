"""Encoding pictures. Each is marked as partwhole's own, so that a search for image data can skip it."""

import io
from collections.abc import Mapping, Sequence

from PIL import Image, PngImagePlugin

SOFTWARE = "partwhole"


def encode_png(image: Image.Image, texts: Mapping[str, str] | None = None) -> bytes:
    """A PNG file with the text chunk `Software`, and then one for each of `texts`."""
    chunks, buffer = PngImagePlugin.PngInfo(), io.BytesIO()
    for keyword, text in {"Software": SOFTWARE, **(texts or {})}.items():
        chunks.add_text(keyword, text)
    image.save(buffer, "PNG", pnginfo=chunks, dpi=image.info.get("dpi"))
    return buffer.getvalue()


def encode_gif(frames: Sequence[Image.Image], milliseconds: list[int]) -> bytes:
    """A looping GIF file. The format has no `Software` field, so the mark is its comment."""
    buffer = io.BytesIO()
    frames[0].save(
        buffer, "GIF", save_all=True, append_images=frames[1:], duration=milliseconds, loop=0, comment=SOFTWARE
    )
    return buffer.getvalue()
