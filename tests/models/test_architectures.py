import dataclasses
import json
import tomllib
from pathlib import Path

import pytest
import torch
from helpers import assert_close, made_up_profile
from torch.nn import functional

import partwhole
from partwhole import create_model
from partwhole.models import build_model


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_capsnet_has_the_papers_parameters():
    model = create_model("capsnet", image_shape=(1, 28, 28), num_classes=10)
    assert (count(model), count(model) - count(model.decoder)) == (8_215_568, 6_804_224)
    assert model.routed.weight.shape == (1152, 10, 16, 8)


def test_the_cnns_have_the_papers_parameters_or_compacts():
    with torch.device("meta"):
        assert count(create_model("cnn", size="paper")) == 35_445_522
        for shape, classes in [((1, 28, 28), 10), ((3, 96, 128), 4)]:
            cnn, compact = (create_model(name, image_shape=shape, num_classes=classes) for name in ("cnn", "compact"))
            assert count(cnn) == pytest.approx(count(compact) - count(compact.decoder), rel=0.01)
            assert str(cnn.stem) == str(compact.stem)


def test_a_spatial_transformer_starts_as_the_identity_and_can_shift():
    model, images = create_model("stn"), torch.rand(2, 1, 28, 28)
    assert_close([model.warp(images)], [images])
    with torch.no_grad():
        model.locator[-1].bias[2] = torch.tensor(2 / 28).atanh() / 0.03
    assert_close([model.warp(images)[..., :-1]], [images[..., 1:]])


def test_glimpses_name_several_objects_and_learn_where_to_look():
    model, images = create_model("glimpse", num_classes=4, objects=2, width=32), torch.rand(4, 1, 28, 28)
    present, optimizer = (torch.eye(4) + torch.eye(4).roll(1, 1)).bool(), torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(60):
        optimizer.zero_grad()
        sum(model.loss(images, present).values()).backward()
        optimizer.step()
    assert torch.equal(model(images).scores > 0.5, present) and model.emission.weight.grad.any()


def test_capsnet_computes_the_papers_loss_and_its_gradients():
    model, images, labels = create_model("capsnet"), torch.rand(12, 1, 28, 28), torch.arange(12) % 10
    terms = model.loss(images, labels)
    grads = torch.autograd.grad(sum(terms.values()), list(model.parameters()))

    model, images, present = model.double(), images.double(), functional.one_hot(labels, 10)
    features = functional.conv2d(images, model.stem.weight, model.stem.bias).relu()
    primary = functional.conv2d(features, model.primary.conv.weight, model.primary.conv.bias, stride=2)
    children = partwhole.ops.squash(primary.permute(0, 2, 3, 1).reshape(12, 1152, 8))
    capsules = partwhole.ops.dynamic_routing(children, model.routed.weight, iterations=3)
    length = capsules.norm(dim=2)
    margin = (present * (0.9 - length).relu() ** 2 + 0.5 * (1 - present) * (length - 0.1).relu() ** 2).sum() / 12
    drawn = model.decoder.layers((capsules * present[..., None]).flatten(1))
    reconstruction = 0.0005 * (drawn - images.flatten(1)).square().sum() / 12

    assert_close([terms["margin"], terms["reconstruction"]], [margin, reconstruction])
    assert_close(grads, torch.autograd.grad(margin + reconstruction, list(model.parameters())))


@pytest.mark.parametrize(
    ("shape", "classes"), [((1, 8, 8), 2), ((3, 9, 50), 200), ((4, 75, 41), 7), ((2, 130, 100), 196)]
)
def test_compact_fits_a_batch_of_any_shape(shape, classes):
    model = create_model(image_shape=shape, num_classes=classes)
    images, labels = torch.rand(16, *shape), torch.randint(classes, (16,))
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(40):
        optimizer.zero_grad()
        sum(model.loss(images, labels).values()).backward()
        optimizer.step()
    assert torch.equal(model(images).scores.argmax(1), labels)


def test_compact_routes_few_capsules_however_large_the_image():
    model = create_model(image_shape=(1, 227, 300), decoder_widths=(8,))
    assert len(model.routed.weight) <= 7 * 7 * model.config.primary_types


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("resnet", {}, "compact, capsnet"),
        ("capsnet", {"image_shape": (1, 16, 28)}, "17×17"),
        ("capsnet", {"image_shape": (3, 2000, 2000)}, "over the limit"),
        ("glom", {"image_shape": (3, 4000, 4000)}, "image_shape"),
        ("compact", {"image_shape": (28, 28)}, "image_shape"),
        ("compact", {"num_classes": 0}, "num_classes is 0"),
        ("compact", {"iterations": "three"}, "iterations is 'three'"),
        ("compact", {"iteration": 1}, "'iteration' is unknown.*iterations"),
    ],
)
def test_a_bad_config_is_named(name, options, message):
    with pytest.raises(partwhole.InputError, match=message):
        create_model(name, **options)


@pytest.mark.parametrize("name", ["mnist-capsnet", "mnist-matrix", "multimnist"])
def test_our_recipes_for_digits_are_the_defaults(name):
    wanted = tomllib.loads((Path(__file__).parents[2] / f"recipes/{name}.toml").read_text("utf-8"))
    drawings, is_pairs = partwhole.load("mnist").preprocessing.drawings, name == "multimnist"
    profile = made_up_profile(images=57_000, drawings=drawings, multi_label=is_pairs)
    model = build_model(wanted["model"], (1, 28, 28), 10, {}, profile)
    fields = json.loads(json.dumps(dataclasses.asdict(model.config)))
    assert fields.items() >= wanted.get("set", {}).items()
    recipe = model.recipe(profile)
    assert all(
        getattr(recipe, key) == wanted[key] for key in wanted.keys() & {"batch_size", "learning_rate", "schedule"}
    )
    assert all(getattr(recipe.augmentation, key) == value for key, value in wanted.get("augmentation", {}).items())


@pytest.mark.parametrize("size", ["small", "full"])
def test_the_papers_matrix_networks_stay_as_they_are_on_digits(size):
    profile = made_up_profile(images=57_000, drawings=partwhole.load("mnist").preprocessing.drawings)
    model = build_model("matrix", (1, 28, 28), 10, {"size": size}, profile)
    assert (model.config.size, model.config.iterations, model.recipe(profile).batch_size) == (size, 3, 32)
