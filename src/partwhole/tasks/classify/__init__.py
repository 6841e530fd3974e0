"""Classification: a score for each class of an image."""
