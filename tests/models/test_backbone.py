"""A backbone's source, image processor and trial run. All are tiny with random weights: nothing is downloaded."""

import json
import shutil
import warnings
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch.nn import functional

import partwhole
from partwhole.models.backbone import IMAGENET, Backbone, pixel_statistics

LAYERS = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
VISION = {**LAYERS, "image_size": 32, "patch_size": 8}
HIERA = {"embed_dim": 8, "image_size": [64, 64], "depths": [1] * 4, "num_heads": [1] * 4}
RESNET = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
FIRST, SECOND = "a" * 40, "b" * 40


def saved(folder, config=RESNET, processor=None):
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    if processor is not None:
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def built(source, image_shape=(3, 32, 32), **fields):
    fields = {"backbone_side": 32, "primary_types": 1, "decoder_widths": [4]} | fields
    return partwhole.create_model("pretrained", backbone=str(source), image_shape=image_shape, **fields).eval()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {}),
        ("ViT", {"do_normalize": False, "image_mean": [0.4] * 3, "image_std": [0.2] * 3}),
        ("ViT", {"image_mean": 0.3, "image_std": 0.1}),
        ("ViT", {"do_rescale": False, "image_mean": [100, 110, 120], "image_std": [1, 2, 3]}),
        ("MobileViT", {}),
        ("EfficientNet", {"include_top": True, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("CLIP", {}),
    ],
)
def test_a_stored_backbone_is_fed_what_its_own_processor_gives(tmp_path, kind, settings):
    source = saved(tmp_path / "source", processor={"image_processor_type": f"{kind}ImageProcessor", **settings})
    image = Image.new("RGB", (32, 32), (200, 30, 90))
    expected = transformers.AutoImageProcessor.from_pretrained(source)(image, return_tensors="pt")["pixel_values"]
    partwhole.save(built(source), tmp_path / "run")
    shutil.rmtree(source)
    model, fed = partwhole.load(tmp_path / "run"), []
    model.backbone.register_forward_pre_hook(lambda module, inputs: fed.append(inputs[0]))
    model(torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 255)
    torch.testing.assert_close(fed[0][0, :, 9, 9], expected[0, :, 99, 99].float(), atol=1e-3, rtol=1e-4)


def test_a_processor_that_needs_torchvision_is_followed_without_it(tmp_path):
    settings = {"image_processor_type": "DINOv3ViTImageProcessorFast", "image_mean": 0.3, "image_std": [0.1, 0.2, 0.4]}
    assert pixel_statistics(saved(tmp_path, processor=settings)) == ((0.3,) * 3, (0.1, 0.2, 0.4), "rgb")


def test_given_statistics_keep_the_processors_channel_order(tmp_path):
    source = saved(tmp_path, processor={"image_processor_type": "MobileViTImageProcessor"})
    assert built(source, mean=[0], std=[1]).config.channel_order == "bgr"
    assert built(source, channel_order="rgb").config.channel_order == "rgb"


def test_a_run_stored_without_a_channel_order_stays_rgb(tmp_path):
    """Format version 1 fed every backbone RGB, and its weights were trained on that."""
    source = saved(tmp_path / "source", processor={"image_processor_type": "MobileViTImageProcessor"})
    model, images = built(source, channel_order="rgb"), torch.rand(2, 3, 32, 32)
    partwhole.save(model, tmp_path / "run")
    config = json.loads((tmp_path / "run/config.json").read_text())
    del config["model_config"]["channel_order"]
    (tmp_path / "run/config.json").write_text(json.dumps(config))
    assert torch.equal(partwhole.load(tmp_path / "run").encode(images), model.encode(images))
    assert not torch.equal(built(source).encode(images), model.encode(images))


def test_encoding_gives_the_values_of_adaptive_pooling_where_the_sizes_do_not_divide(tmp_path):
    model = built(saved(tmp_path, processor={"image_mean": 0.5}), (3, 30, 40), backbone_side=56, grid_size=5)
    patches = []
    model.backbone.register_forward_hook(lambda module, inputs, output: patches.append(output))
    encoded = model.encode(torch.rand(2, 3, 30, 40))
    assert all(side % 5 for side in patches[0].shape[2:])
    pooled = [pool(patches[0], 5) for pool in (functional.adaptive_avg_pool2d, functional.adaptive_max_pool2d)]
    torch.testing.assert_close(encoded, (torch.cat(pooled, 1) / 2).sigmoid())


def test_a_backbones_own_adaptive_pooling_is_replaced_by_an_equal_one(tmp_path):
    stages = {"depths": [1], "hidden_sizes": [8], "num_encoder_blocks": 1, "linear_attention": True}
    source, images = saved(tmp_path, transformers.PvtV2Config(**stages)), torch.rand(1, 3, 40, 48)
    original, network = transformers.AutoModel.from_pretrained(source), Backbone(source).network
    assert [("AdaptiveAvgPool2d" in repr(each)) for each in (original, network)] == [True, False]
    torch.testing.assert_close(network(images).last_hidden_state, original(images).last_hidden_state)


