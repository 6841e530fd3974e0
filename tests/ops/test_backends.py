"""What the kernels cannot do takes the reference, or raises if a back end was named. It is never wrong."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import assert_close
from torch.autograd import forward_ad

import partwhole
from partwhole import ops
from partwhole._kernels import native
from partwhole.ops.convolution import conv2d


def routing():
    children = ops.squash(torch.randn(3, 10, 4))
    return lambda weight: ops.dynamic_routing(children.to(weight.dtype), weight), torch.randn(10, 3, 5, 4)


def routing_with_children_made_from_the_weight():
    return lambda weight: ops.dynamic_routing(weight[None, :, 0, 0], weight), torch.randn(10, 3, 5, 4) / 3


def tiled_convolution():
    images = torch.randn(8, 32, 12, 12)
    return lambda weight: conv2d(images.to(weight.dtype), weight, padding=2), torch.randn(32, 32, 5, 5) / 30


def first_layer():
    images = torch.randn(2, 1, 6, 6)
    return lambda weight: conv2d(images.to(weight.dtype), weight, rectify=True), torch.randn(32, 1, 3, 3) / 3


def second_derivative(op, weight):
    (grad,) = torch.autograd.grad(op(weight.requires_grad_()).square().sum(), weight, create_graph=True)
    return torch.autograd.grad(grad.square().sum(), weight)[0]


def forward_mode(op, weight):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(op(forward_ad.make_dual(weight, weight.cos()))).tangent


def batched_grads(op, weight):
    output = op(weight.requires_grad_())
    return torch.autograd.grad(output, weight, torch.stack([output, output.cos()]).detach(), is_grads_batched=True)[0]


def func_grad(op, weight):
    return torch.func.grad(lambda w: op(w).sum())(weight)


def vmap(op, weight):
    return torch.func.vmap(op)(torch.stack([weight, 2 * weight]))


def compiled(op, weight):
    torch.compiler.reset()
    return torch.compile(op, backend="eager", fullgraph=True)(weight)


@pytest.mark.parametrize("case", [routing, routing_with_children_made_from_the_weight, tiled_convolution, first_layer])
@pytest.mark.parametrize("use", [second_derivative, forward_mode, batched_grads, func_grad, vmap, compiled])
def test_transforms_give_the_references_values(case, use):
    op, weight = case()
    assert_close([use(op, weight.clone())], [use(op, weight.double())], 2e-4)


@pytest.mark.parametrize(
    "use", [second_derivative, forward_mode, batched_grads, func_grad, vmap, lambda op, w: op(w.double())]
)
def test_native_by_name_never_falls_back(use):
    with partwhole.backend("native"), pytest.raises(partwhole.BackendError, match="dynamic_routing"):
        use(*routing())


@pytest.mark.parametrize("case", [routing, tiled_convolution, first_layer])
def test_a_gradient_of_zeros_without_memory(case):
    op, weight = case()
    output = op(weight.requires_grad_())
    (grad,) = torch.autograd.grad(output, weight, torch._efficientzerotensor(output.shape))
    assert not grad.any()


def test_a_compiled_function_notices_a_named_back_end():
    op, weight = routing()
    function = torch.compile(op, backend="eager", fullgraph=True)

    def in_a_new_thread():
        function(weight)
        with partwhole.backend("native"), pytest.raises(RuntimeError, match=r"BackendError|cannot serve"):
            function(weight)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(in_a_new_thread).result()


def test_the_choice_nests_and_belongs_to_one_thread():
    op, weight = routing()

    def is_native():
        return type(op(weight.requires_grad_()).grad_fn).__name__ == "DynamicRoutingBackward"

    with partwhole.backend("reference"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(is_native).result()
        with partwhole.backend("auto"):
            assert is_native()
        assert not is_native()
    assert is_native()


def test_threads_can_share_the_kernels():
    cases = [tiled_convolution(), routing(), tiled_convolution(), first_layer()] * 4
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda case: case[0](case[1]), cases))
    assert_close(together, [op(weight) for op, weight in cases], 1e-6)


def test_an_unknown_back_end_lists_the_known():
    with pytest.raises(ValueError, match="reference, native"), partwhole.backend("fast"):
        pass


def test_without_the_compiled_kernels_the_reference_serves(monkeypatch):
    op, weight = routing()
    expected = op(weight)
    monkeypatch.setattr(native, "instruction_set", lambda: "unbuilt")
    with pytest.warns(UserWarning, match="plain PyTorch.*install GCC or Clang") as said:
        assert_close([op(weight), op(weight)], [expected] * 2)
    assert len(said) == 1
    with partwhole.backend("native"), pytest.raises(partwhole.BackendError, match="did not load"):
        op(weight)


def test_narrow_work_takes_narrow_vectors_unless_a_set_is_named(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(native, "_load", str)
    monkeypatch.delenv("PARTWHOLE_ISA", raising=False)
    assert [native.library(8), native.library(9), native.library()] == ["avx2", "avx512", "avx512"]
    monkeypatch.setenv("PARTWHOLE_ISA", "avx512")
    assert native.library(1) == "avx512"


def test_an_instruction_set_that_the_processor_lacks_is_refused(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setenv("PARTWHOLE_ISA", "avx512")
    with pytest.raises(partwhole.InputError, match="baseline, avx2"):
        native.library()
