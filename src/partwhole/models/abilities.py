"""What a model may be able to do. Callers test for these, and never for a model's name."""

from typing import NamedTuple, Protocol, runtime_checkable

from torch import Tensor

from partwhole.parsing import ParseTree


class Classification(NamedTuple):
    scores: Tensor  # (batch, classes), each from 0 to 1; they need not sum to one
    capsules: Tensor  # (batch, classes, dim)


@runtime_checkable
class Classifies(Protocol):
    def classify(self, images: Tensor) -> Tensor:
        """The scores (batch, classes), in evaluation mode and without gradients."""


@runtime_checkable
class Parses(Protocol):
    def parse(self, image: Tensor) -> ParseTree:
        """The parts and wholes of one image, (channels, height, width)."""


@runtime_checkable
class Reconstructs(Protocol):
    def reconstruct(self, images: Tensor) -> Tensor:
        """The images as the model draws them."""

    def decode(self, capsules: Tensor, targets: Tensor | None = None) -> Tensor:
        """Images drawn from the chosen capsules, by default the longest."""
