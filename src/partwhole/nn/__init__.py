"""Capsule layers, for use in any network."""

from partwhole.nn.capsules import ConvCapsules, PrimaryCapsules, RoutedCapsules
from partwhole.nn.decoder import MaskedDecoder
from partwhole.nn.matrix import MatrixCapsules, MatrixGrid, PrimaryMatrixCapsules
from partwhole.nn.routing import RoutingRule, register_routing
from partwhole.nn.voting import FrameVoting

__all__ = [
    "ConvCapsules",
    "FrameVoting",
    "MaskedDecoder",
    "MatrixCapsules",
    "MatrixGrid",
    "PrimaryCapsules",
    "PrimaryMatrixCapsules",
    "RoutedCapsules",
    "RoutingRule",
    "register_routing",
]
