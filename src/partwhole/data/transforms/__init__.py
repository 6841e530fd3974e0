"""Preprocessing and augmentation: from the user's image to the model's input."""
