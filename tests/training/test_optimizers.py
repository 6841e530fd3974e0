import pytest
import torch
from helpers import made_up_profile

from partwhole import create_model
from partwhole.training.optimizers import Muon, rate_factor


def test_a_long_capsnet_run_has_the_papers_schedule():
    recipe = create_model("capsnet").recipe(made_up_profile(images=60_000))
    assert (recipe.learning_rate, recipe.batch_size, recipe.augmentation.shift) == (1e-3, 128, 2)
    factors = [rate_factor(recipe, step, step / 500_000) for step in (0, 1999, 2000, 20_000)]
    assert factors == pytest.approx([1, 1, 0.96, 0.96**10])


def test_a_short_capsnet_run_still_anneals():
    assert rate_factor(create_model("capsnet").recipe(made_up_profile()), 999, 0.999) < 0.05


def test_muon_evens_out_the_gradients_singular_values():
    weight = torch.nn.Parameter(torch.eye(4, 18).view(4, 2, 3, 3))
    weight.grad = (torch.tensor([[1.0], [0.5], [0.1], [0.05]]) * torch.eye(4, 18)).view_as(weight)
    Muon([weight], lr=0.1).step()
    steps = (1 - weight.detach().flatten(1).diagonal()) / 0.1
    assert ((steps > 0.6) & (steps < 1.3)).all()


def test_under_a_scaler_muon_takes_the_same_steps_and_skips_an_overflow():
    grads, found = torch.randn(3, 4, 6), []
    grads[1, 0, 0] = torch.inf
    for scaler, steps in [(torch.amp.GradScaler("cpu"), grads), (torch.amp.GradScaler(enabled=False), grads[::2])]:
        optimizer = Muon([weight := torch.nn.Parameter(torch.eye(4, 6))], lr=0.1)
        for grad in steps:
            optimizer.zero_grad()
            scaler.scale((weight * grad).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
        found.append(weight)
    torch.testing.assert_close(*found)
