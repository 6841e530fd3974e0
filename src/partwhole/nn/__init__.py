"""Capsule layers, for use in any network."""

from partwhole.nn.capsules import PrimaryCapsules, RoutedCapsules
from partwhole.nn.decoder import MaskedDecoder

__all__ = ["MaskedDecoder", "PrimaryCapsules", "RoutedCapsules"]
