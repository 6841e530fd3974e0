import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import assert_close, digit_page, outputs_of, shaken

import partwhole
from partwhole._kernels import int16_linear
from partwhole.models import Compact
from partwhole.nn import RoutedCapsules
from partwhole.nn.convolution import FastConv2d


def settled(name, shape=(1, 20, 20), **fields):
    """With batch statistics, and some negative scales, as training leaves them."""
    model = shaken(partwhole.create_model(name, image_shape=shape, num_classes=3, **fields))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum, module.weight.data[::3] = 1.0, -0.7
    model(torch.rand(8, *shape))
    return model.eval()


def assert_agree(frozen, model, images):
    with torch.no_grad():
        assert_close(outputs_of(frozen, images).values(), outputs_of(model, images).values())


def test_every_model_gives_the_same_outputs_and_refuses_to_train(tiny):
    model = partwhole.create_model(tiny[0], image_shape=(1, 20, 20), num_classes=3, **tiny[1])
    frozen = partwhole.freeze(model)
    assert model.training and any(weight.requires_grad for weight in model.parameters())
    assert_agree(frozen, model.eval(), images := torch.rand(3, 1, 20, 20))
    for misuse in (frozen.train, frozen.requires_grad_, lambda: frozen.loss(images, torch.arange(3))):
        with pytest.raises(RuntimeError, match="frozen model cannot be trained"):
            misuse()
    with pytest.raises(RuntimeError, match="other weights"):
        frozen.load_state_dict(model.state_dict())
    with pytest.raises(RuntimeError, match="other weights"):
        torch.nn.Sequential(frozen).load_state_dict(torch.nn.Sequential(model).state_dict())
    with pytest.raises(partwhole.InputError, match="frozen model cannot be trained"):
        partwhole.train("figures", model=frozen)


@pytest.mark.parametrize(
    ("name", "shape", "fields"),
    [
        ("compact", (1, 28, 28), {}),
        ("compact", (3, 37, 75), {"normalisation": "set", "mean": (0.2, 0.4, 0.6), "global_pool": True}),
        ("compact", (4, 8, 100), {"share_weights": True, "iterations": 1}),
        ("compact", (1, 20, 20), {"routing": "attention"}),
        ("compact", (1, 20, 20), {"none_of_the_above": True}),
        ("compact", (1, 20, 20), {"capsule_layers": 1}),
        ("capsnet", (1, 20, 22), {"channels": 24, "primary_types": 3}),
    ],
)
def test_the_capsule_classifiers_convolutions_are_one_native_call(name, shape, fields, monkeypatch):
    frozen, images = partwhole.freeze(model := settled(name, shape, **fields)), torch.rand(11, *shape)
    assert_agree(frozen, model, images)
    expected = model.classify(images[:2])
    monkeypatch.setattr(FastConv2d, "forward", None)
    if not fields:
        monkeypatch.setattr(RoutedCapsules, "forward", None)
    assert_close([frozen.classify(images[:2])], [expected])
    assert frozen(images[:0]).scores.shape == (0, 3)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(
    ("shape", "fields", "is_native"),
    [
        ((1, 28, 28), {}, True),
        ((3, 37, 75), {"normalisation": "set", "mean": (0.2, 0.4, 0.6), "std": (0.1, 0.2, 0.3)}, True),
        ((2, 7, 41), {"stride": 1}, True),
        ((1, 20, 20), {"global_pool": True}, False),
        ((1, 20, 20), {"capsule_layers": 1}, False),
    ],
)
def test_saliency_maps_are_the_same_from_one_native_forward_pass(shape, fields, is_native, monkeypatch):
    frozen = partwhole.freeze(model := settled("compact", shape, **fields))
    image, parts = torch.rand(shape), torch.arange(4) * (model.routed.matrices().shape[0] // 4)
    expected = model.double().saliency(image.double(), parts)
    if is_native:
        monkeypatch.setattr(FastConv2d, "forward", None)
    assert_close([frozen.saliency(image, parts)], [expected], tolerance=1e-3)
    assert_close([pickle.loads(pickle.dumps(frozen)).saliency(image, parts)], [expected], tolerance=1e-3)


def test_saliency_heeds_backward_hooks_deterministic_mode_and_a_later_cast():
    model, image, parts, seen = settled("compact"), torch.rand(1, 20, 20), torch.arange(2), []
    torch.use_deterministic_algorithms(True)
    try:
        assert partwhole.freeze(model).saliency(image, parts).max() == 1
    finally:
        torch.use_deterministic_algorithms(False)
    with pytest.raises(RuntimeError):
        partwhole.freeze(model).half().saliency(image, parts)
    model.stem[0].register_full_backward_hook(lambda *arguments: seen.append(1))
    partwhole.freeze(model).saliency(image, parts)
    assert seen


def test_a_trained_pose_model_finds_the_same_digits():
    model, page = partwhole.load("pose-digits"), digit_page([("3", partwhole.Frame(40, 40, 70))])[None]
    with torch.no_grad():
        live, frozen = model(page), partwhole.freeze(model)
        frozen.detector.verifier.stem = None  # the native call has replaced it
        frozen = frozen(page)
    assert live.scores[0, 0] > 0.5
    assert_close(frozen, live)


@pytest.mark.parametrize("size", [(1, 1), (18, 50), (28, 28), (61, 139), (40, 200)])
def test_a_frozen_voter_casts_the_same_votes_in_an_image_of_any_size(size):
    model, images = partwhole.load("pose-digits"), torch.rand(2, 1, *size)
    frozen = partwhole.freeze(model)
    with torch.no_grad():
        expected = model.detector.voter(images)
        assert_close(frozen.detector.voter(images), expected)
        assert_close(pickle.loads(pickle.dumps(frozen)).detector.voter(images), expected)


def test_it_is_a_snapshot_that_can_be_copied_saved_and_parsed_with(tmp_path):
    model, images = settled("compact"), torch.rand(2, 1, 20, 20)
    frozen, before = partwhole.freeze(model), copy.deepcopy(model)
    shaken(model, 1)
    partwhole.save(frozen, tmp_path)
    for other in (frozen, copy.deepcopy(frozen), pickle.loads(pickle.dumps(frozen)), partwhole.load(tmp_path)):
        assert_agree(other, before, images)
    assert [node.region for node in frozen.parse(images[0]).nodes] == [n.region for n in before.parse(images[0]).nodes]
    assert_agree(frozen.double(), before.double(), images.double())


def test_threads_may_share_it():
    frozen, batches = partwhole.freeze(settled("compact")), [torch.rand(1 + k % 5, 1, 20, 20) for k in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(frozen.classify, batches)), list(map(frozen.classify, batches)), 1e-6)


