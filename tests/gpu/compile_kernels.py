"""Calls the ops with each launch turned into a compilation, so it builds just what a GPU would be given."""

import json
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import partwhole
from partwhole import ops
from partwhole._kernels import gpu

built, launch = [], triton.JITFunction.run


def compile_only(self, *arguments, **options):
    for target in (80, 90):
        driver = SimpleNamespace(
            get_current_device=lambda target=target: target,
            get_current_stream=lambda device: 0,
            get_current_target=lambda target=target: GPUTarget("cuda", target, 32),
        )
        triton.runtime.driver.set_active(driver)
        kernel = launch(self, *arguments, **options | {"warmup": True})
        size, shared = len(kernel.asm["cubin"]), kernel.metadata.shared
        built.append({"name": kernel.name, "target": kernel.metadata.target.arch, "bytes": size, "shared": shared})


triton.JITFunction.run, gpu.obstacle = compile_only, lambda *tensors: None
with partwhole.backend("triton"):
    # The paper's sizes, and awkward ones. Triton makes a constant of any argument that is one.
    for batch, shape, return_couplings in [(128, (1152, 10, 16, 8), False), (1, (1, 65, 3, 17), True)]:
        children, weight = torch.zeros(batch, shape[0], shape[3]), torch.zeros(shape, requires_grad=True)
        routed = ops.attention_routing(children, weight, return_couplings=return_couplings)
        sum(each.sum() for each in (routed if return_couplings else [routed])).backward()
    for shape in [(16, 32, 32, 64), (1, 1, 1, 3)]:
        ops.neighbourhood_attention(torch.zeros(shape, requires_grad=True), 3).sum().backward()
print(json.dumps(built))
