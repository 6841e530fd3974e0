"""Data sets, file formats and generated figures."""

from partwhole.data.dataset import DataSet, Split, hold_out
from partwhole.data.sources import open_data
from partwhole.data.synthetic.boards import write_boards
from partwhole.data.synthetic.figures import FIGURE_CLASSES, Figures, make_figures
from partwhole.data.synthetic.glyphs import make_glyph_scenes
from partwhole.data.synthetic.pieces import write_pieces
from partwhole.data.synthetic.primitives import PART_KINDS
from partwhole.data.synthetic.scenes import Scenes, make_figure_scenes
from partwhole.data.synthetic.solids import SOLID_CLASSES, Solids, make_solids
from partwhole.data.transforms.motions import Pairs, flat_motion, view_motion

__all__ = [
    "FIGURE_CLASSES",
    "PART_KINDS",
    "SOLID_CLASSES",
    "DataSet",
    "Figures",
    "Pairs",
    "Scenes",
    "Solids",
    "Split",
    "flat_motion",
    "hold_out",
    "make_figure_scenes",
    "make_figures",
    "make_glyph_scenes",
    "make_solids",
    "open_data",
    "view_motion",
    "write_boards",
    "write_pieces",
]
