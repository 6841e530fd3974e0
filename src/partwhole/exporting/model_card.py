"""A run's README.md, in the form that the Hugging Face Hub shows."""

import json
from pathlib import PurePath
from typing import Any

from partwhole.models.base import Model
from partwhole.storage.run_config import RunConfig
from partwhole.storage.run_files import CARD_MARK
from partwhole.tasks import task_of

_HEAD = "---\nlibrary_name: partwhole\n"
_MAX_CLASSES = 100


def model_card(config: RunConfig, model: Model, history: list[dict[str, Any]]) -> str:
    """Class names and other text of the user's appear only in a JSON block, where Markdown is not rendered."""
    facts: dict[str, Any] = {
        "input (channels, height, width)": model.config.image_shape,
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "classes": [*config.classes[:_MAX_CLASSES], *["…"] * (len(config.classes) > _MAX_CLASSES)],
    }
    if "routing" in config.model_config:
        facts["routing"] = config.model_config["routing"]
    if config.training:
        facts |= {"data": PurePath(config.training.data).name, "images": config.training.images}
        facts["finished"] = config.training.finished
    for last in history[-1:]:
        facts |= {name: round(value, 4) for name, value in last.items() if name.startswith(("epoch", "validation"))}
    lines = ",\n".join(
        f"  {json.dumps(name)}: {json.dumps(value, ensure_ascii=False)}" for name, value in facts.items()
    )
    task = task_of(model)
    return f"""{_HEAD}pipeline_tag: {task.hub_tag}
tags: [pytorch, {config.model}]
---

# A `{config.model}` model

Made with partwhole {config.package_version}. Any scores below are from the training's own validation images.

```json
{{
{lines}
}}
```

With this folder's path, or `hf://OWNER/NAME` once it is on the Hub, as `RUN`:

```sh
partwhole {task.usage}
```

```python
model = partwhole.load("RUN")  # takes floats in [0, 1]
```

{CARD_MARK}
"""
