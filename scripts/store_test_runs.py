"""Add a tiny run to tests/stored for each model that has none: PYTHONPATH=tests python scripts/store_test_runs.py

Those that are there stand for users' runs, and are never made again. A change of format adds a migration instead.
"""

import os
import shutil
import tempfile
from pathlib import Path

import safetensors.torch
import torch
import transformers
from helpers import TINY_FIELDS, WITH_BACKBONE, outputs_of, stored_data

import partwhole
from partwhole.storage.migration import FORMAT_VERSION

root = Path("tests/stored", f"version-{FORMAT_VERSION}").resolve()
with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)  # so that no run records a path of this machine
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    transformers.AutoModel.from_config(config).save_pretrained("tiny-resnet")
    for name, fields in TINY_FIELDS.items():
        if (root / name).exists():
            continue
        fields = fields | ({"backbone": "tiny-resnet"} if name in WITH_BACKBONE else {})
        images, labels = stored_data(18 if name == "capsnet" else 14)
        partwhole.train((images, labels), model=name, out=name, epochs=3, model_options=fields, device="cpu")
        shutil.copytree(name, root / name, ignore=shutil.ignore_patterns("*.png", "*.gif"))
        with partwhole.backend("reference"), torch.no_grad():
            expected = outputs_of(partwhole.load(name), images[:2] / 255) | {"images": images[:2] / 255}
        safetensors.torch.save_file(expected, root / f"{name}.expected.safetensors")
