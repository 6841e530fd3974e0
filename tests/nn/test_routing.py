import functools
from importlib import metadata

import pytest
import torch
from helpers import assert_close, exact_with_grads, with_grads

import partwhole
from partwhole import ops
from partwhole.nn import ConvCapsules, RoutedCapsules, register_routing, routing

RULES = ["dynamic", "uniform", "attention", "early-exit"]


class Sharpened(torch.nn.Module):
    """A rule of a user's own, with a parameter."""

    def __init__(self):
        super().__init__()
        self.sharpness = torch.nn.Parameter(torch.tensor(2.0))

    def forward(self, children, weight, iterations, return_couplings):
        votes = ops.votes(children, weight)
        couplings = (self.sharpness * votes.norm(dim=3)).softmax(2)
        return ops.squash((couplings[..., None] * votes).sum(1)), couplings


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(routing, "_RULES", dict(routing._RULES))


@pytest.mark.parametrize("batch", [0, 1, 37])
def test_the_attention_kernel_gives_the_references_outputs_and_gradients(instruction_set, batch):
    def op(children, weight):
        return ops.attention_routing(children, weight, return_couplings=True)

    inputs = ops.squash(torch.randn(batch, 70, 5)), 0.2 * torch.randn(70, 3, 7, 5)
    with partwhole.backend("native"):
        assert_close(with_grads(op, *inputs), exact_with_grads(op, *inputs))


def test_attention_is_each_votes_agreement_with_all_the_votes_for_its_parent():
    children, weight = torch.randn(2, 6, 3), torch.randn(6, 4, 9, 3) / 3
    votes = torch.einsum("ijod,bid->bijo", weight, children)
    couplings = (torch.einsum("bijo,bkjo->bij", votes, votes) / 3).softmax(2)
    found = ops.attention_routing(children, weight, return_couplings=True)
    assert_close([ops.votes(children, weight), found[1]], [votes, couplings])
    assert_close(
        [found[0], ops.attention_routing(children, weight)], [ops.squash((couplings[..., None] * votes).sum(1))] * 2
    )


def test_each_sample_stops_when_its_own_couplings_settle():
    children, weight = torch.randn(12, 20, 4) * torch.logspace(-1.5, 0.3, 12).view(-1, 1, 1), torch.randn(20, 3, 6, 4)
    parents, couplings, used = ops.early_exit_routing(
        children.requires_grad_(), weight, 6, tolerance=0.05, return_couplings=True, return_iterations=True
    )
    by_count = [ops.dynamic_routing(children, weight, count, return_couplings=True) for count in range(1, 7)]
    moves = torch.stack([pair[1] for pair in by_count]).diff(dim=0).abs().sum(3).mean(2) / 2
    expected = [next((k + 2 for k in range(4) if moves[k, sample] <= 0.05), 6) for sample in range(12)]
    assert used.tolist() == expected and len(set(expected)) > 2
    exact = [torch.stack([by_count[count - 1][part][k] for k, count in enumerate(expected)]) for part in (0, 1)]
    assert_close([parents, couplings], exact)
    assert_close(*(torch.autograd.grad(each.sum(), children) for each in (parents, exact[0])))


@pytest.mark.parametrize("rule", [*RULES, Sharpened()])
@pytest.mark.parametrize("options", [{}, {"none_of_the_above": True}, {"positions": 3, "average": False}])
def test_every_rule_fits_every_form_of_the_layer(rule, options):
    layer = RoutedCapsules(4, 5, 3, 6, routing=rule, **options)
    for children in (torch.randn(7, 4 * layer.positions, 5), torch.zeros(1, 4 * layer.positions, 5)):
        parents, couplings = layer(children, return_couplings=True)
        assert parents.shape == (len(children), 3, 6) and torch.equal(parents, layer(children))
        assert (couplings.sum(2) < 0.99).any() == bool(layer.none_of_the_above)
        assert all(grad.isfinite().all() for grad in torch.autograd.grad(parents.sum(), list(layer.parameters())))


def test_clutter_goes_to_none_of_the_above():
    layer = RoutedCapsules(10, 2, 1, 2, none_of_the_above=True)
    layer.weight.data[:] = 2 * torch.eye(2)
    couplings = layer(torch.tensor([[[1.0, 0]] * 9 + [[-1.0, 0]]]), return_couplings=True)[1]
    assert couplings[0, :9].min() > 0.9 and couplings[0, 9] < 0.1


