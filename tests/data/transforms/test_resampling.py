import pytest
import torch
from helpers import batch_for, with_grads
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import partwhole
from partwhole.data.transforms.augment import Augmentation
from partwhole.data.transforms.motions import apply_motion, flat_motion
from partwhole.data.transforms.resampling import average_pool, max_pool, sample
from partwhole.models.classifier import Classifier

SIZES = st.tuples(st.integers(1, 23), st.integers(1, 23))


@given(SIZES, SIZES)
def test_pooling_and_its_gradient_are_those_of_adaptive_pooling(size, cells):
    images = torch.randn(2, 3, *size, dtype=torch.float64)
    for ours, theirs in ((average_pool, functional.adaptive_avg_pool2d), (max_pool, functional.adaptive_max_pool2d)):
        found, expected = (with_grads(lambda x, pool=pool: pool(x, cells), images) for pool in (ours, theirs))
        torch.testing.assert_close(found, expected)


def test_pooling_keeps_the_dtype_an_empty_batch_and_an_infinity_in_its_own_cell():
    images = torch.ones(1, 1, 7, 7, dtype=torch.bfloat16)
    images[..., 6, 6] = torch.inf
    for pool in (average_pool, max_pool):
        pooled = pool(images, 3)
        assert pooled.dtype == torch.bfloat16 and pooled.flatten().tolist() == [1] * 8 + [torch.inf]
        assert pool(images[:0], (1, 3)).shape == (0, 1, 1, 3)


@given(SIZES)
def test_sampling_and_its_gradients_are_those_of_border_padding(size):
    inputs = torch.rand(2, 3, *size, dtype=torch.float64), 2 * torch.randn(2, 5, 6, 2, dtype=torch.float64)
    expected = with_grads(lambda *x: functional.grid_sample(*x, padding_mode="border", align_corners=False), *inputs)
    torch.testing.assert_close(with_grads(sample, *inputs), expected)


class WithoutMissingOps(TorchDispatchMode):
    """Fails on the ops that MPS lacks."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        assert "adaptive" not in op.name(), op
        assert op is not torch.ops.aten.grid_sampler_2d.default or args[3] != 1, "border padding"
        return op(*args, **kwargs or {})


def test_the_simulation_notices_those_ops():
    images, grid = torch.rand(1, 1, 5, 5), torch.zeros(1, 2, 2, 2)
    with WithoutMissingOps():
        with pytest.raises(AssertionError, match="adaptive"):
            functional.interpolate(images, 3, mode="area")
        with pytest.raises(AssertionError, match="border"):
            functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def test_no_model_or_augmentation_needs_an_op_that_mps_lacks(tiny):
    is_pose = tiny[0] == "pose"  # which takes square photos, and composes its scenes on the CPU
    model = partwhole.create_model(tiny[0], image_shape=(1, 43, 43 if is_pose else 50), num_classes=3, **tiny[1])
    scenes = is_pose and batch_for(model, torch.rand(2, 1, 43, 43), torch.arange(2))
    with WithoutMissingOps(), partwhole.backend("reference"):
        images = apply_motion(Augmentation(shift=2)(torch.rand(2, 1, 43, 50), torch.Generator()), flat_motion((1, 0)))
        batch = images, torch.arange(2) if isinstance(model, Classifier) else None
        total = sum(model.loss(*(scenes or batch)).values())
        total.backward()
        if model.name == "glom":
            model.probe_features(model(images))
    assert total.isfinite()
