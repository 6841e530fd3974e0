"""Pictures, each as the bytes of a PNG file, or of a GIF if it moves."""

from partwhole.pictures.charts import by_step, charts
from partwhole.pictures.curves import curves
from partwhole.pictures.errors import confusion, mistakes
from partwhole.pictures.islands import island_sheet, settling
from partwhole.pictures.motions import generative_fields, pose_tracking
from partwhole.pictures.sheets import image_rows, perturbations, plain, reconstructions
from partwhole.pictures.tree import parse_tree

__all__ = [
    "by_step",
    "charts",
    "confusion",
    "curves",
    "generative_fields",
    "image_rows",
    "island_sheet",
    "mistakes",
    "parse_tree",
    "perturbations",
    "plain",
    "pose_tracking",
    "reconstructions",
    "settling",
]
