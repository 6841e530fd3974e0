"""The networks of the pose model: parts that vote bottom-up, and a verifier and a classifier that look again."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole.data.transforms.resampling import sample
from partwhole.geometry import similarity_matrix, transform_points
from partwhole.nn import freezing
from partwhole.nn.convolution import ChannelNorm, FastConv2d
from partwhole.nn.equivariant import ORIENTATIONS, GroupBatchNorm, GroupConv2d
from partwhole.nn.voting import FrameVoting
from partwhole.ops.voting import Votes

STRIDE = 4
RECEPTIVE_FIELD = 18  # under half of an object's usual side, so that no part can know the whole
CROP_SIDE = 32
_CROP_MARGIN = 1.05
# A frozen network takes one size of image, so small images are padded to a few sizes. Larger ones would gain little.
_FROZEN_SIDE_STEP, _MAX_FROZEN_SIDE = 32, 160


class Voter(nn.Module):
    """A stem that is equivariant to quarter turns, and a vote from each of its positions."""

    _frozen: dict[tuple[int, ...], freezing.FrozenNetwork | None] | None = None  # by image shape, as each is needed

    def __init__(self, channels: int, num_classes: int, object_size: int, width: int, hypotheses: int) -> None:
        super().__init__()
        shapes = ((width, 4, 2), (3 * width // 2, 3, 1), (3 * width, 2, 2), (4 * width, 3, 1), (6 * width, 1, 1))
        self.stem = _equivariant_stem(channels, shapes)
        self.voting = FrameVoting(
            ORIENTATIONS * shapes[-1][0],
            num_classes,
            hypotheses,
            stride=STRIDE,
            object_size=object_size,
            orientations=ORIENTATIONS,
        )

    def prepare_for_inference(self) -> None:
        self._frozen = None if freezing.has_hooks(self.stem) else {}

    def forward(self, images: Tensor) -> Votes:
        margin = (RECEPTIVE_FIELD - STRIDE) // 2
        right, bottom = (
            margin + (side + STRIDE - 1) // STRIDE * STRIDE - side for side in (images.shape[3], images.shape[2])
        )
        padded = functional.pad(images - 0.5, (margin, right, margin, bottom), "replicate")
        if (features := self._frozen_features(padded)) is None:
            features = self.stem(padded.contiguous(memory_format=torch.channels_last))
        return self.voting(features)

    def _frozen_features(self, images: Tensor) -> Tensor | None:
        if self._frozen is None or not freezing.takes(images) or max(images.shape[2:]) > _MAX_FROZEN_SIDE:
            return None
        rows, columns = ((side - RECEPTIVE_FIELD) // STRIDE + 1 for side in images.shape[2:])
        bottom, right = (-side % _FROZEN_SIDE_STEP for side in images.shape[2:])
        padded = functional.pad(images, (0, right, 0, bottom))
        if (shape := tuple(padded.shape[1:])) not in self._frozen:
            self._frozen[shape] = freezing.frozen_network([self.stem], shape)
        network = self._frozen[shape]
        return network(padded)[0][:, :rows, :columns].movedim(3, 1) if network else None


def cell_centres(cells: Tensor, votes: Votes, dtype: torch.dtype) -> Tensor:
    """The (x, y) in pixels of indices into the votes' flattened grid: (..., 2)."""
    columns = votes.frames.shape[2]
    rows = cells // columns  # without %, which cannot be exported for a size that is not fixed
    return (torch.stack([cells - rows * columns, rows], -1).to(dtype) + 0.5) * STRIDE


class Verification(NamedTuple):
    logits: Tensor  # (..., 2 * classes + 1): each class in the proposed frame, each at another angle, and background
    frames: Tensor  # (..., 4): the corrected x, y, angle and log scale
    errors: Tensor  # (..., 4): the expected absolute error of each


class CropNetwork(nn.Module):
    """A network whose `stem` turns one of the verifier's crops into a vector."""

    stem: nn.Sequential
    _frozen: freezing.FrozenNetwork | None = None

    def prepare_for_inference(self, channels: int) -> None:
        layers = [layer for layer in self.stem if not isinstance(layer, nn.Flatten)]
        shape = (channels, CROP_SIDE, CROP_SIDE)
        self._frozen = None if freezing.has_hooks(self.stem) else freezing.frozen_network(layers, shape, mean=(0.5,))

    def features(self, crops: Tensor) -> Tensor:
        if self._frozen and freezing.takes(crops):
            return self._frozen(crops)[0].flatten(1)
        return self.stem((crops - 0.5).contiguous(memory_format=torch.channels_last)).flatten(1)