def test_hooks_still_run_and_the_reference_serves_without_the_kernels(monkeypatch):
    model, seen, images = settled("compact"), [], torch.rand(2, 1, 20, 20)
    pickled = pickle.dumps(partwhole.freeze(model))
    monkeypatch.setattr("partwhole._kernels.native.load_failure", lambda: "there are none")
    monkeypatch.setattr("partwhole._kernels.native.library", None)
    for frozen in (partwhole.freeze(model), pickle.loads(pickled)):
        assert_agree(frozen, model, images)
    monkeypatch.undo()
    model.stem[0].register_forward_hook(lambda *arguments: seen.append(1))
    partwhole.freeze(model)(images)
    assert seen


def test_a_layer_that_is_used_twice_or_patched_keeps_its_effect():
    model, images = settled("compact"), torch.rand(2, 1, 20, 20)
    model.stem[6] = model.stem[2]
    assert_agree(partwhole.freeze(model), model, images)
    model.stem[9].forward = torch.tanh
    assert_agree(partwhole.freeze(model), model, images)


def test_a_subclass_keeps_its_own_ways():
    class WithInverse(Compact):
        def __init__(self, config):
            super().__init__(config)
            self.stem[0] = FastConv2d(2, 32, 5, 2, 2)

        def parts(self, images):
            return self.primary(self.stem(torch.cat([images, 1 - images], 1)))

    model = WithInverse(settled("compact").config).eval()
    assert_agree(partwhole.freeze(model), model, torch.rand(2, 1, 20, 20))


def test_a_wide_backbone_runs_in_integers_only_when_frozen_or_in_training(tmp_path, bars, monkeypatch):
    calls, call = [], int16_linear.Int16Linear.__call__
    monkeypatch.setattr(int16_linear.Int16Linear, "__call__", lambda *inputs: calls.append(1) or call(*inputs))
    transformers = pytest.importorskip("transformers")
    config = transformers.ViTConfig(
        hidden_size=128, num_hidden_layers=1, num_attention_heads=2, intermediate_size=128, image_size=32, patch_size=8
    )
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path / "wide")
    fields = {"backbone_side": 32, "mean": (0.5,), "std": (0.5,)}
    options = {"backbone": tmp_path / "wide", "model_options": fields, "epochs": 1, "device": "cpu", "quiet": True}
    model = partwhole.train(bars, out=tmp_path / "run", **options).model
    assert bool(calls) == int16_linear.is_available()
    frozen, images = partwhole.freeze(model), torch.rand(2, *model.config.image_shape)
    with torch.no_grad():
        live, rounded = model.encode(images), frozen.encode(images)
        assert torch.equal(live, partwhole.load(tmp_path / "run", device="cpu").encode(images))
        assert torch.equal(rounded, copy.deepcopy(frozen).encode(images))
        assert torch.equal(rounded, live) != int16_linear.is_available()
        assert_close([rounded], [live], 1e-3)
        assert frozen.state_dict().keys() == model.state_dict().keys()
    pixels = torch.rand(1, 3, 32, 32, requires_grad=True)
    assert_close(*(torch.autograd.grad(each.backbone(pixels)[:, 0].sum(), pixels) for each in (frozen, model)))
    assert_close([frozen.double().encode(images.double())], [live])
