"""Copy a run into the package as shipped weights: python scripts/ship_weights.py RUN NAME"""

import json
import sys
from pathlib import Path

import safetensors.torch

from partwhole.storage.run_folder import CONFIG, SHIPPED, WEIGHTS, load

run, name = sys.argv[1:]
folder = SHIPPED / name
folder.mkdir(parents=True, exist_ok=True)
config = json.loads(Path(run, CONFIG).read_bytes())
for fields in (config["model_config"], config["training"]["options"]["model_options"]):
    if "cache" in fields:  # a folder on the machine that trained it
        fields["cache"] = None
(folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n")
# Matrices in half precision halve the size. Running statistics need their range and precision.
learned = dict(load(run).trainable_module.named_parameters())
tensors = safetensors.torch.load_file(Path(run, WEIGHTS))
(folder / WEIGHTS).write_bytes(
    safetensors.torch.save({key: t.half() if t.ndim > 1 and key in learned else t for key, t in tensors.items()})
)
