import json
import sys
import warnings

import onnxruntime
import pytest
import torch

import partwhole
from partwhole.exporting import onnx as onnx_export

OUTPUTS = {"photo-glom": ["states"], "glom": ["states"], "transforming-autoencoder": ["transformed"]}
OUTPUTS |= {name: ["scores"] for name in ("cnn", "stn", "glimpse")}


def test_every_model_runs_in_onnx_runtime_at_any_batch_size(tiny, tmp_path):
    if tiny[0] == "pose":
        pytest.skip("its outputs mean nothing untrained, so tests/tasks/locate exports shipped weights instead")
    model = partwhole.create_model(tiny[0], image_shape=(1, 20, 24), num_classes=3, **tiny[1])
    model.classes = ("ant", "<b>", "çat")
    report = partwhole.export(model, tmp_path / "new/model.onnx")
    assert report["difference"] < 1e-4 and model.training
    session = onnxruntime.InferenceSession(report["path"])
    assert [each.name for each in session.get_outputs()] == OUTPUTS.get(model.name, ["scores", "capsules"])
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == list(model.classes)
    assert json.loads(metadata["preprocessing"])["image_shape"] == [1, 20, 24]
    assert b"site-packages" not in (tmp_path / "new/model.onnx").read_bytes()

    inputs = [torch.rand(11, 1, 20, 24) ** 8, torch.eye(3) + 0.1 * torch.rand(11, 3, 3)][: len(session.get_inputs())]
    inputs[0][0] = 0
    found = session.run(None, {each.name: x.numpy() for each, x in zip(session.get_inputs(), inputs, strict=True)})
    with torch.no_grad():
        expected = model.eval()(*inputs)
    for theirs, ours in zip(found, [expected] if isinstance(expected, torch.Tensor) else expected, strict=False):
        torch.testing.assert_close(torch.from_numpy(theirs), ours, atol=1e-4, rtol=0)


def test_a_file_that_disagrees_is_not_written(tmp_path, monkeypatch):
    model = partwhole.create_model("transforming-autoencoder", capsules=1)
    monkeypatch.setattr(onnx_export, "_difference", lambda *arguments: float("nan"))
    with pytest.raises(partwhole.InputError, match="differ"):
        partwhole.export(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_model_that_cannot_be_traced_gets_a_message(tmp_path):
    model = partwhole.create_model("cnn")
    model.register_forward_pre_hook(lambda module, inputs: inputs if inputs[0].sum() > 0 else None)
    with pytest.raises(partwhole.InputError, match="cannot export this model"):
        partwhole.export(model, tmp_path / "model.onnx")


def test_another_kind_of_file_is_kept_and_a_missing_extra_is_named(run, monkeypatch, tmp_path):
    with pytest.raises(partwhole.InputError, match="no ONNX file"):
        partwhole.export(run.folder, run.folder / "config.json")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(
        partwhole.InputError, match=r'the export extra.*pip install "onnx>=[^;]*"onnxscript>=[\d.]+" adds it'
    ):
        partwhole.export(run.folder, tmp_path / "model.onnx")


def test_a_backbone_whose_grid_does_not_divide_into_cells_is_exported(backbone, tmp_path):
    fields = {"backbone": backbone, "backbone_side": 56, "grid_size": 5, "channel_order": "bgr", "decoder_widths": [4]}
    model = partwhole.create_model("pretrained", image_shape=(3, 30, 40), primary_types=1, iterations=1, **fields)
    assert partwhole.export(model, tmp_path / "model.onnx")["difference"] < 1e-4


def test_replacing_another_models_file_is_announced(tmp_path):
    for name in ("first", "second"):
        partwhole.save(partwhole.create_model("transforming-autoencoder", capsules=1), tmp_path / name)
    (out := tmp_path / "model.onnx").write_text("Another tool's")
    with pytest.warns(UserWarning, match="model.onnx, which held another model"):
        partwhole.export(tmp_path / "first", out)
    first = out.read_bytes()
    with pytest.warns(UserWarning, match="from the run 'first'"):
        partwhole.export(tmp_path / "second", out)
    assert out.read_bytes() != first and str(tmp_path).encode() not in first
    with warnings.catch_warnings(action="error", category=UserWarning):
        partwhole.export(partwhole.load(tmp_path / "second").double(), out)  # the same weights
