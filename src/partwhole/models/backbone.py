"""A frozen vision model from Hugging Face, as a stem."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole.errors import InputError, needs_extra

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(nn.Module):
    """Maps normalised colour images to patch features, (batch, features, rows, columns). It never trains."""

    def __init__(self, source: str | Path) -> None:
        """`source` is a model's name on the Hub, or a folder. No code or pickle from it is run."""
        super().__init__()
        with _loading(source) as transformers, torch.device("cpu"):
            network, report = transformers.AutoModel.from_pretrained(
                _located(source),
                use_safetensors=True,
                trust_remote_code=False,
                dtype=torch.float32,
                output_loading_info=True,
            )
        # A classifier's file has no pooler, which gives no patch features.
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key and "mask_token" not in key):
            raise InputError(f"The backbone {source} has no weights for {missing[0]}; give a complete model.")
        self.network = getattr(network, "vision_model", network).requires_grad_(False).eval()  # CLIP also reads text
        if self.network.main_input_name != "pixel_values":
            raise InputError(f"The backbone {source} does not take images; give one such as facebook/dinov2-small.")
        patch = getattr(self.network.config, "patch_size", None)
        self.source, self.patch = source, patch if isinstance(patch, int) else 32  # a convolutional network's stride
        if getattr(self.network.config, "mask_ratio", 0):
            raise InputError(f"The backbone {source} shuffles its patches; give one such as facebook/dinov2-small.")

    def train(self, mode: bool = True) -> "Backbone":
        return self

    def forward(self, images: Tensor) -> Tensor:
        # Some models take other sizes than their own only when asked, and the others ignore this.
        try:
            features = self.network(pixel_values=images, interpolate_pos_encoding=True).last_hidden_state
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"The backbone {self.source} cannot take colour images of {images.shape[2]}×{images.shape[3]} "
                f"({_first_line(error)}); try a square size such as 224, or another backbone."
            ) from error
        if features.ndim == 3:
            rows, columns = self._grid(images, features.shape[1])
            features = features[:, -rows * columns :].mT.unflatten(2, (rows, columns))
        return functional.layer_norm(features.movedim(1, 3), features.shape[1:2]).movedim(3, 1)

    def _grid(self, images: Tensor, tokens: int) -> tuple[int, int]:
        """Class and register tokens come before the patches. Some models merge patches as they go."""
        for halvings in range(6):
            rows, columns = (-(-(length // self.patch) // 2**halvings) for length in images.shape[2:])
            if 0 <= tokens - rows * columns <= 16:
                return rows, columns
        raise InputError(
            f"The backbone {self.source} gives no grid of patches; give one such as facebook/dinov2-small."
        )

    def save(self, folder: Path) -> None:
        with _loading(self.source):
            self.network.save_pretrained(folder)
        for weights in folder.glob("*.safetensors"):  # which only their owner could read
            shutil.copymode(folder / "config.json", weights)


def pixel_statistics(source: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and standard deviation that the backbone's own preprocessing uses, or else ImageNet's."""
    with _loading(source) as transformers, contextlib.suppress(OSError, KeyError, TypeError):
        stored = transformers.ImageProcessingMixin.get_image_processor_dict(_located(source))[0]
        return tuple(stored["image_mean"]), tuple(stored["image_std"])
    return IMAGENET


def _located(source: str | Path) -> str:
    folder = Path(source).expanduser()
    if not folder.is_dir() and (folder.is_absolute() or str(source).startswith(".")):
        raise FileNotFoundError("there is no such folder")
    return str(folder if folder.is_dir() else source)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


@contextlib.contextmanager
def _loading(source: str | Path) -> Iterator[Any]:
    with needs_extra("backbones", "A backbone"):
        import transformers
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # it would list the classifier's weights as unused
    logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:  # transformers and the Hub's client raise many types
        raise InputError(
            f"The backbone {source} cannot be loaded ({_first_line(error)}); give a Hugging Face vision model's "
            "name, or a folder with its config.json and model.safetensors."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
