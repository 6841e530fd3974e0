"""What the vector-capsule models with a stem of their own must do."""

import copy

import pytest
import torch
from helpers import assert_close, small_model


@pytest.fixture(params=["compact", "capsnet"])
def model(request):
    return small_model(request.param)


def batch(count):
    return torch.rand(count, 1, 20, 20), torch.arange(count) % 3


def loss_and_grads(model, images, labels):
    loss = sum(model.loss(images, labels).values())
    return [loss, *torch.autograd.grad(loss, list(model.parameters()))]


@pytest.mark.parametrize("count", [0, 1, 2, 33])
@pytest.mark.parametrize("training", [True, False])
def test_any_batch_size_works_and_prediction_needs_no_labels(model, count, training):
    images, labels = batch(count)
    output = model.train(training)(images)
    assert output.capsules.shape == (count, 3, 16)
    torch.testing.assert_close(output.scores, output.capsules.norm(dim=2))
    assert model.reconstruct(images).shape == images.shape
    assert all(tensor.isfinite().all() for tensor in (*loss_and_grads(model, images, labels), *model.buffers()))


@pytest.mark.parametrize("training", [True, False])
def test_blank_images_give_finite_values_and_gradients(model, training):
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.zeros_(parameter)  # so that every capsule is exactly zero
    results = loss_and_grads(model.train(training), torch.zeros(4, 1, 20, 20), torch.arange(4) % 3)
    assert all(tensor.isfinite().all() for tensor in results)


def test_the_kernels_give_the_float64_references_outputs(model):
    images, _ = batch(48)
    assert_close(model(images), copy.deepcopy(model).double()(images.double()))


@pytest.mark.parametrize("shape", [(2, 1, 20, 21), (2, 3, 20, 20), (1, 20, 20), (2, 400)])
def test_a_wrong_shape_names_both_shapes(model, shape):
    with pytest.raises(ValueError, match=r"\(batch, 1, 20, 20\)") as caught:
        model(torch.zeros(shape))
    assert str(shape) in str(caught.value)


def test_export_keeps_the_batch_size_free(model):
    program = torch.export.export(model.eval(), (batch(4)[0],), dynamic_shapes=({0: torch.export.Dim("batch")},))
    images, _ = batch(7)
    assert_close(program.module()(images), model(images))


def test_autocast_stays_close_to_float32(model):
    images, labels = batch(8)
    with torch.autocast("cpu", torch.bfloat16):
        loss = sum(model.loss(images, labels).values())
    loss.backward()
    assert loss.item() == pytest.approx(sum(model.loss(images, labels).values()).item(), rel=0.05)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_masking_hides_patches_in_training_only_and_the_decoder_must_draw_them():
    model, (images, labels), seen = small_model("compact", mask_ratio=0.4), batch(64), []
    model.stem.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    torch.manual_seed(1)
    output = model(images)
    model.eval()(images)
    assert (seen[0] != images).float().mean() == pytest.approx(0.4, abs=0.05) and torch.equal(seen[1], images)
    error = (model.decode(output.capsules, labels) - images).square().sum() / 64
    torch.manual_seed(1)
    torch.testing.assert_close(model.train().loss(images, labels)["reconstruction"], 0.005 * error)


def test_wholes_that_are_drawn_apart_are_overlaid():
    model, (images, _) = small_model("compact", decoded_objects=2).eval(), batch(3)
    capsules, present = model(images).capsules, torch.tensor([[1, 0, 1], [0, 1, 0], [0, 0, 0]]).bool()
    first, second, third = (model.decode(capsules, torch.full((3,), k)) for k in range(3))
    expected = torch.stack([1 - (1 - first[0]) * (1 - third[0]), second[1], torch.zeros_like(first[0])])
    torch.testing.assert_close(model.decode(capsules, present), expected)
