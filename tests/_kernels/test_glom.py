from unittest import mock

import pytest
import torch
from helpers import assert_close, shaken, threads
from hypothesis import given
from hypothesis import strategies as st

import partwhole
from partwhole._kernels.glom import Steps

pytestmark = pytest.mark.usefixtures("instruction_set")

OFF = [{}, {"top_down": 0}, {"bottom_up": 0}, {"persistence": 0}, {"lateral": 0}, {"location": False}]
sides = st.integers(1, 9)


def glom(**fields):
    return shaken(partwhole.create_model("glom", **{"dim": 32, "background": (0,), "steps": 3} | fields)).eval()


def sparse(*shape):
    return torch.rand(shape) * (torch.rand(shape) < 0.7)


@pytest.fixture
def calls(monkeypatch):
    made, call = [], Steps.__call__
    monkeypatch.setattr(Steps, "__call__", lambda *arguments: made.append(1) or call(*arguments))
    return made


@given(st.integers(1, 4), st.sampled_from([32, 96]), st.sampled_from(OFF), st.integers(1, 3), sides, sides)
def test_the_steps_match_the_reference(levels, dim, fields, batch, height, width):
    model, images = glom(levels=levels, dim=dim, **fields), sparse(batch, 1, height, width)
    with torch.no_grad(), mock.patch.object(Steps, "__call__", autospec=True, side_effect=Steps.__call__) as step:
        found = model.settle(images, history=True)
        assert step.call_count == 3
        resumed = model.settle(images, start=found.states)
        exact = model.double().settle(images.double(), history=True)
        exact_resumed = model.settle(images.double(), start=exact.states)
    assert_close([found.history, found.changes, resumed.states], [exact.history, exact.changes, exact_resumed.states])


def test_threads_do_not_change_the_result(calls):
    model, images = glom(), sparse(3, 1, 12, 12)
    columns, encoded = model._encode(images, None)
    model._encode = lambda *arguments: (columns, encoded)  # PyTorch's own products may depend on the threads
    with torch.no_grad():
        with threads(1):
            alone = model(images).states
        with threads(3):
            assert torch.equal(model(images).states, alone)
    assert len(calls) == 6


def test_gradients_hooks_other_layers_and_odd_widths_are_left_to_the_reference(calls):
    images, hooked, changed, seen = sparse(1, 1, 6, 6), glom(), glom(), []
    assert glom()(images).states.requires_grad
    hooked.network.upward[0].register_forward_hook(lambda *arguments: seen.append(1))
    changed.network.downward[0][1] = torch.nn.GELU()
    with torch.no_grad():
        for model in (hooked, changed, glom(dim=6), glom(width=21)):
            model(images)
        with partwhole.backend("reference"):
            glom()(images)
    assert seen and not calls


def test_changed_layers_give_the_same_states_with_and_without_gradients():
    images, (tied, unbiased, clamped, unchained) = sparse(1, 1, 6, 6), (glom() for _ in range(4))
    first, relu, middle, _, last = tied.network.upward[0]
    tied.network.upward[0] = torch.nn.Sequential(first, relu, middle, relu, middle, relu, last)
    unbiased.network.upward[0][0].bias = None
    clamped.network.predict = lambda mlp, local: torch.ones_like(local)
    for model in (tied, unbiased, clamped):
        expected = model(images).states
        with torch.no_grad():
            assert_close([model(images).states], [expected])
    unchained.network.upward[0][2] = torch.nn.Linear(256, 128)
    with torch.no_grad(), pytest.raises(RuntimeError, match="shapes"):
        unchained(images)
