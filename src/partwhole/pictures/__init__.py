"""Pictures, each as the bytes of a PNG file, or of a GIF if it moves."""

from partwhole.pictures.charts import by_step, charts
from partwhole.pictures.curves import curves
from partwhole.pictures.errors import confusion, mistakes
from partwhole.pictures.islands import island_sheet, island_tree, settling
from partwhole.pictures.motions import generative_fields, image_rows, pose_tracking
from partwhole.pictures.sheets import perturbations, plain, reconstructions
from partwhole.pictures.tree import any_tree, parse_tree

__all__ = [
    "any_tree",
    "by_step",
    "charts",
    "confusion",
    "curves",
    "generative_fields",
    "image_rows",
    "island_sheet",
    "island_tree",
    "mistakes",
    "parse_tree",
    "perturbations",
    "plain",
    "pose_tracking",
    "reconstructions",
    "settling",
]
