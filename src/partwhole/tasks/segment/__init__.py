"""Segmenting photographs: a parse whose levels cover every pixel, trained and scored against masks or without."""
