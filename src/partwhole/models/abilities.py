"""Protocols for the optional methods of models. Callers check for these, and never for a model's name."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

from torch import Tensor

from partwhole.aliases import add_module_aliases
from partwhole.data.dataset import Source, Split
from partwhole.data.transforms.motions import Pairs
from partwhole.parsing import ParseTree
from partwhole.runtime.display import Display

THRESHOLD = 0.5  # the score above which a class is present, where an image may have several


class Classification(NamedTuple):
    scores: Tensor  # (batch, classes), each from 0 to 1; they need not sum to one
    capsules: Tensor | None = None  # (batch, classes, dim); a baseline has none


class ActivationStats(NamedTuple):
    presences: list[Tensor]  # of each layer's capsules, (batch, count), from the lowest layer to the classes
    iterations: Tensor | None = None  # (batch,): routing iterations of the class layer, if the rule stops early


class Routing(NamedTuple):
    """The routing of one image's parts to the class capsules."""

    names: list[str]  # of the parts
    presences: Tensor  # (parts,)
    votes: Tensor  # (parts, classes, dim)
    couplings: Tensor  # (iterations, parts, classes)
    wholes: Tensor  # (iterations, classes, dim)
    scores: Tensor  # (iterations, classes)


class Recognition(NamedTuple):
    presences: Tensor  # (batch, capsules), from 0 to 1
    poses: Tensor  # (batch, capsules, 3, columns)


class Settling(NamedTuple):
    states: Tensor  # (batch, levels, rows, columns, dim): unit vectors, and zeros at inactive columns
    mask: Tensor  # (batch, rows, columns): true at the active columns
    changes: Tensor  # (steps, batch): how far each step moved an image's vectors, on average
    history: Tensor | None = None  # (steps, *states.shape)


def decisions(scores: Tensor, multi_label: bool) -> Tensor:
    """Predicted labels: class indices, or a bool mask (batch, classes) if `multi_label`."""
    return scores > THRESHOLD if multi_label else scores.argmax(1)


@runtime_checkable
class Classifies(Protocol):
    def classify(self, images: Tensor) -> Tensor:
        """The scores (batch, classes), in evaluation mode and without gradients."""


@runtime_checkable
class ReportsReconstructionError(Protocol):
    def classify_with_error(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """As `classify`, and also the mean squared error (batch,) of each image's reconstruction."""


@runtime_checkable
class ReportsActivations(Protocol):
    def activation_stats(self, images: Tensor) -> ActivationStats:
        """Each layer's capsule activations, in evaluation mode and without gradients."""


@runtime_checkable
class Routes(Protocol):
    def routing(self, image: Tensor) -> Routing:
        """Each iteration of the last layer's routing, for one image (channels, height, width)."""

    def saliency(self, image: Tensor, parts: Tensor) -> Tensor:
        """Saliency maps (parts, height, width) for the parts with these indices, each with a peak of 1."""


@runtime_checkable
class Parses(Protocol):
    def parse(self, image: Source) -> ParseTree:
        """The parts and wholes of one image: a tensor (channels, height, width), or what `Model.read` takes."""


@runtime_checkable
class ReadsScenes(Protocol):
    def read_scene(self, source: Source) -> tuple[Tensor, str | None]:
        """As `Model.preprocess`, but the image keeps its size. `parse` takes such an image."""


@runtime_checkable
class ParsesPhotographs(ReadsScenes, Protocol):
    def parse(self, image: Source, *, steps: int | None = None, granularity: float = 1.0) -> ParseTree:
        """The islands of a photograph of any size, in its own pixels."""

    def video_parser(self, *, steps: int | None = None, granularity: float = 1.0) -> Callable[[Source], ParseTree]:
        """A `parse` for the frames of one video, in order."""


@runtime_checkable
class EncodesSplits(Protocol):
    def encode_split(self, split: Split, advance: Callable[[int], object]) -> Split:
        """What `trainable_module` trains on, where that is more than `Model.encode` of each batch."""


@runtime_checkable
class FitsDirectly(Protocol):
    def fit(self, train: Split, display: Display) -> dict[str, float]:
        """Learn from the preprocessed split in place of gradient descent, and return metrics for the log."""


@runtime_checkable
class Settles(Parses, Protocol):
    def parse(self, image: Source, *, steps: int | None = None) -> ParseTree:
        """The islands of one image."""

    def settle(
        self, images: Tensor, *, steps: int | None = None, start: Tensor | None = None, history: bool = False
    ) -> Settling:
        """The state of every column after `steps` updates, which begin at the states `start` if given."""

    def read_out(self, images: Tensor, settling: Settling) -> list[ParseTree]:
        """Each image's islands."""

    def fill(self, images: Tensor, hidden: Tensor, *, steps: int | None = None) -> Tensor:
        """The images with their `hidden` pixels inpainted."""

    def probe_features(self, settling: Settling) -> Tensor:
        """Features (batch, count) for a linear probe."""


@runtime_checkable
class Transforms(Protocol):
    def recognise(self, images: Tensor) -> Recognition:
        """Each capsule's outputs."""

    def move(self, poses: Tensor, motions: Tensor) -> Tensor:
        """The poses after the motions."""

    def generate(self, presences: Tensor, poses: Tensor) -> Tensor:
        """The images decoded from these presences and poses."""

    def generative_fields(self) -> Tensor:
        """(capsules, units, channels, height, width)."""

    def upper_outputs(self, images: Tensor, pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        """A second level's prediction of the first's outputs, those outputs before the motion, and after it."""


@runtime_checkable
class Reconstructs(Protocol):
    def reconstruct(self, images: Tensor) -> Tensor:
        """The model's reconstructions of the images."""

    def decode(self, capsules: Tensor, targets: Tensor | None = None) -> Tensor:
        """Images decoded from the chosen capsules, by default the longest."""


add_module_aliases(__name__)
