"""Backbones are tiny ones with random weights, so that nothing is downloaded."""

import shutil
import sys

import pytest
import torch
import transformers
from helpers import noisy_bar, write_class_folders

import partwhole
from partwhole.models.backbone import IMAGENET, Backbone

LAYERS = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
VISION = {**LAYERS, "image_size": 32, "patch_size": 8}
CONFIGS = {
    "dinov2": transformers.Dinov2Config(**VISION),
    "registers": transformers.Dinov2WithRegistersConfig(**VISION),
    "vit": transformers.ViTConfig(**VISION),
    "grey": transformers.ViTConfig(**VISION, num_channels=1),
    "clip": transformers.CLIPConfig(vision_config=VISION, text_config={**LAYERS, "vocab_size": 8}),
    "resnet": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 32], depths=[1, 1]),
    "text": transformers.BertConfig(**LAYERS, vocab_size=8),
}


def saved_backbone(folder, kind="dinov2"):
    transformers.AutoModel.from_config(CONFIGS[kind]).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("kind", ["dinov2", "registers", "vit", "clip", "resnet"])
def test_a_backbone_gives_a_grid_that_follows_the_image_and_survives_saving(tmp_path, kind):
    backbone, images = Backbone(saved_backbone(tmp_path / "a", kind)).train(), torch.zeros(2, 3, 40, 64)
    images[1, :, 8:16, 48:56] = 5
    features = backbone(images)
    assert features.shape == (2, 32, 5, 8)
    row, column = divmod(int((features[1] - features[0]).norm(dim=0).argmax()), 8)
    assert abs(row - 1) <= 1 and abs(column - 6) <= 1
    backbone.save(tmp_path / "b")
    assert torch.equal(Backbone(tmp_path / "b")(images), features)


def test_a_run_encodes_each_image_once_and_stands_without_the_backbones_source(tmp_path, monkeypatch):
    source, seen, forward = saved_backbone(tmp_path / "source", "resnet"), [], Backbone.forward
    monkeypatch.setattr(Backbone, "forward", lambda self, images: seen.append(len(images)) or forward(self, images))
    options = {"out": tmp_path / "run", "epochs": 60, "model_options": {"feature_noise": 0.1}, "quiet": True}
    run = partwhole.train(write_class_folders(tmp_path / "data"), backbone=source, **options)
    assert 36 <= sum(seen) < 2 * 36
    shutil.rmtree(source)
    images = [noisy_bar(label, 99) for label in range(3)]
    found = partwhole.predict(run.folder, images)
    assert [each.label for each in found] == ["level", "upright", "=cross"]
    assert found == partwhole.predict(run.model, images)
    assert partwhole.evaluate(run.folder)["loss"] == pytest.approx(run.history[-1]["validation_loss"], abs=0.01)

    model = partwhole.load(run.folder)
    tree = model.parse(model.preprocessing.read(images[1], model.config.image_shape))
    assert tree.roots[0].name == "upright"
    assert tree.levels[0].labels.shape == (30, 40)
    assert {node.region.right - node.region.left for node in tree.children(tree.roots[0])} == {10}


def test_a_folder_named_backbone_is_not_overwritten(train, tmp_path):
    with pytest.raises(partwhole.InputError, match="already holds backbone"):
        train(backbone=saved_backbone(tmp_path / "backbone"), out=tmp_path)


def test_given_statistics_replace_the_backbones(tmp_path):
    config = partwhole.create_model("pretrained", backbone=str(saved_backbone(tmp_path)), mean=[0.1]).config
    assert (config.mean, config.std) == ((0.1,), IMAGENET[1])


def test_what_is_no_vision_model_is_explained(tmp_path, monkeypatch):
    with pytest.raises(partwhole.InputError, match="cannot be loaded"):
        Backbone(tmp_path)
    with pytest.raises(partwhole.InputError, match="no such folder"):
        Backbone("./typo")
    with pytest.raises(partwhole.InputError, match="does not take images"):
        Backbone(saved_backbone(tmp_path, "text"))
    shutil.copy(
        saved_backbone(tmp_path / "other", "resnet") / "model.safetensors", saved_backbone(tmp_path / "vit", "vit")
    )
    with pytest.raises(partwhole.InputError, match="has no weights for"):
        Backbone(tmp_path / "vit")
    with pytest.raises(partwhole.InputError, match="cannot take colour images of 8×8"):
        Backbone(saved_backbone(tmp_path / "grey", "grey"))(torch.zeros(1, 3, 8, 8))
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(partwhole.InputError, match="the backbones extra"):
        Backbone(tmp_path)
