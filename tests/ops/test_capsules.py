import re

import pytest
import torch
from helpers import assert_close, exact_with_grads, with_grads

import partwhole
from partwhole import ops


@pytest.fixture(params=["reference", "native"])
def either_backend(request):
    with partwhole.backend(request.param):
        yield


def inputs(batch=5):
    return ops.squash(torch.randn(batch, 12, 4)), torch.randn(12, 3, 6, 4)


def procedure_one(children, weight, iterations):
    """The paper's procedure word for word, with its own logits."""
    votes = torch.einsum("ijod,bid->bijo", weight, children)
    logits = torch.zeros(votes.shape[:3], dtype=votes.dtype)
    for _ in range(iterations):
        couplings = logits.softmax(2)
        totals = (couplings.unsqueeze(3) * votes).sum(1)
        length = totals.norm(dim=2, keepdim=True)
        parents = length**2 / (1 + length**2) * totals / length
        logits = logits + (votes * parents.unsqueeze(1)).sum(3)
    return parents, couplings


@pytest.mark.parametrize("iterations", [1, 2, 3, 5])
def test_routing_is_the_papers_procedure(either_backend, iterations):
    tensors = inputs()
    found = with_grads(lambda *both: ops.dynamic_routing(*both, iterations, return_couplings=True), *tensors)
    assert_close(found, exact_with_grads(lambda *both: procedure_one(*both, iterations), *tensors))


@pytest.mark.parametrize("iterations", [1, 3])
def test_couplings_sum_to_one_over_parents(either_backend, iterations):
    _, couplings = ops.dynamic_routing(*inputs(), iterations, return_couplings=True)
    torch.testing.assert_close(couplings.sum(2), torch.ones(5, 12))


def test_a_child_couples_to_the_parent_that_others_agree_on(either_backend):
    weight = torch.tensor([[1.0, 1.0], [1.0, -1.0], [1.0, 1.0], [1.0, -1.0]]).view(4, 2, 1, 1)
    parents, couplings = ops.dynamic_routing(torch.ones(1, 4, 1), weight, return_couplings=True)
    assert (couplings[0, :, 0] > 0.7).all()
    assert parents[0, 0] > 0.9 > 0.1 > parents[0, 1].abs()


def test_zero_input_gives_zero_values_and_gradients(either_backend):
    for result in with_grads(ops.dynamic_routing, torch.zeros(2, 12, 4), inputs()[1]):
        torch.testing.assert_close(result, torch.zeros_like(result))


@pytest.mark.parametrize(("batch", "n_in"), [(0, 12), (1, 12), (2, 0)])
def test_empty_and_single_inputs(either_backend, batch, n_in):
    tensors = torch.randn(batch, n_in, 4), torch.randn(n_in, 3, 6, 4)
    found = with_grads(ops.dynamic_routing, *tensors)
    assert found[0].shape == (batch, 3, 6)
    assert_close(found, exact_with_grads(ops.dynamic_routing, *tensors))


def test_any_memory_layout_gives_the_same(either_backend):
    children, weight = inputs()
    strided = (children.repeat_interleave(2, 2)[..., ::2], weight.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0))
    assert_close(with_grads(ops.dynamic_routing, *strided), with_grads(ops.dynamic_routing, children, weight))
    shared = weight[:1].expand_as(weight)
    assert_close([ops.dynamic_routing(children, shared)], [ops.dynamic_routing(children, shared.clone())])
    assert_close([ops.dynamic_routing(torch._neg_view(-children), weight)], [ops.dynamic_routing(children, weight)])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_dtypes_are_kept(dtype):
    tensors = [tensor.to(dtype) for tensor in inputs()]
    found = with_grads(ops.dynamic_routing, *tensors)
    assert {tensor.dtype for tensor in found} == {dtype}
    assert_close(found, exact_with_grads(ops.dynamic_routing, *tensors), 2 * torch.finfo(dtype).eps)


def test_a_device_without_kernels_takes_the_reference():
    parents = ops.dynamic_routing(*(tensor.to("meta") for tensor in inputs()))
    assert (parents.device.type, parents.shape) == ("meta", (5, 3, 6))


@pytest.mark.parametrize("shape", [(5, 11, 4), (5, 12, 5), (12, 4), (1, 5, 12, 4)])
def test_a_wrong_shape_names_both_shapes(either_backend, shape):
    with pytest.raises(ValueError, match=re.escape("(batch, 12, 4)") + ".*" + re.escape(str(shape))):
        ops.dynamic_routing(torch.zeros(shape), inputs()[1])


def test_other_bad_arguments():
    children, weight = inputs()
    for bad in (weight[0], weight[:, :0]):
        with pytest.raises(ValueError, match=re.escape(str(tuple(bad.shape)))):
            ops.dynamic_routing(children, bad)
    with pytest.raises(ValueError, match="iterations"):
        ops.dynamic_routing(children, weight, 0)
    with pytest.raises(TypeError, match="int64"):
        ops.dynamic_routing(children.long(), weight)
    with pytest.raises(ValueError, match="meta"):
        ops.dynamic_routing(children.to("meta"), weight)


def test_squash_keeps_direction_and_maps_length():
    expected = 25 / 26 * torch.tensor([[0.6, 0.8]])
    torch.testing.assert_close(ops.squash(torch.tensor([[3.0, 4.0]])), expected)
    torch.testing.assert_close(ops.squash(torch.tensor([[3.0], [4.0]]), dim=0), expected.T)


def test_squash_has_finite_second_derivatives_at_zero():
    hessian = torch.autograd.functional.hessian(lambda x: ops.squash(x).sum(), torch.zeros(3))
    assert hessian.isfinite().all()


def test_squash_does_not_overflow_in_half_precision():
    assert ops.squash(torch.full((4,), 1000, dtype=torch.float16)).tolist() == [0.5] * 4


def test_margin_loss_is_equation_four():
    lengths = torch.tensor([[0.5, 0.3, 0.05], [0.95, 0.1, 0.6]])
    expected = (0.4**2 + 0.5 * 0.2**2 + 0.5 * 0.5**2) / 2
    assert ops.margin_loss(lengths, torch.tensor([0, 0])).item() == pytest.approx(expected)
    two_present = torch.tensor([[True, False, False], [True, False, True]])
    assert ops.margin_loss(lengths, two_present).item() == pytest.approx((0.4**2 + 0.5 * 0.2**2 + 0.3**2) / 2)
    assert ops.margin_loss(lengths[:0], torch.zeros(0, dtype=torch.long)) == 0


@pytest.mark.parametrize("targets", [[0, 3], [-1, 0], [0], [0.0, 1.0], [[0], [1]]])
def test_margin_loss_refuses_bad_targets(targets):
    with pytest.raises(ValueError, match="class indices"):
        ops.margin_loss(torch.rand(2, 3), torch.tensor(targets))
