"""A snapshot of a model for inference."""

import copy
import functools
from typing import Any, TypeVar

import torch

from partwhole.models.backbone import Backbone
from partwhole.models.base import Model

M = TypeVar("M", bound=Model)


@torch.inference_mode(False)  # parsing takes gradients through the weights
def freeze(model: M) -> M:
    """A faster copy of the model for inference, with the same outputs and methods. It cannot be trained.

    Any number of threads may call it at once, and later changes to the model do not reach it. A pretrained
    backbone's linear layers run in 16-bit integers, which changes its features by about 0.1%.
    """
    model = getattr(model, "_orig_mod", model)  # what torch.compile wrapped
    if not isinstance(model, Model):
        raise TypeError(f"Expected a model from load or create_model, but received a {type(model).__name__}.")
    return freeze_in_place(copy.deepcopy(model))


@torch.no_grad()
def freeze_in_place(model: M) -> M:
    """For a model that nothing else holds, such as one just loaded."""
    model.eval().requires_grad_(False).zero_grad()
    for module in model.modules():
        if isinstance(module, Model):
            module.prepare_for_inference()
            module._is_frozen = True
        elif isinstance(module, Backbone):
            module.quantize()
    model.loss = functools.partial(_loss_without_gradients, model)  # type: ignore[method-assign]
    return model


def _loss_without_gradients(model: Model, *args: Any, **kwargs: Any) -> dict[str, torch.Tensor]:
    """Evaluation needs the loss too. Without this check, `backward` would fail with no word of why."""
    if torch.is_grad_enabled():
        model._require_unfrozen("be trained")
    return type(model).loss(model, *args, **kwargs)