class Verifier(CropNetwork):
    """Resamples the image in a proposed frame, classifies what it sees there, and corrects the frame."""

    def __init__(self, channels: int, num_classes: int, object_size: int, width: int) -> None:
        super().__init__()
        self.object_size, self.num_classes = object_size, num_classes
        layers: list[nn.Module] = []
        shapes = ((width, 4, 2), (2 * width, 3, 2), (2 * width, 3, 1), (4 * width, 3, 2), (4 * width, 3, 1))
        for outputs, kernel, stride in shapes:
            convolution = FastConv2d(channels, outputs, kernel, stride, 1, bias=False)
            layers += [convolution, ChannelNorm(outputs), nn.ReLU(inplace=True)]
            channels = outputs
        # A convolution over the whole map is a dense layer that Muon trains along with the other filters.
        dense = FastConv2d(channels, 4 * width, CROP_SIDE // 8, bias=False)
        self.stem = nn.Sequential(*layers, dense, ChannelNorm(4 * width), nn.ReLU(), nn.Flatten())
        # The classes have a layer of their own, so that fine-tuning can keep, add and drop them.
        self.classifier, self.head = nn.Linear(4 * width, 2 * num_classes), nn.Linear(4 * width, 1 + 7)
        for parameter in (*self.classifier.parameters(), *self.head.parameters()):
            nn.init.zeros_(parameter)

    def crops(self, images: Tensor, frames: Tensor) -> Tensor:
        """What lies in `frames` (batch, count, 4), turned upright: (batch * count, channels, side, side)."""
        x, y, angle, log_scale = frames.unbind(2)
        matrices = similarity_matrix(x, y, angle, log_scale.exp() * self.object_size * _CROP_MARGIN)[:, :, None, None]
        steps = (torch.arange(CROP_SIDE, device=frames.device) + 0.5) / CROP_SIDE - 0.5
        points = steps[:, None] * matrices[..., 0] + (steps[:, None, None] * matrices[..., 1] + matrices[..., 2])
        x, y = points.flatten(1, 2).unbind(3)
        crops = sample(images, torch.stack([2 * x / images.shape[3] - 1, 2 * y / images.shape[2] - 1], 3).to(images))
        return crops.unflatten(2, (-1, CROP_SIDE)).transpose(1, 2).flatten(0, 1)

    def forward(self, crops: Tensor, frames: Tensor) -> Verification:
        """Judges `frames` (..., 4) by their `crops`, which are in the same order."""
        features = self.features(crops)
        outputs = torch.cat([self.classifier(features).unflatten(1, (-1, 2)).mT.flatten(1), self.head(features)], 1)
        outputs = outputs.to(frames.dtype).unflatten(0, frames.shape[:-1])
        logits, changes, log_errors = outputs.split([2 * self.num_classes + 1, 4, 3], -1)
        x, y, angle, log_scale = frames.unbind(-1)
        right, down, turn, growth = changes.unbind(-1)
        # The network's outputs are about 1 for a proposal's usual errors, and are in the crop's own axes.
        step = log_scale.exp() * self.object_size / 20
        axes = similarity_matrix(x, y, angle, step)
        position = transform_points(torch.stack([right, down], -1), axes)
        corrected = torch.cat([position, torch.stack([angle + 10 * turn, log_scale + 0.08 * growth], -1)], -1)
        shift, turn, growth = (0.05 + functional.softplus(log_errors)).unbind(-1)
        return Verification(logits, corrected, torch.stack([step * shift, step * shift, 10 * turn, 0.08 * growth], -1))


class CropClassifier(CropNetwork):
    """Names the class in one of the verifier's crops, whatever its angle. It is invariant to quarter turns.

    The verifier is a biased judge of the class: it turns a frame until the crop looks most like the class that it
    expects, so that a 9 comes to look like a 6. This network has never seen one angle more than another.
    """

    def __init__(self, channels: int, num_classes: int, width: int) -> None:
        super().__init__()
        shapes = ((width, 4, 2), (2 * width, 3, 2), (3 * width, 3, 1), (4 * width, 3, 1), (8 * width, 3, 1))
        self.stem, self.output = _equivariant_stem(channels, shapes), nn.Linear(8 * width, num_classes)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, crops: Tensor) -> Tensor:
        """Logits (count, classes)."""
        return self.output(self.features(crops).unflatten(1, (ORIENTATIONS, -1))).logsumexp(1)


def _equivariant_stem(channels: int, shapes: Sequence[tuple[int, int, int]]) -> nn.Sequential:
    """`shapes` has each layer's channels for one orientation, kernel size and stride."""
    layers: list[nn.Module] = []
    for outputs, kernel, stride in shapes:
        convolution = GroupConv2d(channels, outputs, kernel, stride, lifting=not layers)
        layers += [convolution, GroupBatchNorm(outputs), nn.ReLU(inplace=True)]
        channels = outputs
    return nn.Sequential(*layers)
