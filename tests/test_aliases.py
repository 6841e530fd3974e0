"""Programs that use the names of earlier releases."""

import copy
import dataclasses
import importlib
import math
import pickle

import pytest
import torch
from helpers import TINY

import partwhole
from partwhole.aliases import ALIASES, aliases_of
from partwhole.models import MODELS, Classification, Classifier, Compact, Glom, recipes
from partwhole.storage.run_folder import read_config

GLOM = {"chance": 0.1, "far": 7, "ground": (0.5,), "motion": 2, "near": 3, "sampled": 9, "sight": 1}
RELEASED = {
    "glom": GLOM | {"tightening": 1.5, "tolerance": 0.4, "traced_steps": 6},
    "compact": {"apart": 2, "masking": 0.25, "shared": True, "pooled": True},
    "cnn": {"pooled": True},
    "pretrained": {"apart": 2, "masking": 0.25, "shared": True, "cells": 3, "noise": 0.5},
}


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_field_is_set_read_and_replaced(name, backbone):
    released, names = RELEASED[name], aliases_of(MODELS[name].config_class)
    fixed = {"backbone": backbone, "backbone_side": 32} if name == "pretrained" else {}
    config, default = (partwhole.create_model(name, **fixed, **fields).config for fields in (released, {}))
    assert released.keys() == names.keys()
    for old, value in released.items():
        assert getattr(config, old) == getattr(config, names[old]) == value != getattr(default, old)
        assert getattr(dataclasses.replace(default, **{old: value}), names[old]) == value
    assert pickle.loads(pickle.dumps(config)) == copy.deepcopy(config) == config


def test_two_values_for_one_field_are_refused():
    with pytest.raises(partwhole.InputError, match="masking is another name for mask_ratio"):
        partwhole.create_model(masking=0.1, mask_ratio=0.2)


def test_a_subclass_sets_a_default_by_its_released_name_and_the_user_overrides_it(monkeypatch):
    class Pairs(Compact):
        name = "pairs"

        @classmethod
        def suited(cls, base, profile):
            return super().suited(base, profile) | {"apart": 2}

    monkeypatch.setitem(MODELS, "pairs", Pairs)
    given = ({}, {"apart": 3}, {"decoded_objects": 4})
    assert [partwhole.create_model("pairs", **fields).config.decoded_objects for fields in given] == [2, 3, 4]


def test_em_routing_takes_its_released_keyword():
    inputs = torch.randn(1, 5, 4, 4), torch.rand(1, 5), torch.randn(5, 2, 4, 4), torch.zeros(2), torch.zeros(2)
    old, new = (partwhole.ops.em_routing(*inputs, **{key: 9.0}).poses for key in ("least_variance", "min_variance"))
    assert torch.equal(old, new) and not torch.equal(old, partwhole.ops.em_routing(*inputs).poses)


@pytest.mark.parametrize("module", [name for name in ALIASES if name.startswith("partwhole.")])
def test_a_moved_name_is_imported_from_its_released_module(module):
    imported = {}
    exec(f"from {module} import *", imported)
    for old, path in ALIASES[module].items():
        assert imported[old].__name__ == path.rpartition(".")[2]
    assert not hasattr(importlib.import_module(module), "absent")


def test_curves_are_drawn_from_a_history_alone(run):
    from partwhole.pictures import curves

    assert curves(run.history).startswith(b"\x89PNG")


def test_attributes_that_moved_to_the_tasks_are_still_read_and_set():
    mnist, glom = partwhole.load("mnist"), partwhole.load("glom-glyphs")
    assert (Compact.needs_labels, mnist.needs_labels, Glom.needs_labels, glom.familiar) == (True, True, False, None)
    mnist.familiar = dataclasses.replace(mnist.familiar, least_score=2.0)
    assert mnist.task_state["ood_thresholds"]["min_score"] == mnist.familiar.least_score == 2


def test_flags_and_config_files_take_released_keys(cli, bars, tmp_path):
    (tmp_path / "run.toml").write_text("[set]\nmasking = 0.1\nshared = true\n[augmentation]\nflip = true\nsharp = 0.1")
    flags = ["--set", "masking=0.2", "--set", "stages=[[8]]", "--augmentation", "mirror=true sharp=0.2"]
    assert cli("train", bars, "--config", "run.toml", *flags, "--epochs", 1, "--out", "run").status == 0
    config = read_config("run")
    augmentation = config.training.recipe.augmentation
    assert (config.model_config["mask_ratio"], config.model_config["share_weights"]) == (0.2, True)
    assert (augmentation.hflip, augmentation.vflip, augmentation.skip_affine_prob) == (True, True, 0.2)


def test_resuming_fine_tuning_and_loading_take_released_fields(train, stopped, tmp_path):
    stopped(1, epochs=1, model_options=TINY | {"masking": 0.1})
    run = train(resume=True, model_options=TINY | {"mask_ratio": 0.1})
    tuned = train(start_from=run, epochs=1, model_options={"masking": 0.2}, out=tmp_path / "tuned")
    models = run.model, tuned.model, partwhole.load(run, masking=0.3)
    assert [model.config.mask_ratio for model in models] == [0.1, 0.2, 0.3]


def test_a_classifier_that_lists_no_tasks_trains_through_its_released_hooks(train, monkeypatch):
    batches = []

    class Linear(partwhole.Model):
        name, needs_labels, augments = "linear", True, False
        classify = Classifier.classify

        def __init__(self, config):
            super().__init__(config)
            self.layer = torch.nn.Linear(math.prod(config.image_shape), config.num_classes)

        def recipe(self, profile):
            recipe = recipes.sabour_recipe(profile)
            return dataclasses.replace(recipe, learning_rate=0.01, augmentation=type(recipe.augmentation)(mirror=False))

        def forward(self, images):
            return Classification(self.layer(images.flatten(1)).softmax(1))

        def lesson(self, split, indices):
            batches.append(len(indices))
            return super().lesson(split, indices)

        def examine(self, images, targets, progress):
            scores = self(images).scores
            return {"margin": partwhole.ops.margin_loss(scores, targets)}, scores

    monkeypatch.setitem(MODELS, "linear", Linear)
    run = train(model="linear", model_options={}, epochs=4)
    assert len(batches) > 10 and not Linear.supports_augmentation
    assert partwhole.evaluate(run)["accuracy"] > 0.9
