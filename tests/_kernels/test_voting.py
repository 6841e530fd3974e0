import pytest
import torch
from helpers import assert_close, threads
from hypothesis import given
from hypothesis import strategies as st

from partwhole import ops
from partwhole._kernels import voting as kernel
from partwhole._reference import voting as reference

pytestmark = pytest.mark.usefixtures("instruction_set")

GRID = {"stride": 4, "object_size": 20}


def scene(batch, rows, columns, hypotheses, classes, wholes):
    """Votes that cluster loosely about one frame, whose angle wraps around, and initial frames on and off the grid."""
    logits = 3 * torch.randn(batch, rows, columns, hypotheses * classes + 1)
    log_probs = logits.log_softmax(3)[..., 1:].unflatten(3, (hypotheses, classes))
    centre, spread = torch.tensor([2.0 * columns, 2.0 * rows, 175, 0]), torch.tensor([2, 2, 15, 0.1])
    frames = centre + spread * torch.randn(batch, rows, columns, hypotheses, 4)
    frames[..., 2] += 360 * torch.randint(-1, 2, frames.shape[:4])
    starts = centre + spread * torch.randn(batch, wholes, 4)
    starts[:, 2:, 0] -= 40
    return ops.Votes(log_probs, frames, spread * (0.3 + torch.rand_like(frames))), starts


sides = st.integers(1, 9)


@given(st.integers(1, 3), sides, sides, st.integers(1, 8), st.integers(1, 11), st.integers(1, 4), st.integers(0, 4))
def test_outputs_match_the_reference(batch, rows, columns, hypotheses, classes, wholes, iterations):
    votes, starts = scene(batch, rows, columns, hypotheses, classes, wholes)
    exact = reference.frame_routing(ops.Votes(*(each.double() for each in votes)), starts.double(), iterations, **GRID)
    before = starts.clone()
    assert_close(kernel.frame_routing(votes, starts, iterations, **GRID), exact, tolerance=1e-3, floor=1e-3)
    assert torch.equal(starts, before)


def test_threads_do_not_change_the_result():
    votes, starts = scene(3, 8, 8, 4, 5, 6)
    with threads(1):
        alone = kernel.frame_routing(votes, starts, 3, **GRID)
    with threads(3):
        assert all(map(torch.equal, kernel.frame_routing(votes, starts, 3, **GRID), alone))


def test_very_sharp_votes_match_the_reference():
    votes, starts = scene(1, 6, 6, 2, 3, 1)
    votes = votes._replace(frames=starts.expand_as(votes.frames).clone(), stds=torch.full_like(votes.stds, 1e-6))
    votes.frames[0, 0, 0, 0, 0] += 1
    exact = reference.frame_routing(ops.Votes(*(each.double() for each in votes)), starts.double(), 16, **GRID)
    assert_close([kernel.frame_routing(votes, starts, 16, **GRID).evidence], [exact.evidence], tolerance=1e-2)


@pytest.mark.parametrize("shape", [(0, 3, 2, 3), (3, 3, 0, 3), (3, 3, 2, 0)])
def test_the_op_refuses_an_image_without_votes(shape):
    votes = ops.Votes(torch.zeros(1, *shape), *torch.ones(2, 1, *shape[:3], 4))
    with pytest.raises(ValueError, match="a part, a hypothesis and a class"):
        ops.frame_routing(votes, torch.zeros(1, 2, 4), **GRID)


@pytest.mark.parametrize("field", ops.Votes._fields)
def test_a_vote_that_is_not_a_number_spoils_only_its_own_image(field):
    votes, starts = scene(2, 4, 4, 2, 3, 1)
    getattr(votes, field)[0, 2, 2, 0, 0] = torch.nan
    assert kernel.frame_routing(votes, starts, 2, **GRID).frames.isnan().any(2)[:, 0].tolist() == [True, False]


def test_the_op_leaves_gradients_to_the_reference(monkeypatch):
    votes, starts = scene(1, 6, 6, 2, 3, 2)
    monkeypatch.setattr(kernel, "frame_routing", lambda *arguments: "native")
    assert ops.frame_routing(votes, starts, **GRID) == "native"
    votes.frames.requires_grad_()
    ops.frame_routing(votes, starts, **GRID).frames.sum().backward()
    assert votes.frames.grad.abs().sum() > 0


def test_no_wholes_give_empty_results():
    votes, starts = scene(2, 3, 3, 2, 3, 0)
    found, exact = (each.frame_routing(votes, starts, 2, **GRID) for each in (kernel, reference))
    assert [each.shape for each in found] == [each.shape for each in exact]
