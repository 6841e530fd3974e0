"""Data sets, file formats and generated figures."""

from partwhole.data.dataset import DataSet, Split, hold_out
from partwhole.data.named import KNOWN_NAMES, open_data

__all__ = ["KNOWN_NAMES", "DataSet", "Split", "hold_out", "open_data"]
