"""On a GPU where there is one, and otherwise in Triton's interpreter."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import assert_close, exact_with_grads, small_model, with_grads
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.nn import functional

import partwhole
from partwhole import ops

pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
dims = st.sampled_from([1, 2, 3, 8, 16, 17, 33])


def by_triton(op, *inputs):
    def on_device(*tensors):
        outputs = op(*(tensor.to(DEVICE) for tensor in tensors))
        return tuple(each.cpu() for each in outputs) if isinstance(outputs, tuple) else outputs.cpu()

    with partwhole.backend("triton"):
        return with_grads(on_device, *inputs)


def check(op, *inputs, **bounds):
    assert_close(by_triton(op, *inputs), exact_with_grads(op, *inputs), **bounds)


def capsules(batch, n_in, d_in, n_out, d_out):
    weight = torch.randn(n_in, n_out, d_out, d_in) * n_out / (max(n_in, 1) * d_out) ** 0.5
    return ops.squash(torch.randn(batch, n_in, d_in)), weight


def unit(*shape):
    return functional.normalize(torch.randn(shape), dim=-1)


@settings(max_examples=10)
@given(st.integers(1, 20), st.integers(1, 3), dims, st.integers(1, 9), dims, st.integers(1, 3), st.booleans())
@example(2, 17, 8, 10, 16, 2, True)  # several spans of children
@example(17, 2, 17, 5, 40, 3, True)  # several tiles along every other axis
@example(0, 3, 4, 2, 2, 3, True)
@example(2, 0, 4, 2, 2, 3, False)
def test_routing_of_any_sizes_matches_the_reference(batch, n_in, d_in, n_out, d_out, iterations, couplings):
    torch.manual_seed(0)
    inputs = capsules(batch, n_in, d_in, n_out, d_out)
    check(lambda *both: ops.dynamic_routing(*both, iterations, return_couplings=couplings), *inputs)


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
@pytest.mark.parametrize(
    "sizes", [(1, 1152, 8, 10, 16), (130, 1152, 8, 10, 16), (3, 9, 8, 200, 16), (3, 4, 40, 2, 512)]
)
def test_large_routing_matches_the_reference_and_repeats_its_bits(sizes):
    check(ops.dynamic_routing, *(inputs := capsules(*sizes)))
    assert all(map(torch.equal, by_triton(ops.dynamic_routing, *inputs), by_triton(ops.dynamic_routing, *inputs)))


@pytest.mark.parametrize(
    "op",
    [
        lambda *both: ops.attention_routing(*both, return_couplings=True),
        lambda *both: ops.early_exit_routing(*both, tolerance=0.01, return_couplings=True),
        lambda *both: ops.dynamic_routing(*both, 2, return_couplings=True)[1],
    ],
    ids=["attention", "early exit", "couplings alone"],
)
def test_the_other_uses_of_the_routing_kernel(op):
    check(op, *capsules(3, 3, 4, 3, 4))


@pytest.mark.parametrize("n_out", [3, 70])
def test_logits_too_large_for_a_plain_exponential(n_out):
    children, weight = capsules(3, 3, 4, n_out, 4)
    with partwhole.backend("triton"):
        parents = ops.dynamic_routing(children.to(DEVICE), 300 * weight.to(DEVICE), 2).cpu()
    assert_close([parents], [ops.dynamic_routing(children.double(), 300 * weight.double(), 2)], 1e-3)


@settings(max_examples=8)
@given(
    shape=st.tuples(st.integers(0, 2), st.integers(1, 5), st.integers(1, 5), st.sampled_from([1, 5, 16])),
    radius=st.integers(1, 3),
    spacing=st.integers(1, 5),
    beta=st.sampled_from([-2.0, 0.0, 5.0, 30.0]),
    inked=st.sampled_from([None, 0.0, 0.1, 0.7]),
)
@example((2, 2, 3, 200), 1, 1, 5.0, 0.7)  # several programs
@example((1, 6, 7, 16), 3, 3, 30.0, None)
def test_attention_of_any_sizes_matches_the_reference(shape, radius, spacing, beta, inked):
    torch.manual_seed(0)
    mask = None if inked is None else torch.rand(shape[:3]) < inked

    def op(states, beta):
        where = None if mask is None else mask.to(states.device)
        return ops.neighbourhood_attention(states, radius, beta, spacing=spacing, gap=(radius - 1) // 2, mask=where)

    check(op, unit(*shape), torch.tensor(beta), floor=1.0)


def test_what_lies_under_the_mask_is_never_read():
    states, mask = torch.full((1, 3, 3, 4), torch.nan), torch.zeros(1, 3, 3, dtype=torch.bool)
    mask[0, 0, 0] = mask[0, 2, 2] = True
    states[mask] = 0.5
    found = by_triton(lambda s: ops.neighbourhood_attention(s, 1, 2.0, mask=mask.to(DEVICE)), states)
    assert not any(tensor.any() for tensor in found)


def test_glom_settles_as_on_the_reference():
    model = small_model("glom", (1, 6, 6), steps=2, patch=2, background=0, whole_radius=2)
    images = torch.rand(2, 1, 6, 6) * (torch.rand(2, 1, 6, 6) < 0.2)
    exact = model(images).states
    with partwhole.backend("triton"):
        assert_close([model.to(DEVICE)(images.to(DEVICE)).states.cpu()], [exact], 2e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_only_once(dtype):
    children, weight = capsules(2, 5, 8, 3, 4)
    for op, inputs in [
        (lambda *both: ops.dynamic_routing(*both, 2), (children, 200 * weight)),  # its squared lengths overflow float16
        (lambda states: ops.neighbourhood_attention(states, 1, 5.0), (unit(1, 3, 3, 8),)),
    ]:
        inputs = [tensor.to(dtype) for tensor in inputs]
        with partwhole.backend("triton"), torch.autocast(DEVICE, dtype):
            found = op(*(tensor.to(DEVICE) for tensor in inputs)).cpu()
        assert found.dtype == dtype
        assert_close([found], [op(*(tensor.double() for tensor in inputs))], torch.finfo(dtype).eps)


def test_no_votes_or_weights_are_kept_for_backward():
    def largest_kept(op, *inputs):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()) or t, lambda t: t):
            by_triton(op, *inputs)
        return max(kept)

    assert largest_kept(ops.dynamic_routing, *capsules(16, 4, 2, 3, 8)) == 16 * 3 * 8
    assert largest_kept(lambda states: ops.neighbourhood_attention(states, 1), unit(1, 4, 4, 2)) == 4 * 4 * 2


def test_what_the_kernels_cannot_serve_is_an_error():
    children, weight = (tensor.to(DEVICE).requires_grad_() for tensor in capsules(2, 2, 2, 2, 2))
    for call, message in [
        (lambda: ops.dynamic_routing(children.double(), weight), "float64"),
        (lambda: ops.dynamic_routing(children.to("meta"), weight.to("meta")), "CUDA device"),
        (lambda: ops.dynamic_routing(children, weight.repeat(1, 1, 300, 1)), "over 512"),
        (lambda: small_model("matrix").to(DEVICE)(torch.rand(1, 1, 20, 20, device=DEVICE)), "em_routing"),
        (lambda: torch.autograd.grad(ops.dynamic_routing(children, weight).sum(), weight, create_graph=True), "second"),
    ]:
        with partwhole.backend("triton"), pytest.raises(partwhole.BackendError, match=message):
            call()


def test_every_kernel_compiles_for_ampere_and_hopper(tmp_path):
    """The interpreter accepts code that the compiler rejects."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path), "DISABLE_PTXAS_OPT": "1"}
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py")]
    built = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    names = ("softmaxes", "sums", "input_grads", "forward", "backward")
    assert {(each["name"], each["target"]) for each in built} == {(n, t) for n in names for t in (80, 90)}
    assert all(each["bytes"] and each["shared"] <= 99 * 1024 for each in built)  # the least that an Ampere card has
