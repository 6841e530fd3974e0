"""The work that is measured. Each function returns one step of it."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from partwhole import ops
from partwhole.benchmarks.measuring import Step
from partwhole.models import create_model
from partwhole.nn import MatrixCapsules
from partwhole.nn.routing import build_rule
from partwhole.ops.convolution import conv2d

ForwardBackward = Callable[[], Sequence[Tensor]]  # returns the output, then each input's gradient


class Target(NamedTuple):
    """Where a workload runs, and whether under `torch.compile`."""

    device: str = "cpu"
    is_compiled: bool = False


_CPU = Target()


def training(name: str, batch: int = 128, bfloat16: bool = False) -> Step:
    model = create_model(name)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    images, labels = torch.rand(batch, 1, 28, 28), torch.randint(10, (batch,))

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            terms = model.loss(images, labels)
        torch.stack(list(terms.values())).sum().backward()
        optimizer.step()

    return step


def inference(name: str, batch: int = 128) -> Step:
    model, images = create_model(name).eval(), torch.rand(batch, 1, 28, 28)
    return torch.inference_mode()(lambda: model(images))


def routing(
    batch: int = 128,
    children: int = 1152,
    dtype: torch.dtype = torch.float32,
    rule: str = "dynamic",
    target: Target = _CPU,
) -> ForwardBackward:
    poses, weight, grad = _normal((batch, children, 8), (children, 10, 16, 8), (batch, 10, 16))
    route, inputs = build_rule(rule), [ops.squash(poses), 0.05 * weight]
    return _forward_and_backward(lambda u, w: route(u, w, 3, return_couplings=False), inputs, grad, dtype, target)


def em_routing(dtype: torch.dtype = torch.float32) -> ForwardBackward:
    """The small matrix network's second convolutional layer, at batch 32."""
    poses, logits, noise, grad = _normal((32, 576, 4, 4), (32, 576), (144, 16, 4, 4), (32, 16, 16, 4, 4))
    inputs = [0.3 * poses, logits.sigmoid(), torch.eye(4) + 0.1 * noise, -torch.ones(16), -1500 * torch.ones(16)]
    windows = MatrixCapsules(16, 16, 3).windows(6, 6).flatten(0, 1)
    return _forward_and_backward(
        lambda *each: ops.em_routing(*each, windows=windows, min_variance=0.1).poses, inputs, grad, dtype
    )


def attention(dtype: torch.dtype = torch.float32, target: Target = _CPU) -> ForwardBackward:
    """Unmasked 32×32 columns of 64 numbers, at batch 16 and radius 3."""
    states, grad = _normal((16, 32, 32, 64), (16, 32, 32, 64))
    inputs = [torch.nn.functional.normalize(states, dim=3), torch.tensor(5.0)]
    return _forward_and_backward(lambda s, beta: ops.neighbourhood_attention(s, 3, beta), inputs, grad, dtype, target)


def convolution(batch: int = 128, dtype: torch.dtype = torch.float32) -> ForwardBackward:
    """The primary capsules' convolution."""
    features, weight, grad = _normal((batch, 256, 20, 20), (256, 256, 9, 9), (batch, 256, 6, 6))
    return _forward_and_backward(functools.partial(conv2d, stride=2), [features.relu(), weight], grad, dtype)


def _normal(*shapes: tuple[int, ...]) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def _forward_and_backward(
    op: Callable[..., Tensor], inputs: list[Tensor], grad: Tensor, dtype: torch.dtype, target: Target = _CPU
) -> ForwardBackward:
    inputs, grad = (
        [tensor.to(target.device, dtype).requires_grad_() for tensor in inputs],
        grad.to(target.device, dtype),
    )
    op = torch.compile(op, dynamic=False) if target.is_compiled else op

    def step() -> list[Tensor]:
        output = op(*inputs)
        return [output, *torch.autograd.grad(output, inputs, grad)]

    return step
