import pytest
import torch
from helpers import assert_close, exact_with_grads, threads, with_grads
from hypothesis import example, given
from hypothesis import strategies as st

import partwhole
from partwhole.ops import em_routing, spread_loss

BACKENDS = ["native", "reference"]


def inputs(batch=2, children=6, slots=6, types=3):
    poses, weight = torch.randn(batch, children, 4, 4), 0.5 * torch.randn(slots, types, 4, 4)
    return poses, torch.rand(batch, children), weight, torch.randn(types), 100 * torch.randn(types)


def by_the_paper(poses, activations, weight, beta_u, beta_a, windows):
    """One sample, one parent at a time."""
    types = weight.shape[1]
    parents = [(position, kind) for position in range(len(windows)) for kind in range(types)]
    votes = {(p, t): (poses[windows[p]] @ weight[:, t]).flatten(1) for p, t in parents}
    odds = {parent: torch.ones(windows.shape[1]).to(poses) for parent in parents}
    for iteration in range(1, 4):
        totals = sum(torch.zeros_like(activations).index_add(0, windows[p], odds[p, t]) for p, t in parents)
        found = {}
        for p, t in parents:
            shares = odds[p, t] / totals[windows[p]] * activations[windows[p]]
            mean = shares @ votes[p, t] / shares.sum()
            variance = shares @ (votes[p, t] - mean) ** 2 / shares.sum() + 0.01
            cost = (beta_u[t] + variance.sqrt().log()).sum() * shares.sum() * 100 * len(parents) / len(poses)
            found[p, t] = mean, (0.01 * (1 - 0.95**iteration) * (beta_a[t] - cost)).sigmoid()
            density = torch.distributions.Normal(mean, variance.sqrt()).log_prob(votes[p, t]).sum(1).exp()
            odds[p, t] = found[p, t][1] * density
    return [torch.stack(column) for column in zip(*found.values(), strict=True)]


def test_the_reference_is_the_papers_procedure():
    windows = torch.tensor([[0, 1, 2, 3], [2, 3, 4, 5]])
    poses, activations, *rest = (tensor.double() for tensor in inputs(1, slots=4))
    found = em_routing(0.3 * poses, activations, *rest, windows=windows)
    exact = by_the_paper(0.3 * poses[0], activations[0], *rest, windows)
    assert_close([found.poses.reshape(6, 16), found.activations.flatten()], exact, 1e-3)


@pytest.mark.parametrize("iterations", [1, 3])
def test_the_kernel_stays_exact_for_votes_that_agree_far_from_zero(instruction_set, iterations):
    poses = 10 * torch.randn(2, 1, 4, 4) + 0.05 * torch.randn(2, 12, 4, 4)
    weight = 0.5 * torch.randn(1, 3, 4, 4).repeat(12, 1, 1, 1)
    tensors = poses, torch.rand(2, 12), weight, torch.full((3,), 2.0), torch.zeros(3)

    def op(*tensors):
        return tuple(em_routing(*tensors, iterations))[:2]

    with partwhole.backend("native"):
        found = with_grads(op, *tensors)
    assert_close(found, exact_with_grads(op, *tensors), 5e-5)


@example(batch=1, children=1, positions=2, types=8, iterations=2)
@given(
    batch=st.sampled_from([0, 1, 3, 19]),
    children=st.integers(1, 12),
    positions=st.integers(1, 4),
    types=st.sampled_from([1, 3, 8, 10, 17]),
    iterations=st.integers(1, 3),
)
def test_the_kernel_gives_the_references_outputs_and_gradients(
    instruction_set, batch, children, positions, types, iterations
):
    torch.manual_seed(0)
    slots = max(1, children // 2)
    windows, offsets = (
        torch.stack([torch.randperm(children)[:slots] for _ in range(positions)]),
        torch.rand(slots, 4, 4),
    )

    def op(*tensors):
        return tuple(em_routing(*tensors, iterations, windows=windows, offsets=offsets))[:2]

    tensors = inputs(batch, children, slots, types)
    tensors = (0.3 * tensors[0], *tensors[1:])
    with partwhole.backend("reference"):
        single = with_grads(op, *tensors)
    with partwhole.backend("native"):
        found = with_grads(op, *tensors)
    for ours, theirs, exact in zip(found, single, exact_with_grads(op, *tensors), strict=True):
        if exact.numel():  # where EM is ill-conditioned, the float32 reference sets the bar
            assert (ours - exact).abs().max() <= max(1e-4 * exact.abs().max(), 10 * (theirs - exact).abs().max(), 1e-5)


@pytest.mark.parametrize("name", BACKENDS)
def test_a_childs_assignments_sum_to_one_over_every_position_that_sees_it(name):
    windows = torch.tensor([[0, 1, 2], [1, 2, 3], [2, 3, 4]])
    with partwhole.backend(name):
        shares = em_routing(*inputs(slots=3), windows=windows, return_assignments=True).assignments
    totals = torch.zeros(2, 6).index_add(1, windows.flatten(), shares.sum(3).flatten(1))
    torch.testing.assert_close(totals, torch.tensor([[1.0] * 5 + [0]] * 2))


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize("case", ["blank", "one child", "identical votes", "large"])
def test_degenerate_votes_give_finite_values_and_gradients(name, case):
    poses, activations, weight, *betas = inputs(children=1, slots=1) if case == "one child" else inputs()
    if case == "blank":
        poses, activations = 0 * poses, 0 * activations
    elif case != "one child":
        poses, weight = (1000 if case == "large" else 1) * poses[:, :1].expand_as(poses), weight[:1].expand_as(weight)
    with partwhole.backend(name):
        results = with_grads(lambda *tensors: tuple(em_routing(*tensors))[:2], poses, activations, weight, *betas)
    assert all(tensor.isfinite().all() for tensor in results)


def test_any_number_of_threads_gives_the_same_bits_and_second_derivatives_are_the_references():
    tensors, results = inputs(batch=20), []
    for count in (1, 3):
        with threads(count):
            results.append(with_grads(lambda *some: em_routing(*some).poses, *tensors))
    assert all(map(torch.equal, *results))

    def slope(poses, *rest):
        return torch.autograd.grad(em_routing(0.2 * poses, *rest).activations.sum(), poses, create_graph=True)[0]

    assert_close(with_grads(slope, *tensors), exact_with_grads(slope, *tensors), 1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"windows": torch.tensor([[0, 1, 2, 3, 4, 6]])}, "below 6"),
        ({"windows": torch.tensor([[0, 1]])}, r"weight of shape \(2, 3, 4, 4\)"),
        ({"offsets": torch.zeros(6, 16)}, "offsets"),
        ({"iterations": 0}, "iterations"),
        ({"min_variance": 0}, "min_variance"),
    ],
)
def test_bad_arguments_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        em_routing(*inputs(), **options)


def test_the_spread_loss_sums_over_the_wrong_classes():
    activations = torch.tensor([[0.9, 0.6, 0.1], [0.2, 0.5, 0.4]])
    assert spread_loss(activations, torch.tensor([0, 0]), 0.5).item() == pytest.approx((0.2**2 + 0.8**2 + 0.7**2) / 2)
    assert spread_loss(activations[:1], torch.tensor([[1, 1, 0]]), 0.7).item() == pytest.approx(0.2**2)
