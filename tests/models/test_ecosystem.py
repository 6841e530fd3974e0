"""Every model and layer under PyTorch's tools, against its values on the reference."""

import copy
import functools
import pickle

import pytest
import torch
from helpers import assert_close, shaken
from torch import nn

import partwhole
from partwhole import nn as layers

EARLY_EXIT = functools.partial(partwhole.ops.early_exit_routing, tolerance=0.17)
LAYERS = {
    "vectors": lambda: nn.Sequential(layers.PrimaryCapsules(1, 2, 4, 9, 5), layers.RoutedCapsules(18, 4, 3, 5)),
    "attention": lambda: nn.Sequential(nn.Flatten(1, 2), layers.RoutedCapsules(20, 20, 3, 5, routing="attention")),
    "early exit": lambda: nn.Sequential(
        nn.Flatten(1, 2), layers.RoutedCapsules(20, 20, 3, 5, 4, routing=EARLY_EXIT, none_of_the_above=True)
    ),
    "windows": lambda: nn.Sequential(nn.Unflatten(3, (5, 4)), layers.ConvCapsules(5, 4, 2, 3, 3, 2, 1)),
    "matrices": lambda: nn.Sequential(layers.PrimaryMatrixCapsules(1, 1), layers.MatrixCapsules(1, 2, 5, 5)),
    "decoder": lambda: nn.Sequential(nn.Flatten(1, 2), layers.MaskedDecoder(20, 20, (1, 4, 4), (8,))),
}


def first(output):
    return output if isinstance(output, torch.Tensor) else output[0]


def images_of(count):
    generator = torch.Generator().manual_seed(count)
    return torch.rand(count, 1, 20, 20, generator=generator) * (torch.rand(count, 1, 20, 20, generator=generator) < 0.3)


def objective(output):
    return (first(output) * torch.linspace(-1, 2, first(output).shape[-1])).square().sum()


def trainable(module):
    return {name: weight for name, weight in module.named_parameters() if weight.requires_grad}


def plain_grads(module, run=None, order=1):
    weights = list(trainable(module).values())
    total = objective((module if run is None else run)(images_of(3)))
    for left in reversed(range(order)):
        grads = torch.autograd.grad(total, weights, create_graph=bool(left), materialize_grads=True)
        total = sum(grad.square().sum() for grad in grads)
    return [torch.cat([grad.flatten() for grad in grads])]


def compiled(module, is_plain):
    torch.compiler.reset()
    run = module if is_plain else torch.compile(module, backend="aot_eager", fullgraph=True)
    return [first(run(images_of(3))), *plain_grads(module, run)]


def exported(module, is_plain):
    shapes = [{0: torch.export.Dim.DYNAMIC}]
    run = module if is_plain else torch.export.export(module, (images_of(2),), dynamic_shapes=shapes).module()
    return [first(run(images_of(5)))]


def per_sample_grads(module, is_plain):
    """Summed, they are the batch's."""
    if is_plain:
        return plain_grads(module)
    grad = torch.func.grad(lambda weights, image: objective(torch.func.functional_call(module, weights, image[None])))
    grads = torch.func.vmap(grad, (None, 0))(trainable(module), images_of(3))
    return [torch.cat([each.sum(0).flatten() for each in grads.values()])]


def second_derivative(module, is_plain):
    return plain_grads(module, order=2)


def copied(module, is_plain):
    module(images_of(1))
    twins = (module, module) if is_plain else (copy.deepcopy(module), pickle.loads(pickle.dumps(module)))
    return [first(twin(images_of(3))) for twin in twins]


def autocast(module, is_plain):
    with torch.autocast("cpu", torch.bfloat16, enabled=not is_plain):
        output = first(module(images_of(3)))
    weights = trainable(module)
    grads = torch.autograd.grad(objective(output.float()), list(weights.values()), allow_unused=True)
    # bfloat16 gradients are too coarse to compare by value, so compare which weights get a finite, nonzero one.
    return [output, torch.tensor([grad is not None and 0 < grad.norm() < torch.inf for grad in grads]).float()]


def check(module, use):
    with partwhole.backend("reference"):
        exact = use(module.eval(), True)
    assert_close(use(module, False), exact, 0.1 if use is autocast else 1e-3)


USES = pytest.mark.parametrize("use", [compiled, exported, per_sample_grads, second_derivative, copied, autocast])


@USES
def test_models(tiny, use):
    model = shaken(partwhole.create_model(tiny[0], image_shape=(1, 20, 20), num_classes=3, **tiny[1]))
    # Rounding changes which peaks an untrained search picks in noise. A trained one is tested in test_search.py.
    check(model.detector.voter if (model.name, use) == ("pose", autocast) else model, use)


@USES
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, use):
    check(LAYERS[name](), use)


def test_the_default_compiler_gives_the_references_values(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))  # a shared one may hold another processor's code
    layer = LAYERS["vectors"]()
    torch.compiler.reset()
    # Trying each instruction set, and precompiling headers, take longer than the layer itself.
    options = {"cpp.vec_isa_ok": True, "cpp_cache_precompile_headers": False}
    with torch.no_grad():
        assert_close([torch.compile(layer, fullgraph=True, options=options)(images_of(3))], [layer(images_of(3))])
