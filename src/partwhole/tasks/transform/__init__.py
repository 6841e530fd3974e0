"""Transformation: an image redrawn in a new pose."""
