import numpy as np
import pytest
import torch

from partwhole import ops
from partwhole.nn import MaskedDecoder, PrimaryCapsules, RoutedCapsules


def test_a_primary_capsule_is_channels_at_one_position():
    layer, features = PrimaryCapsules(3, types=2, dim=4, kernel_size=3, stride=2), torch.randn(2, 3, 7, 9)
    channels, capsules = layer.conv(features), layer(features)
    assert capsules.shape == (2, layer.count(7, 9), 4) == (2, 3 * 4 * 2, 4)
    for row, column, kind in torch.cartesian_prod(torch.arange(3), torch.arange(4), torch.arange(2)):
        expected = ops.squash(channels[:, 4 * kind : 4 * kind + 4, row, column])
        torch.testing.assert_close(capsules[:, (row * 4 + column) * 2 + kind], expected)


@pytest.mark.parametrize(("n_in", "n_out"), [(8, 2), (5000, 2), (1152, 10), (1152, 30)])
def test_new_parents_have_one_length_at_any_size(n_in, n_out):
    parents = RoutedCapsules(n_in, 8, n_out, 16, iterations=1)(ops.squash(torch.randn(4, n_in, 8)))
    assert 0.3 < parents.norm(dim=2).mean() < 0.6


def test_routing_does_not_saturate_many_new_parents():
    assert RoutedCapsules(50, 8, 200, 16)(ops.squash(torch.randn(4, 50, 8))).norm(dim=2).max() < 0.5


def test_the_layers_train_inside_a_users_network():
    primary = PrimaryCapsules(8, types=2, dim=4, kernel_size=3)
    network = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 3),
        torch.nn.ReLU(),
        primary,
        RoutedCapsules(primary.count(6, 6), 4, 6, 8),
        RoutedCapsules(6, 8, 4, 8),
    )
    images, labels = torch.randn(8, 3, 8, 8), torch.arange(8) % 4
    optimizer = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(40):
        optimizer.zero_grad()
        ops.margin_loss(network(images).norm(dim=2), labels).backward()
        optimizer.step()
    assert torch.equal(network(images).norm(dim=2).argmax(1), labels)


def test_the_decoder_sees_only_the_chosen_capsule():
    decoder, capsules = MaskedDecoder(3, 4, (2, 5, 6), widths=(32,)), torch.randn(2, 3, 4, requires_grad=True)
    drawn = decoder(capsules, torch.tensor([2, 0]))
    drawn.sum().backward()
    assert drawn.shape == (2, 2, 5, 6)
    assert (capsules.grad.abs().sum(2) > 0).tolist() == [[False, False, True], [True, False, False]]


def test_without_labels_the_decoder_takes_the_longest_capsule():
    decoder, capsules = MaskedDecoder(3, 4, (1, 5, 6)), torch.randn(2, 3, 4)
    capsules[0, 1] *= 50
    capsules[1, 2] *= 50
    assert torch.equal(decoder(capsules), decoder(capsules, torch.tensor([1, 2])))


def test_sizes_and_labels_may_come_from_numpy():
    two = np.int64(2)
    capsules = RoutedCapsules(8, two, two, two, two)(PrimaryCapsules(1, two, two, two, two)(torch.rand(3, 1, 4, 4)))
    labels = torch.from_numpy(np.array([0, 1, 1], np.uint16))
    assert ops.margin_loss(capsules.norm(dim=2), labels) == ops.margin_loss(capsules.norm(dim=2), labels.long())


def test_bad_sizes_are_named():
    with pytest.raises(ValueError, match=r"\(batch, 3, 4\).*\(2, 4, 3\)"):
        MaskedDecoder(3, 4, (1, 5, 5))(torch.zeros(2, 4, 3))
    with pytest.raises(ValueError, match="n_out"):
        RoutedCapsules(4, 8, 0, 16)
    with pytest.raises(ValueError, match=r"\(9, 9\).*\(8, 20\)"):
        PrimaryCapsules(1, 2, 4, 9).count(8, 20)
