"""A local web page for exploring a run interactively."""

from partwhole.explorer.server import serve

__all__ = ["serve"]
