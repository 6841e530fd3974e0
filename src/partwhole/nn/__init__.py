"""Capsule layers, for use in any network."""

from partwhole.nn.capsules import ConvCapsules, PrimaryCapsules, RoutedCapsules
from partwhole.nn.decoder import MaskedDecoder
from partwhole.nn.matrix import MatrixCapsules, MatrixGrid, PrimaryMatrixCapsules
from partwhole.nn.routing import RoutingRule, register_routing

__all__ = [
    "ConvCapsules",
    "MaskedDecoder",
    "MatrixCapsules",
    "MatrixGrid",
    "PrimaryCapsules",
    "PrimaryMatrixCapsules",
    "RoutedCapsules",
    "RoutingRule",
    "register_routing",
]
