"""Writing a model out: as a run folder with its model card, or as ONNX."""
