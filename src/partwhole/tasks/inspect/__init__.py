"""Inspection: whether a piece is like the good ones, and which part is not."""
