"""Routing between frames, on votes that are written by hand."""

import math

import pytest
import torch
from helpers import turn_between

from partwhole import ops
from partwhole.ops.voting import frame_difference

GRID = {"stride": 4, "object_size": 24}
STD = (1.0, 1.0, 5.0, 0.05)


def votes_for(*objects, hypotheses=2):
    """On a grid of 12×20. Each object is its class, its frames (one for each hypothesis) and its rows and columns."""
    probs, frames = torch.full((1, 12, 20, hypotheses, 3), 1e-9), torch.zeros(1, 12, 20, hypotheses, 4)
    for label, modes, rows, columns in objects:
        for hypothesis, frame in enumerate(modes):
            probs[0, rows, columns, hypothesis, label] = 0.9 / len(modes)
            frames[0, rows, columns, hypothesis] = torch.tensor(frame)
    noise = 0.3 * torch.randn_like(frames)
    return ops.Votes(probs.log(), frames + torch.tensor(STD) * noise, torch.tensor(STD).expand_as(frames))


def found(votes):
    """The label and frame of each whole that remains, from left to right."""
    wholes = ops.frame_routing(votes, **GRID)
    is_kept = (ops.explain_away(votes, wholes) & (wholes.evidence > 5))[0]
    pairs = zip(wholes.class_probs[0, is_kept].argmax(1).tolist(), wholes.frames[0, is_kept].tolist(), strict=True)
    return sorted(pairs, key=lambda pair: pair[1])


def assert_frame(frame, expected):
    assert math.dist(frame[:2], expected[:2]) < 0.3 and turn_between(frame[2], expected[2]) < 1.5
    assert frame[3] == pytest.approx(expected[3], abs=0.02) and abs(frame[2]) <= 180


LEFT, RIGHT, ROWS = slice(3, 7), slice(12, 16), slice(4, 8)


def test_each_cluster_becomes_one_whole_between_the_hough_bins():
    first, second = (19.0, 24.5, 43.0, 0.1), (57.0, 23.0, -104.0, -0.15)
    (a, b) = found(votes_for((2, [first], ROWS, LEFT), (0, [second], ROWS, RIGHT)))
    assert (a[0], b[0]) == (2, 0)
    assert_frame(a[1], first)
    assert_frame(b[1], second)


def test_outliers_neither_pull_the_frame_nor_belong_to_the_whole():
    frame = (20.0, 24.0, 10.0, 0.0)
    votes = votes_for((1, [frame], ROWS, LEFT), (1, [(27.0, 30.0, 70.0, 0.0)], 4, LEFT))
    wholes = ops.frame_routing(votes, 1, **GRID)
    assert_frame(wholes.frames[0, 0].tolist(), frame)
    members = wholes.parts[wholes.assignments > 0.5].tolist()
    assert members == [20 * row + column for row in (5, 6, 7) for column in (3, 4, 5, 6)]
    torch.testing.assert_close(wholes.stds[0, 0], torch.tensor(STD), rtol=0.05, atol=0)


def test_parts_that_disagree_or_see_only_background_make_no_whole():
    votes = votes_for((1, [(20.0, 24.0, 0.0, 0.0)], ROWS, LEFT))
    scattered = votes._replace(frames=votes.frames + torch.tensor([12, 12, 120, 0]) * torch.randn_like(votes.frames))
    agreeing, disagreeing, empty = (
        ops.frame_routing(each, **GRID).evidence.max() for each in (votes, scattered, votes_for())
    )
    assert agreeing > 5 * disagreeing and empty < 0.01


def test_angles_on_both_sides_of_180_agree():
    votes = votes_for(*((0, [(20.0, 24.0, angle, 0.0)], rows, LEFT) for angle, rows in ((177.0, [4]), (-177.0, [5]))))
    ((_, frame),) = found(votes)
    assert_frame(frame, (20, 24, 180, 0))
    differences = frame_difference(torch.tensor([400.0, 0, -170, 1]), torch.tensor([0.0, 300, 530, 0]))
    assert differences.tolist() == [400, -300, 20, 1]


