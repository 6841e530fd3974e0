"""Calls the ops with each launch turned into a compilation, so it builds just what a GPU would be given."""

import json
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import partwhole
from partwhole import ops
from partwhole._kernels import gpu

built, skipped, launch = [], set(), triton.JITFunction.run


def compile_only(self, *arguments, **options):
    if self.__name__ in skipped:
        return
    kernel = launch(self, *arguments, **options | {"warmup": True})
    size, shared = len(kernel.asm["cubin"]), kernel.metadata.shared
    built.append({"name": kernel.name, "target": kernel.metadata.target.arch, "bytes": size, "shared": shared})


def build(target, batch, weight_shape, return_couplings, states_shape):
    driver = SimpleNamespace(
        get_current_device=lambda: target,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", target, 32),
    )
    triton.runtime.driver.set_active(driver)
    children = torch.zeros(batch, weight_shape[0], weight_shape[3])
    routed = ops.attention_routing(
        children, torch.zeros(weight_shape, requires_grad=True), return_couplings=return_couplings
    )
    sum(each.sum() for each in (routed if return_couplings else [routed])).backward()
    ops.neighbourhood_attention(torch.zeros(states_shape, requires_grad=True), 3).sum().backward()


triton.JITFunction.run, gpu.unsupported_reason = compile_only, lambda *tensors: None
with partwhole.backend("triton"):
    awkward = 1, (1, 65, 3, 17), True, (1, 1, 1, 3)  # Triton makes a constant of any argument that is one
    build(80, *awkward)
    build(90, 128, (1152, 10, 16, 8), False, (16, 32, 32, 64))  # the paper's sizes, which need only some of the kernels
    skipped.update(each["name"] for each in built if each["target"] == 90)
    build(90, *awkward)
print(json.dumps(built))
