"""Slot Attention (Locatello et al. 2020), as a baseline that is small enough to learn in minutes on a CPU."""

import time

import torch
from torch import Tensor, nn
from torch.nn import functional

_DIM, _ITERATIONS = 64, 3
_BATCH, _RATE = 16, 1.5e-3


class SlotAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            *(nn.Conv2d(1, 32, 5, padding=2), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=2, dilation=2), nn.ReLU()),
            nn.Conv2d(32, _DIM, 3, padding=3, dilation=3),
        )
        self.encoder_position, self.decoder_position = nn.Linear(16, _DIM), nn.Linear(16, _DIM)
        self.inputs = nn.Sequential(nn.LayerNorm(_DIM), nn.Linear(_DIM, _DIM), nn.ReLU(), nn.Linear(_DIM, 2 * _DIM))
        self.mean, self.log_std = nn.Parameter(torch.zeros(_DIM)), nn.Parameter(torch.zeros(_DIM))
        self.query, self.cell = nn.Sequential(nn.LayerNorm(_DIM), nn.Linear(_DIM, _DIM)), nn.GRUCell(_DIM, _DIM)
        self.refine = nn.Sequential(nn.LayerNorm(_DIM), nn.Linear(_DIM, 2 * _DIM), nn.ReLU(), nn.Linear(2 * _DIM, _DIM))
        self.decoder = nn.Sequential(
            *(nn.Linear(_DIM, _DIM), nn.ReLU(), nn.Linear(_DIM, _DIM), nn.ReLU(), nn.Linear(_DIM, 2))
        )

    def forward(self, images: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The reconstructions from `count` slots, and the slots' soft masks (batch, count, height, width)."""
        grid = torch.cartesian_prod(*(torch.linspace(0, torch.pi, side) for side in images.shape[2:])).to(images)
        angles = torch.cat([grid * 2**octave for octave in range(4)], 1)
        positions = torch.cat([angles.cos(), angles.sin()], 1)
        keys, values = self.inputs(self.encoder(images).flatten(2).mT + self.encoder_position(positions)).chunk(2, 2)
        slots = self.mean + self.log_std.exp() * torch.randn(len(images), count, _DIM).to(images)
        for _ in range(_ITERATIONS):
            attention = (self.query(slots) @ keys.mT / _DIM**0.5).softmax(1) + 1e-8
            updates = attention / attention.sum(2, keepdim=True) @ values
            slots = self.cell(updates.flatten(0, 1), slots.flatten(0, 1)).view_as(slots)
            slots = slots + self.refine(slots)
        decoded, logits = (
            self.decoder(slots[:, :, None] + self.decoder_position(positions)).unflatten(2, images.shape[2:]).unbind(4)
        )
        masks = logits.softmax(1)
        return (masks * decoded.sigmoid()).sum(1, keepdim=True), masks


def train_slot_attention(images: Tensor, count: int, seconds: float, device: torch.device) -> SlotAttention:
    """Train a model with `count` slots to reconstruct uint8 `images`, for the given time."""
    model, start = SlotAttention().to(device), time.monotonic()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    while (progress := (time.monotonic() - start) / seconds) < 1:
        batch = images[torch.randint(len(images), (_BATCH,))].to(device) / 255
        optimizer.zero_grad()
        functional.binary_cross_entropy(model(batch, count)[0].clamp(1e-6, 1 - 1e-6), batch).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = _RATE * min(0.01 + 20 * progress, 2 * (1 - progress), 1)
        optimizer.step()
    return model
