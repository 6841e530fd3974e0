"""A decoder that denoises, conditioned on class capsules."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from partwhole.nn.decoder import MaskedDecoder

# The timestep shift of Esser et al. 2024. Under little noise the image shows itself, and the capsule learns nothing.
_SHIFT = 5.0
_LEVEL_FEATURES = 8


class DiffusionDecoder(MaskedDecoder):
    """`MaskedDecoder`'s MLP as a denoiser, which also takes a noisy image and its noise level, and predicts the image.

    At level t the noisy image is (1 - t) × the image in [-1, 1] + t × Gaussian noise, as in rectified flow.
    """

    def __init__(
        self, n_capsules: int, dim: int, image_shape: Sequence[int], widths: Sequence[int], steps: int
    ) -> None:
        super().__init__(n_capsules, dim, image_shape, widths)
        size, hidden = math.prod(image_shape), widths[0] if widths else math.prod(image_shape)
        self.steps = steps
        self.image_input = nn.Linear(size, hidden, bias=False)
        self.level_input = nn.Linear(_LEVEL_FEATURES, hidden, bias=False)
        self.skip_gain = nn.Parameter(torch.ones(()))

    def forward(self, capsules: Tensor, targets: Tensor | None = None) -> Tensor:
        """Samples by DDIM at temperature 0, so that the image has no speckle and depends on the capsules alone."""
        condition = self.layers[0](self.masked(capsules, targets))
        noisy = images = condition.new_zeros(condition.shape[0], self.image_input.in_features)
        for level, lower in itertools.pairwise(1 - step / self.steps for step in range(self.steps + 1)):
            images = self._denoise(condition, noisy, condition.new_full((1, 1), level))
            noisy = lower / level * noisy + (1 - lower / level) * (2 * images - 1)
        return images.unflatten(1, self.image_shape)

    def add_noise_and_denoise(self, capsules: Tensor, targets: Tensor | None, images: Tensor) -> Tensor:
        """For training: adds noise of a random level to images (batch, *image_shape), and predicts them from that."""
        clean = 2 * images.flatten(1) - 1
        uniform = torch.rand_like(clean[:, :1])
        levels = _SHIFT * uniform / (1 + (_SHIFT - 1) * uniform)
        noisy = clean.lerp(torch.randn_like(clean), levels)
        return self._denoise(self.layers[0](self.masked(capsules, targets)), noisy, levels).view_as(images)

    def _denoise(self, condition: Tensor, noisy: Tensor, levels: Tensor) -> Tensor:
        frequencies = math.pi * torch.arange(1, _LEVEL_FEATURES + 1, device=levels.device).to(levels.dtype)
        # Scaled by its signal, so that pure noise does not disturb the prediction.
        signal = (1 - levels) * noisy
        hidden = condition + self.image_input(signal) + self.level_input((frequencies * levels).cos())
        for layer in list(self.layers)[1:-1]:
            hidden = layer(hidden)
        # The skip connection adds the log-odds that Bayes' rule gives for a pixel that is either black or white.
        return (hidden + self.skip_gain * 2 * signal / (levels.square() + 0.05)).sigmoid()
