"""GLOM on a frozen backbone's patch features, for photographs."""

from partwhole.models.photo_glom.model import PhotoGlom

__all__ = ["PhotoGlom"]
