"""Config fields and keywords under the names of earlier releases."""

import copy
import dataclasses
import pickle

import pytest
import torch

import partwhole
from partwhole.aliases import aliases_of
from partwhole.models import MODELS, Compact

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