def test_a_missing_processor_is_announced_and_an_unusable_one_refused(tmp_path):
    with pytest.warns(UserWarning, match="ImageNet's mean and std are assumed"):
        assert pixel_statistics(saved(tmp_path)) == (*IMAGENET, "rgb")
    for settings in ("{", '{"image_std": -1}', '{"image_mean": [0, 1]}', '{"do_flip_channel_order": true}'):
        (tmp_path / "preprocessor_config.json").write_text(settings)
        with pytest.raises(partwhole.InputError, match=r"image processor .* cannot be used"):
            pixel_statistics(tmp_path)
    assert built(tmp_path, mean=[0.1], std=[0.2]).config.mean == (0.1,)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The Hub's cache, offline, with two commits of owner/tiny. That of the main branch lacks its processor."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "models--owner--tiny"
    saved(repository / "snapshots" / FIRST, processor={"image_mean": 0.1, "image_std": 0.2})
    saved(repository / "snapshots" / SECOND)
    (repository / "refs").mkdir()
    (repository / "refs/v1").write_text(FIRST)
    (repository / "refs/main").write_text(SECOND)
    return repository


@pytest.mark.parametrize("revision", ["v1", FIRST])
def test_a_revision_chooses_weights_and_processor_and_its_commit_is_stored(cache, tmp_path, revision):
    partwhole.save(built(f"owner/tiny@{revision}"), tmp_path / "run")
    model, images = partwhole.load(tmp_path / "run"), torch.rand(1, 3, 32, 32)
    assert (model.config.backbone_commit, model.config.mean) == (FIRST, (0.1,) * 3)
    assert torch.equal(model.backbone(images), Backbone(cache / "snapshots" / FIRST)(images))


def test_offline_a_processor_that_was_never_downloaded_is_not_guessed(cache):
    with pytest.raises(partwhole.InputError, match="image processor of the backbone owner/tiny cannot be used"):
        built("owner/tiny")
    for source in ("owner/tiny@v2", "owner/tiny@"):
        with pytest.raises(partwhole.InputError, match="cannot be loaded"):
            built(source)
    (cache / ".no_exist" / SECOND).mkdir(parents=True)  # where the Hub's client notes a 404
    for name in ("preprocessor_config.json", "processor_config.json"):
        (cache / ".no_exist" / SECOND / name).touch()
    with pytest.warns(UserWarning, match="has no preprocessor_config"):
        assert built("owner/tiny").config.backbone_commit == SECOND


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mapped files")
def test_the_weights_file_is_not_kept_mapped(tmp_path):
    backbone = Backbone(saved(tmp_path))
    assert str(backbone.source) not in Path("/proc/self/maps").read_text()
    assert not any(weight.requires_grad for weight in backbone.parameters())


def test_a_folders_name_may_hold_an_at_sign(tmp_path):
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert built(saved(tmp_path / "net@2", processor={"image_mean": 0.5})).config.backbone_commit is None


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (transformers.ViTMAEConfig(**VISION, mask_ratio=0.0), "shuffles its patches"),
        (transformers.ViTMAEConfig(**VISION, mask_ratio=0.75), "shuffles its patches"),
        (transformers.Siglip2VisionConfig(**LAYERS, patch_size=8, num_patches=16), "does not map plain images"),
        (transformers.YolosConfig(**VISION | {"image_size": [64, 64]}, num_detection_tokens=12), "not laid out"),
    ],
    ids=["mae-0", "mae", "naflex", "yolos"],
)
def test_a_backbone_that_gives_no_map_of_the_image_is_refused(tmp_path, config, cause):
    with pytest.raises(partwhole.InputError, match=cause):
        built(saved(tmp_path, config), backbone_side=64)


@pytest.mark.parametrize(
    ("config", "size"),
    [
        (transformers.HieraConfig(**HIERA), (64, 64)),
        (transformers.HieraConfig(**HIERA, num_query_pool=2), (64, 64)),
        (transformers.SwinConfig(embed_dim=8, depths=[1, 1], num_heads=[1, 1], window_size=2), None),
        (transformers.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4), (224, 224)),
        (transformers.ViTConfig(**VISION | {"patch_size": [16, 16]}), (32, 32)),
    ],
    ids=["hiera", "hiera-windows", "swin", "swin-small-grid", "two-sides"],
)
def test_features_lie_where_their_pixels_do_at_a_size_that_the_backbone_takes(tmp_path, config, size):
    model = built(saved(tmp_path / "source", config, {"image_mean": 0.5}), (3, 48, 64), backbone_side=96, grid_size=2)
    assert model.config.backbone_size == size
    partwhole.save(model, tmp_path / "run")
    images = torch.rand(1, 3, 48, 64).repeat(2, 1, 1, 1)
    images[1, :, :20, 36:] = 1
    features = partwhole.load(tmp_path / "run").encode(images)
    assert (features[1] - features[0]).norm(dim=0).argmax() == 1
