"""What every model that learns by gradient descent must do, as far as its abilities go."""

import copy

import pytest
import torch
from helpers import BY_DESCENT, assert_close, batch_for, shaken, small_model

import partwhole
from partwhole.models.abilities import Classifies, Parses
from partwhole.tasks import BUILT_IN, require_task


@pytest.fixture(params=BY_DESCENT)
def model(request, backbone):
    fields = {"pretrained": {"backbone": backbone, "backbone_side": 32}, "photo-glom": {"backbone": backbone}}
    return small_model(request.param, **fields.get(request.param, {}))


def batch(count):
    return torch.rand(count, 1, 20, 20), torch.arange(count) % 3


def main_output(model, images):
    output = model(images)
    return output if isinstance(output, torch.Tensor) else output[0]


@pytest.mark.parametrize("count", [1, 2, 9])
@pytest.mark.parametrize("brightness", [0, 1])
def test_any_batch_and_blank_images_give_a_finite_loss_and_gradients(model, count, brightness):
    images, labels = batch(count)
    terms = model.loss(*batch_for(model, brightness * images, labels), progress=0.5)
    assert all(term.shape == () for term in terms.values())
    sum(terms.values()).backward()
    grads = [parameter.grad for parameter in model.trainable_module.parameters()]
    assert all(tensor.isfinite().all() for tensor in (*terms.values(), *grads))


def test_a_samples_output_depends_on_neither_its_batch_nor_earlier_calls(model):
    images, _ = batch(20)
    model(images)  # gives batch normalisation some statistics
    first = main_output(model.eval(), images)
    assert_close([torch.cat([main_output(model, image[None]) for image in images[:3]])], [first[:3]], 1e-3)
    assert torch.equal(main_output(model, images), first)


def test_the_kernels_give_the_references_outputs(model):
    images, _ = batch(5)
    with partwhole.backend("reference"):
        exact = main_output(copy.deepcopy(model).eval(), images)
    assert_close([main_output(model.eval(), images)], [exact], 1e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-3), (torch.bfloat16, 0.2)])
def test_a_model_in_another_dtype_gives_about_its_float32_outputs_and_trains(model, dtype, tolerance):
    images, labels = batch(3)
    expected = main_output(model.eval(), images)
    output = main_output(model.to(dtype), images.to(dtype))
    assert (output - expected).norm() < tolerance * expected.norm()
    # Routing between frames stays in float32, since bfloat16 cannot tell a scene's pixels apart.
    assert output.dtype == (torch.promote_types(dtype, torch.float32) if model.name == "pose" else dtype)
    images, labels = batch_for(model, images, labels)
    sum(model.loss(images.to(dtype), labels).values()).backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.requires_grad)


def test_a_wrong_shape_or_type_is_named(model):
    size = "height, width" if model.name == "pose" else "20, 20"
    for shape in ((2, 3, 20, 20), (1, 20, 20), (2, 400)):
        with pytest.raises(ValueError, match=rf"\(batch, 1, {size}\)") as caught:
            model(torch.zeros(shape))
        assert str(shape) in str(caught.value)
    with pytest.raises(TypeError, match="uint8"):
        model(torch.zeros(2, 1, 20, 20, dtype=torch.uint8))


def test_a_saved_model_gives_the_same(model, tmp_path):
    images, _ = batch(4)
    model(images)
    model.classes = ("ant", "bee", "çat")
    partwhole.save(model, tmp_path)
    loaded = partwhole.load(tmp_path)
    assert (loaded.config, loaded.classes, loaded.training) == (model.config, model.classes, False)
    assert torch.equal(main_output(loaded, images), main_output(model.eval(), images))
    assert all(parameter.requires_grad for parameter in loaded.trainable_module.parameters())


def test_autocast_gives_every_parameter_about_its_float32_gradient(model):
    images, labels = batch_for(model, *batch(8))
    parameters = list(shaken(model).trainable_module.parameters())

    def gradients(enabled):
        torch.manual_seed(1)
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            loss = sum(model.loss(images, labels).values())
        return torch.autograd.grad(loss, parameters)  # raises if a parameter gets none

    half, full = gradients(True), gradients(False)
    assert [bool(grad.any()) for grad in half] == [bool(grad.any()) for grad in full]
    half, full = (torch.cat([grad.flatten() for grad in grads]) for grads in (half, full))
    assert (half - full).norm() < 0.4 * full.norm()


def test_it_has_each_ability_in_full_or_names_those_that_do(model):
    images, _ = batch(3)
    for task in set(BUILT_IN) - set(model.tasks):
        with pytest.raises(partwhole.InputError, match=f"does not {task}; .* that does: [a-z]"):
            require_task(model, task)
    if isinstance(model, Classifies):
        scores = model.classify(images)
        assert scores.shape == (3, 3) and 0 <= scores.min() <= scores.max() <= 1 and model.training
        with pytest.raises(ValueError, match="targets"):
            model.loss(images)
    if isinstance(model, Parses):
        tree = model.parse(images[0])
        assert tree.nodes and [node.id for node in tree.nodes] == list(range(len(tree.nodes)))
        assert all(node.parent is None or tree.nodes[node.parent].level == node.level + 1 for node in tree.nodes)
        for number, level in enumerate(tree.levels):
            assert level.labels.shape == (20, 20)
            assert all(tree.nodes[node].level == number for node in level.labels[level.labels >= 0].unique())