def test_a_registered_or_installed_rule_trains_in_a_model_and_is_stored_by_name(tmp_path, monkeypatch):
    register_routing("sharpened", Sharpened)
    model = partwhole.create_model(routing="sharpened").eval()
    model.routed.rule.sharpness.data += 1
    partwhole.save(model, tmp_path)
    del routing._RULES["sharpened"]
    with pytest.raises(partwhole.InputError, match=r"no routing rule 'sharpened'.*attention"):
        partwhole.load(tmp_path)
    point = type("Point", (), {"name": "sharpened", "load": lambda self: Sharpened})()
    monkeypatch.setattr(metadata, "entry_points", lambda group: [point])
    assert partwhole.load(tmp_path).routed.rule.sharpness == 3
    with pytest.raises(ValueError, match="built in"):
        register_routing("dynamic", Sharpened)


class Biased(torch.nn.Module):
    def __init__(self, n_in, n_out, start):
        super().__init__()
        self.prior = torch.nn.Parameter(torch.full((n_in, n_out), start))

    def forward(self, children, weight, iterations, *, return_couplings):
        couplings = self.prior.softmax(1).expand(len(children), -1, -1)
        return ops.squash((couplings[..., None] * ops.votes(children, weight)).sum(1)), couplings


def test_a_rules_class_is_given_the_sizes_that_it_names(tmp_path):
    register_routing("biased", biased := functools.partial(Biased, start=0.5))
    layer = RoutedCapsules(4, 5, 3, 6, routing=biased, positions=2, none_of_the_above=True)
    assert layer.rule.prior.shape == (8, 4) and layer(torch.ones(2, 8, 5)).shape == (2, 3, 6)
    model, images = partwhole.create_model(routing="biased", capsule_layers=1).eval(), torch.rand(2, 1, 28, 28)
    partwhole.save(model, tmp_path)
    assert torch.equal(partwhole.load(tmp_path).classify(images), model.classify(images))
    assert '"routing": "biased"' in (tmp_path / "README.md").read_text()


def test_a_rule_that_cannot_be_built_loaded_or_stored_gets_a_message(monkeypatch, train):
    with pytest.raises(partwhole.InputError, match=r"Biased cannot be built.*'start'"):
        RoutedCapsules(4, 5, 3, 6, routing=Biased)
    with pytest.raises(partwhole.InputError, match="register_routing"):
        train(routing=Sharpened())
    monkeypatch.setattr(metadata, "entry_points", lambda group: [metadata.EntryPoint("broken", "json:Nope", group)])
    with pytest.raises(partwhole.InputError, match=r"'broken' cannot be loaded.*Nope"):
        RoutedCapsules(4, 5, 3, 6, routing="broken")


def test_layers_share_no_registered_module_and_a_rules_wrong_shapes_are_named():
    register_routing("sharpened", Sharpened())
    first, second = (RoutedCapsules(4, 5, 3, 6, routing="sharpened") for _ in range(2))
    assert first.rule.sharpness is not second.rule.sharpness
    transposed = RoutedCapsules(4, 5, 3, 6, routing=lambda *_, **__: (torch.zeros(2, 3, 6), torch.zeros(2, 3, 4)))
    with pytest.raises(ValueError, match=r"\(2, 4, 3\)"):
        transposed(torch.zeros(2, 4, 5))


def test_a_convolutional_layer_routes_each_window_alike():
    layer, children = ConvCapsules(2, 3, 4, 5, 3, stride=2, routing="attention"), torch.randn(2, 7, 5, 2, 3)
    parents = layer(children)
    assert parents.shape == (2, 3, 2, 4, 5)
    assert_close([parents[:, 2, 1]], [layer.routed(children[:, 4:7, 2:5].flatten(1, 3))])
    with pytest.raises(ValueError, match="rows, columns, 2, 3"):
        layer(children.flatten(1, 2))


def test_a_deep_stack_starts_alive():
    stack = torch.nn.Sequential(*(ConvCapsules(4, 8, 4, 8, padding=1) for _ in range(8)))
    assert 0.3 < stack(ops.squash(torch.randn(4, 6, 6, 4, 8))).norm(dim=4).mean() < 0.95


@pytest.mark.parametrize(("op", "name"), [(ops.attention_routing, "attention"), (ops.early_exit_routing, "early-exit")])
def test_a_routing_op_is_a_rule(op, name):
    given, named, children = (
        RoutedCapsules(5, 4, 3, 6, routing=op),
        RoutedCapsules(5, 4, 3, 6, routing=name),
        torch.randn(2, 5, 4),
    )
    given.load_state_dict(named.state_dict())
    assert_close(given(children, return_couplings=True), named(children, return_couplings=True))
