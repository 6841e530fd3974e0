import pytest
import torch
from helpers import shaken, small_model
from torch import nn

from partwhole import ops
from partwhole.models.pose.networks import RECEPTIVE_FIELD, STRIDE
from partwhole.nn import FrameVoting
from partwhole.nn.equivariant import GroupBatchNorm, GroupConv2d
from partwhole.ops.voting import frame_difference


def turned(features):
    """What a quarter turn of the input does to an equivariant feature map."""
    return features.rot90(1, (2, 3)).roll(features.shape[1] // 4, 1)


@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (3, 1), (4, 2)])
def test_group_convolutions_turn_with_their_input(kernel, stride):
    images, features = torch.rand(2, 3, 8, 12), torch.rand(2, 12, 8, 12)
    lifting, inner = (GroupConv2d(3, 5, kernel, stride, lifting=each) for each in (True, False))
    torch.testing.assert_close(lifting(images.rot90(1, (2, 3))), turned(lifting(images)))
    torch.testing.assert_close(inner(turned(features)), turned(inner(features)))


def test_group_batch_norm_is_batch_norm_over_all_four_blocks():
    ours, plain = GroupBatchNorm(3), nn.BatchNorm2d(3)
    nn.init.normal_(ours.weight), nn.init.normal_(ours.bias)
    plain.load_state_dict(ours.state_dict())
    features = torch.randn(2, 12, 5, 6) + torch.arange(12).view(12, 1, 1)
    for training in (True, False):
        expected = plain.train(training)(features.view(8, 3, 5, 6)).view_as(features)
        torch.testing.assert_close(ours.train(training)(features), expected)


@pytest.fixture
def voter():
    return shaken(small_model("pose", hypotheses=8), 0.2).detector.voter.double().eval()


def test_the_votes_turn_exactly_with_the_image(voter):
    images = torch.rand(2, 1, 20, 32, dtype=torch.float64)
    log_probs, frames, stds = (each.rot90(1, (1, 2)).roll(2, 3) for each in voter(images))
    x, y, angle, log_scale = frames.unbind(4)
    votes = voter(images.rot90(1, (2, 3)))
    assert frame_difference(votes.frames, torch.stack([y, 32 - x, angle + 90, log_scale], 4)).abs().max() < 1e-6
    torch.testing.assert_close((votes.log_probs, votes.stds), (log_probs, stds))


def test_a_part_sees_only_its_own_neighbourhood_and_its_vote_moves_with_it(voter):
    images = torch.rand(1, 1, 41, 43, dtype=torch.float64, requires_grad=True)
    frames = voter(images).frames
    assert frames.shape == (1, 11, 11, 8, 4)
    rows, columns = torch.autograd.grad(frames[0, 5, 4].sum(), images)[0][0, 0].nonzero().T
    for seen, place in ((rows, 5), (columns, 4)):
        assert (seen + 0.5 - (place + 0.5) * STRIDE).abs().max() < RECEPTIVE_FIELD / 2
    moved = voter(images.roll(STRIDE, 3)).frames
    torch.testing.assert_close(moved[0, 5, 5], frames[0, 5, 4] + torch.tensor([STRIDE, 0, 0, 0]))


def test_the_layer_learns_to_point_at_a_whole_from_any_stem():
    layer, features = FrameVoting(16, 2, 4, stride=4, object_size=16), 3 * torch.eye(16).view(1, 16, 4, 4)
    frame, optimizer = torch.tensor([7.0, 9.5, 130.0, 0.1]), torch.optim.Adam(layer.parameters(), 0.03)
    for _ in range(80):
        optimizer.zero_grad()
        ops.vote_loss(layer(features), torch.ones(1, 4, 4).long(), frame.expand(1, 4, 4, 4), object_size=16).backward()
        optimizer.step()
    wholes = ops.frame_routing(layer(features), 1, stride=4, object_size=16)
    assert ((wholes.frames - frame).abs() < torch.tensor([0.5, 0.5, 4, 0.03])).all()
    assert wholes.class_probs[0, 0, 1] > 0.99


def test_wrong_sizes_are_named():
    with pytest.raises(ValueError, match="multiples of orientations"):
        FrameVoting(8, 2, 6, stride=4, object_size=16, orientations=4)
    with pytest.raises(ValueError, match=r"\(batch, 8, rows, columns\)"):
        FrameVoting(8, 2, stride=4, object_size=16)(torch.zeros(1, 4, 3, 3))
