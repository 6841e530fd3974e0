"""Models on disk: the run folder, the Hub and ONNX."""

from partwhole.storage.onnx_export import export
from partwhole.storage.run_folder import load, save

__all__ = ["export", "load", "save"]