@pytest.mark.parametrize("period", [180, 120, 90])
def test_a_symmetric_object_gives_one_of_its_angles_and_never_their_mean(period):
    modes = [(20.0, 24.0, 10.0 + angle, 0.0) for angle in range(0, 360, period)]
    ((_, frame),) = found(votes_for((0, modes, ROWS, LEFT), hypotheses=4))
    assert turn_between(frame[2], 10, period) < 1.5


def test_a_whole_explains_its_parts_away_unless_it_is_itself_explained():
    """The middle whole shares half of its parts with each neighbour, and they have no others."""
    a, b, c = ((x, 24.0, 0.0, 0.0) for x in (30.0, 40.0, 50.0))
    votes = votes_for((0, [a, b], slice(3, 8), slice(7, 9)), (0, [c, b], ROWS, slice(11, 13)))
    wholes = ops.frame_routing(votes, torch.tensor([[a, b, c]]), 0, **GRID)
    assert torch.equal(wholes.frames, torch.tensor([[a, b, c]]))
    for scores, kept in [
        (None, [False, True, False]),
        ([3, 2, 1], [True, False, True]),
        ([1, 1, 1], [True, False, True]),
        ([1, 0, -1], [True, False, False]),
    ]:
        assert ops.explain_away(votes, wholes, scores and torch.tensor([scores]).float())[0].tolist() == kept


def test_each_image_is_routed_alone_and_in_float32_under_autocast():
    each = [votes_for((k, [(20.0 + k, 24.0, 50.0 * k, 0.0)], ROWS, LEFT)) for k in range(3)]
    with torch.autocast("cpu", torch.bfloat16):
        together = ops.frame_routing(ops.Votes(*map(torch.cat, zip(*each, strict=True))), 1, **GRID)
    torch.testing.assert_close(together.frames, torch.cat([ops.frame_routing(one, 1, **GRID).frames for one in each]))


def test_the_loss_is_the_negative_log_likelihood_of_the_mixture():
    log_probs = torch.randn(2, 1, 2, 7).log_softmax(3)
    frames, stds = 5 * torch.randn(2, 1, 2, 2, 4), 3 + torch.rand(2, 1, 2, 2, 4)
    votes = ops.Votes(log_probs[..., :6].view(2, 1, 2, 2, 3), frames, stds)
    labels, truth = torch.tensor([[[2, -1]]] * 2), torch.randn(2, 1, 2, 4)
    densities = torch.distributions.Normal(frames, stds).log_prob(truth.unsqueeze(3)).sum(4) + math.log(24 * 24 * 360)
    expected = -((votes.log_probs[..., 2] + densities).logsumexp(3)[:, 0, 0] + log_probs[:, 0, 1, 6]) / 2
    for turns in (0, 720):
        loss = ops.vote_loss(votes, labels, truth + torch.tensor([0, 0, turns, 0]), object_size=24, reduction="none")
        torch.testing.assert_close(loss, expected, atol=1e-3, rtol=0)

    def loss_of(*tensors):
        return ops.vote_loss(ops.Votes(*tensors), labels, truth, object_size=24)

    assert torch.autograd.gradcheck(loss_of, [each.double().requires_grad_() for each in votes])


def test_wrong_arguments_are_named():
    votes = votes_for()
    wholes = ops.frame_routing(votes, **GRID)
    for call, message in [
        (lambda: ops.frame_routing(votes._replace(stds=votes.stds[..., :3]), **GRID), r"\(1, 12, 20, 2, 3\)"),
        (lambda: ops.frame_routing(votes, 0, **GRID), "from 1 to 2880 candidates"),
        (lambda: ops.frame_routing(votes, torch.zeros(2, 5, 4), **GRID), r"\(1, wholes, 4\)"),
        (lambda: ops.frame_routing(votes, 8, -1, **GRID), "iterations"),
        (lambda: ops.frame_routing(votes, stride=0, object_size=24), "stride"),
        (lambda: ops.explain_away(votes, wholes, torch.ones(8)), r"scores \(1, 8\)"),
        (lambda: ops.vote_loss(votes, torch.zeros(1, 12), votes.frames, object_size=24), r"labels \(1, 12, 20\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
