"""Parsing: a tree of the regions of an image, from parts to wholes."""
