"""Canvases, charts and sheets of images. A picture is the bytes of a PNG file, or of a GIF if it moves."""
