"""Inspection from good images alone."""

from partwhole.models.inspector.model import Inspector

__all__ = ["Inspector"]
