"""Couplings, assignments and attention weights on request, and the margins in the config."""

import pytest
import torch
from helpers import assert_close, small_model

import partwhole
from partwhole import ops
from partwhole.data import make_glyph_scenes
from partwhole.nn import ConvCapsules, MatrixCapsules, PrimaryCapsules, PrimaryMatrixCapsules, RoutedCapsules


def test_a_layer_returns_the_couplings_of_each_iteration_with_gradients():
    layer, children = RoutedCapsules(6, 4, 3, 5, weight_scale=1), torch.randn(2, 6, 4)
    parents, couplings = layer(children, return_couplings="all")
    votes, logits, expected = ops.votes(children, layer.weight), torch.zeros(2, 6, 3), []
    for _ in range(3):
        expected.append(logits.softmax(2))
        logits = logits + (votes * ops.squash((expected[-1][..., None] * votes).sum(1))[:, None]).sum(3)
    assert torch.equal(parents, layer(children))
    assert_close([couplings], [torch.stack(expected)])
    assert_close(*(torch.autograd.grad(each[1].square().sum(), layer.weight) for each in (couplings, expected)))
    with pytest.raises(ValueError, match="'every'"):
        layer(children, return_couplings="every")


@pytest.mark.parametrize("batch", [0, 2])
def test_a_convolutional_layer_returns_each_windows_couplings(batch):
    layer, children = ConvCapsules(2, 3, 4, 5, stride=2), torch.randn(batch, 7, 5, 2, 3)
    _, couplings = layer(children, return_couplings="all")
    assert couplings.shape == (3, batch, 3, 2, 18, 4)
    assert_close([couplings[:, :, 2, 1]], layer.routed(children[:, 4:7, 2:5], return_couplings="all")[1:])
    assert torch.equal(layer(children, return_couplings=True)[1], couplings[-1])


def test_vector_capsule_layers_stack_in_a_sequential():
    primary, images = PrimaryCapsules(1, 2, 4, 3, flatten=False), torch.rand(3, 1, 7, 8)
    network = torch.nn.Sequential(primary, ConvCapsules(2, 4, 3, 5), RoutedCapsules(3 * 4 * 3, 5, 6, 8))
    assert torch.equal(network(images), network[2](network[:2](images).flatten(1, 3)))
    grid, primary.flatten = primary(images), True
    assert_close([grid.flatten(1, 3)], [primary(images)])
    with pytest.raises(ValueError, match="flatten=False"):
        network(images)


def test_a_matrix_layer_returns_the_assignments_of_each_iteration():
    children, layer = PrimaryMatrixCapsules(3, 2)(torch.randn(2, 3, 4, 6)), MatrixCapsules(2, 5, 2, stride=2)
    parents, assignments = layer(children, return_assignments="all")
    assert assignments.shape == (3, 2, 2, 3, 8, 5) and torch.equal(parents.poses, layer(children).poses)
    torch.testing.assert_close(assignments[0], torch.full_like(assignments[0], 1 / 5))
    weights = assignments[-1, :, 1, 2] * children.activations[:, 2:, 4:].flatten(1)[..., None]
    votes = children.poses[:, 2:, 4:].flatten(1, 3)[:, :, None] @ layer.weight
    means = torch.einsum("bst,bstrc->btrc", weights / weights.sum(1, keepdim=True), votes)
    assert_close([parents.poses[:, 1, 2]], [means])


@pytest.mark.parametrize(("name", "layers"), [("compact", 3), ("capsnet", 1), ("pretrained", 1), ("matrix", 3)])
def test_a_model_returns_the_weights_of_every_routing_layer(name, layers, request):
    fields = {"capsule_layers": 2} if name == "compact" else {}
    if name == "pretrained":
        fields = {"backbone": request.getfixturevalue("backbone"), "backbone_side": 32}
    model, images = small_model(name, **fields).eval(), torch.rand(2, 1, 20, 20)
    keyword = "return_assignments" if name == "matrix" else "return_couplings"
    (output, last), (_, every) = (model(images, **{keyword: value}) for value in (True, "all"))
    assert all(map(torch.equal, output, model(images))) and len(last) == layers
    assert all(len(each) == 3 and torch.equal(each[-1], final) for each, final in zip(every, last, strict=True))
    shown = model.routing(images[1]).couplings
    assert_close([every[-1][: len(shown), 1].view_as(shown)], [shown])


def weighted_sum(weights, states):
    radius = weights.shape[-1] // 2
    padded = torch.nn.functional.pad(states, (0, 0, *[radius] * 4))
    windows = padded.unfold(1, 2 * radius + 1, 1).unfold(2, 2 * radius + 1, 1)
    return torch.einsum("byxij,byxdij->byxd", weights, windows)


@pytest.mark.parametrize(("radius", "gap", "side"), [(2, 0, 5), (4, 1, 9), (50, 0, 15), (50, 20, 15)])
def test_the_attention_weights_give_the_ops_output(radius, gap, side):
    states, options = torch.randn(2, 5, 7, 3), {"spacing": 2, "gap": gap, "mask": torch.rand(2, 5, 7) < 0.7}
    means, weights = ops.neighbourhood_attention(states, radius, 0.7, return_weights=True, **options)
    assert weights.shape == (2, 5, 7, side, side)
    assert torch.equal(means, ops.neighbourhood_attention(states, radius, 0.7, **options))
    assert_close([weighted_sum(weights, states)], [means])


def test_gloms_attention_weights_are_those_that_moved_its_states():
    model = small_model("glom", (1, 24, 24), background=[0], bottom_up=0, top_down=0)
    images = make_glyph_scenes(2).images / 255
    model.network.log_betas.data += torch.tensor([0.1, -0.2])
    settling, attention = model.settle(images, history=True, return_attention=True)
    for level, (weights, last) in enumerate(zip(attention, model(images, return_attention=True)[1], strict=True)):
        before, after = settling.history[-2:, :, level]
        assert len(weights) == 3 and not weights[0].any() and torch.equal(weights[-1], last)
        assert_close([torch.nn.functional.normalize(before + weighted_sum(last, before), dim=3)], [after])


@pytest.mark.parametrize("loss", [ops.margin_loss, ops.spread_loss])
def test_the_losses_take_a_reduction(loss):
    scores, labels = torch.rand(5, 3), torch.arange(5) % 3
    each = torch.stack([loss(scores[k, None], labels[k, None]) for k in range(5)])
    found = [loss(scores, labels, reduction=reduction) for reduction in ("none", "sum", "mean")]
    assert_close(found, [each, each.sum(), each.mean()])
    with pytest.raises(ValueError, match="'average'"):
        loss(scores, labels, reduction="average")


def test_the_configs_margins_reach_the_loss():
    images, labels = torch.rand(4, 1, 20, 20), torch.arange(4) % 3
    model = small_model("compact", upper_margin=0.7, lower_margin=0.01, absent_weight=2).eval()
    expected = ops.margin_loss(model(images).scores, labels, upper=0.7, lower=0.01, absent_weight=2)
    assert model.loss(images, labels)["margin"] == expected
    model = small_model("matrix", initial_margin=0.25, final_margin=0.75).eval()
    assert model.loss(images, labels, progress=0.25)["spread"] == ops.spread_loss(model(images).scores, labels, 0.5)
    with pytest.raises(partwhole.InputError, match=r"lower_margin is 0\.9"):
        small_model("compact", lower_margin=0.9)
