import pytest
import torch
from helpers import assert_close, exact_with_grads, threads, with_grads
from hypothesis import given
from hypothesis import strategies as st

import partwhole
from partwhole import ops

pytestmark = pytest.mark.usefixtures("instruction_set")
dims = st.sampled_from([1, 2, 3, 4, 7, 8, 12, 16, 17, 33])


def inputs(batch, n_in, d_in, n_out, d_out):
    weight = torch.randn(n_in, n_out, d_out, d_in) * n_out / (n_in * d_out) ** 0.5
    return ops.squash(torch.randn(batch, n_in, d_in)), weight


def check(children, weight, iterations=3, couplings=False):
    def op(*tensors):
        return ops.dynamic_routing(*tensors, iterations, return_couplings=couplings)

    with partwhole.backend("native"):
        assert_close(with_grads(op, children, weight), exact_with_grads(op, children, weight))


@given(st.integers(1, 70), st.integers(1, 140), dims, st.integers(1, 13), dims, st.integers(1, 4), st.booleans())
def test_any_sizes_match_the_reference(batch, n_in, d_in, n_out, d_out, iterations, couplings):
    check(*inputs(batch, n_in, d_in, n_out, d_out), iterations, couplings)


@pytest.mark.parametrize("batch", [1, 37])
def test_the_papers_sizes_match_the_reference(batch):
    check(*inputs(batch, 1152, 8, 10, 16), couplings=True)


def test_many_parents_match_the_reference():
    check(*inputs(3, 9, 8, 200, 16))


def test_logits_too_large_for_a_plain_exponential():
    children, weight = inputs(5, 6, 4, 3, 4)
    with partwhole.backend("native"):
        parents = ops.dynamic_routing(children, 300 * weight)
    assert_close([parents], [ops.dynamic_routing(children.double(), 300 * weight.double())])


@pytest.mark.parametrize("which", [0, 1])
def test_one_gradient_alone_is_the_same(which):
    tensors = inputs(9, 20, 8, 3, 4)
    both = with_grads(lambda *both: ops.dynamic_routing(*both), *tensors)
    alone = with_grads(
        lambda one: ops.dynamic_routing(*[one if k == which else tensors[k] for k in (0, 1)]), tensors[which]
    )
    assert torch.equal(alone[1], both[1 + which])


def test_a_gradient_through_the_couplings_alone():
    def op(*tensors):
        return ops.dynamic_routing(*tensors, return_couplings=True)[1]

    tensors = inputs(5, 20, 8, 3, 4)
    assert_close(with_grads(op, *tensors), exact_with_grads(op, *tensors))


def test_any_number_of_threads_gives_the_same_bits():
    tensors, results = inputs(40, 300, 8, 5, 16), []
    for count in (1, 3):
        with threads(count):
            results.append(with_grads(ops.dynamic_routing, *tensors))
    assert all(map(torch.equal, *results))


def test_a_nan_stays_in_its_own_sample():
    children, weight = inputs(20, 10, 8, 3, 4)
    children[7, 2, 1] = torch.nan
    broken = ops.dynamic_routing(children, weight).isnan().flatten(1).all(1)
    assert broken.tolist() == [index == 7 for index in range(20)]


def test_the_votes_are_not_kept_for_backward():
    children, weight = inputs(64, 200, 8, 10, 16)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()) or t, lambda t: t):
        ops.dynamic_routing(children.requires_grad_(), weight)
    assert sum(kept) - children.numel() - weight.numel() == 3 * 64 * 10 * 16
