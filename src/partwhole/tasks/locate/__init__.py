"""Finding objects, with their frames and parts, in images of any size."""
