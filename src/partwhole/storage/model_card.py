"""A run's README.md, in the form that the Hugging Face Hub shows."""

import json
from pathlib import Path, PurePath
from typing import Any

from partwhole.models.base import Model
from partwhole.storage.run_config import RunConfig

_HEAD = "---\nlibrary_name: partwhole\n"
_LAST = "<!-- partwhole rewrites this card for as long as this line is here. -->\n"
_MOST_CLASSES = 100


def model_card(config: RunConfig, model: Model, history: list[dict[str, Any]]) -> str:
    """Users' text stands only inside a block of JSON, where it stays text."""
    facts: dict[str, Any] = {
        "input (channels, height, width)": model.config.image_shape,
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "classes": [*config.classes[:_MOST_CLASSES], *["…"] * (len(config.classes) > _MOST_CLASSES)],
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
    task, verb = ("image-classification", "predict") if model.needs_labels else ("image-feature-extraction", "explore")
    return f"""{_HEAD}pipeline_tag: {task}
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
partwhole {verb} RUN{" IMAGE" * model.needs_labels}
```

```python
model = partwhole.load("RUN")  # takes floats in [0, 1]
```

{_LAST}"""


def may_replace(path: Path) -> bool:
    """Any other README is the user's."""
    return not path.exists() or (path.is_file() and _LAST.strip().encode() in path.read_bytes())
