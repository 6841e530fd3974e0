import copy

import pytest
import torch
from helpers import assert_close
from torch import nn

from partwhole._kernels import batch_norm
from partwhole.nn.fusion import FusedSequential


def layers(channels=16, window=(2, 2), **options):
    pool = nn.MaxPool2d(window, ceil_mode=True)
    return [pool, nn.BatchNorm2d(channels, **options), nn.ReLU(), nn.BatchNorm2d(channels, **options), nn.ReLU(), pool]


@pytest.mark.parametrize(
    ("options", "native_calls"),
    [
        ({}, 4),
        ({"momentum": 0.5, "eps": 0.1, "window": (1, 2)}, 4),
        ({"window": (3, 3)}, 4),
        ({"channels": 6}, 0),
        ({"momentum": None}, 0),
        ({"affine": False}, 0),
        ({"track_running_stats": False}, 0),
    ],
)
def test_it_trains_and_evaluates_as_a_plain_sequence_does(options, native_calls, monkeypatch):
    calls, apply = [], batch_norm.BatchNormRelu.apply
    monkeypatch.setattr(batch_norm.BatchNormRelu, "apply", lambda *inputs: calls.append(1) or apply(*inputs))
    fused = FusedSequential(*layers(**options))
    plain, results = nn.Sequential(*copy.deepcopy(fused)), []
    first, second = torch.randn(2, 3, options.get("channels", 16), 7, 9, requires_grad=True)
    for model in (fused, plain):
        grads = torch.autograd.grad(model(first).square().sum() + model(second).sum(), [first, *model.parameters()])
        results.append([*grads, *model.state_dict().values(), model.eval()(first)])
    assert_close(*results, floor=1)
    assert len(calls) == native_calls


def test_hooks_are_still_called_and_one_value_is_still_refused():
    model, seen = FusedSequential(*layers()), []
    with pytest.raises(ValueError, match="more than 1 value"):
        model(torch.randn(1, 16, 2, 2))
    model[1].register_forward_hook(lambda *_: seen.append("forward"))
    model[4].register_full_backward_hook(lambda *_: seen.append("backward"))
    model(torch.randn(2, 16, 6, 6)).sum().backward()
    assert seen == ["forward", "backward"]
