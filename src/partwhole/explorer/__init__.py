"""A local page on which a run's pictures are live."""

from partwhole.explorer.server import serve

__all__ = ["serve"]
