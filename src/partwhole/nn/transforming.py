"""A layer of transforming capsules (Hinton, Krizhevsky and Wang 2011)."""

import torch
from torch import Tensor, nn


class TransformingCapsules(nn.Module):
    """Each capsule encodes the input as a presence and a pose, and decodes a pose into its share of the output.

    A pose has 3 rows, so that a 3×3 motion multiplies it. With one column it is a point (x, y, 1).
    """

    def __init__(self, size: int, capsules: int, recognition: int, generation: int, columns: int) -> None:
        super().__init__()
        self.columns, pose_values = columns, 2 if columns == 1 else 3 * columns
        self.recognition = nn.Linear(size, capsules * recognition)
        self.outputs = _PerCapsuleLinear(capsules, recognition, 1 + pose_values)
        self.generation = _PerCapsuleLinear(capsules, pose_values, generation)
        self.fields = nn.Linear(capsules * generation, size)

    def recognise(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """From (batch, size) to presences (batch, capsules) and poses (batch, capsules, 3, columns)."""
        outputs = self.outputs(nn.functional.silu(self.recognition(inputs)))
        poses = outputs[..., 1:] if self.columns > 1 else nn.functional.pad(outputs[..., 1:], (0, 1), value=1.0)
        return outputs[..., 0].sigmoid(), poses.unflatten(2, (3, self.columns))

    def generate(self, presences: Tensor, poses: Tensor) -> Tensor:
        """The sum of the capsules' contributions, (batch, size)."""
        pose_values = poses.flatten(2)[..., : self.generation.weight.shape[1]]
        return self.fields((presences[..., None] * nn.functional.silu(self.generation(pose_values))).flatten(1))


class _PerCapsuleLinear(nn.Module):
    """A separate linear layer for each capsule, applied as one batched product."""

    def __init__(self, capsules: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(capsules, inputs, outputs) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(capsules, 1, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        by_capsule = inputs.flatten(1).unflatten(1, self.weight.shape[:2]).transpose(0, 1)
        return torch.baddbmm(self.bias, by_capsule, self.weight).transpose(0, 1)
