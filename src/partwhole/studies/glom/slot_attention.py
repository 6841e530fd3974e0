"""Slot Attention (Locatello et al. 2020), as a baseline that is small enough to learn in minutes on a CPU."""

import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

_DIM, _FEATURE_DIM, _ITERATIONS = 64, 128, 3
_BATCH, _RATE = 16, 1.5e-3


class Slots(nn.Module):
    """Slots that compete for the inputs (batch, inputs, dim)."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.inputs = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, 2 * dim))
        self.mean, self.log_std = nn.Parameter(torch.zeros(dim)), nn.Parameter(torch.zeros(dim))
        self.query, self.cell = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, dim)), nn.GRUCell(dim, dim)
        self.refine = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.ReLU(), nn.Linear(2 * dim, dim))

    def forward(self, inputs: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The slots (batch, count, dim), and their last attention (batch, count, inputs)."""
        (keys, values), dim = self.inputs(inputs).chunk(2, 2), len(self.mean)
        slots = self.mean + self.log_std.exp() * torch.randn(len(inputs), count, dim).to(inputs)
        for _ in range(_ITERATIONS):
            attention = (self.query(slots) @ keys.mT / dim**0.5).softmax(1) + 1e-8
            updates = attention / attention.sum(2, keepdim=True) @ values
            slots = self.cell(updates.flatten(0, 1), slots.flatten(0, 1)).view_as(slots)
            slots = slots + self.refine(slots)
        return slots, attention


class SlotAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            *(nn.Conv2d(1, 32, 5, padding=2), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=2, dilation=2), nn.ReLU()),
            nn.Conv2d(32, _DIM, 3, padding=3, dilation=3),
        )
        self.encoder_position, self.decoder_position = nn.Linear(16, _DIM), nn.Linear(16, _DIM)
        self.slots = Slots(_DIM)
        self.decoder = nn.Sequential(
            *(nn.Linear(_DIM, _DIM), nn.ReLU(), nn.Linear(_DIM, _DIM), nn.ReLU(), nn.Linear(_DIM, 2))
        )

    def forward(self, images: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The reconstructions from `count` slots, and the slots' soft masks (batch, count, height, width)."""
        grid = torch.cartesian_prod(*(torch.linspace(0, torch.pi, side) for side in images.shape[2:])).to(images)
        positions = _fourier_features(grid)
        slots, _ = self.slots(self.encoder(images).flatten(2).mT + self.encoder_position(positions), count)
        decoded, logits = (
            self.decoder(slots[:, :, None] + self.decoder_position(positions)).unflatten(2, images.shape[2:]).unbind(4)
        )
        masks = logits.softmax(1)
        return (masks * decoded.sigmoid()).sum(1, keepdim=True), masks


class FeatureSlots(nn.Module):
    """Slot Attention that reconstructs a backbone's features with an MLP, as in DINOSAUR (Seitzer et al. 2023)."""

    def __init__(self, features: int) -> None:
        super().__init__()
        dim = _FEATURE_DIM
        self.encoder, self.slots = nn.Linear(features, dim), Slots(dim)
        self.encoder_position, self.decoder_position = nn.Linear(16, dim), nn.Linear(16, dim)
        self.decoder = nn.Sequential(nn.ReLU(), nn.Linear(dim, dim), nn.ReLU())
        self.first, self.alpha, self.last = nn.Linear(dim, dim), nn.Linear(dim, 1), nn.Linear(dim, features)

    def forward(self, features: Tensor, positions: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The reconstruction of `features` (batch, columns, features), the decoder's masks, and the attention."""
        positions = _fourier_features(torch.pi * positions)
        slots, attention = self.slots(self.encoder(features) + self.encoder_position(positions), count)
        hidden = self.decoder(self.first(slots).unsqueeze(2) + self.decoder_position(positions).unsqueeze(1))
        masks = self.alpha(hidden).softmax(1)
        # The last layer is linear, so it can follow the mixing, and run once instead of once for each slot.
        return self.last((masks * hidden).sum(1)), masks.squeeze(3), attention


def train_slot_attention(images: Tensor, count: int, seconds: float, device: torch.device) -> SlotAttention:
    """Train a model with `count` slots to reconstruct uint8 `images`, for the given time."""
    model = SlotAttention().to(device)

    def loss() -> Tensor:
        batch = images[torch.randint(len(images), (_BATCH,))].to(device) / 255
        return functional.binary_cross_entropy(model(batch, count)[0].clamp(1e-6, 1 - 1e-6), batch)

    fit(model, loss, seconds)
    return model


def fit(model: nn.Module, loss: Callable[[], Tensor], seconds: float) -> None:
    """`loss` is that of a new batch at each call."""
    optimizer, start = torch.optim.Adam(model.parameters(), fused=True), time.monotonic()
    while (progress := (time.monotonic() - start) / seconds) < 1:
        optimizer.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = _RATE * min(0.01 + 20 * progress, 2 * (1 - progress), 1)
        optimizer.step()


def _fourier_features(points: Tensor) -> Tensor:
    angles = torch.cat([points * 2**octave for octave in range(4)], -1)
    return torch.cat([angles.cos(), angles.sin()], -1)
