"""A frozen vision model from Hugging Face, as a source of patch features for any model.

    backbone, statistics = Backbone(source), pixel_statistics(source)
    size = backbone.checked_size(backbone.scaled_size(images.shape[2:], side=224))
    features = backbone.patch_features(images, size, statistics)

A model keeps `statistics` and `size` in its config and calls `save`, so that a stored run needs nothing from `source`.
"""

import contextlib
import math
import shutil
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole.data.transforms.resampling import average_pool
from partwhole.errors import InputError
from partwhole.models.backbone_source import Location, first_line, loading
from partwhole.models.image_processor import ChannelOrder, PixelStatistics, measure_processor
from partwhole.ops.transformer import QuantizedLinear, fast_attention
from partwhole.runtime.transfer import tensor_like

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MAX_EXTRA_TOKENS = 16  # class and register tokens
_MIN_LOCALITY = 1.1  # least ratio of the change in features inside an edited quadrant to the change outside it
_ADVICE = "give one such as facebook/dinov2-small"


class Backbone(nn.Module):
    """Maps normalised colour images to patch features, (batch, features, rows, columns). It never trains."""

    def __init__(self, source: str | Path) -> None:
        """`source` is a folder, or a model on the Hub as `NAME` or `NAME@REVISION`. No code or pickle in it is run."""
        super().__init__()
        self.source, self.network = source, _load_frozen(source)
        self.patch_size, self.commit = _patch_size(self.network.config), Location.of(source).commit()

    def train(self, mode: bool = True) -> "Backbone":
        """Does nothing: dropout and batch normalisation stay in evaluation mode."""
        return self

    def quantize(self) -> list[nn.Linear]:
        """Runs the wide linear layers in 16-bit integers on a CPU, and returns them. Their weights must not change."""
        layers = [
            layer
            for layer in self.network.modules()
            if type(layer) is nn.Linear and "forward" not in vars(layer) and QuantizedLinear.supports(layer.weight)
        ]
        for layer in layers:
            layer.forward = QuantizedLinear(layer.weight, layer.bias)  # type: ignore[assignment, method-assign]
        return layers

    def scaled_size(self, image_size: Sequence[int], side: int) -> tuple[int, int]:
        """A (height, width) in multiples of the patch size, with the image's aspect ratio and about side² pixels."""
        scale = side / math.sqrt(math.prod(image_size))
        height, width = (self.patch_size * max(1, round(scale * length / self.patch_size)) for length in image_size)
        return height, width

    def checked_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """`size` if a trial run gives a grid of patch features, or else the size that the backbone was trained at.

        A backbone that fails at both is refused.
        """
        try:
            self._check_features(size)
        except InputError:
            native = getattr(self.network.config, "image_size", None) or size
            native = (native, native) if isinstance(native, int) else (native[-2], native[-1])
            if native != size:
                self.network = _load_frozen(self.source)  # Swin keeps the window size of a run that failed
                with contextlib.suppress(InputError):
                    self._check_features(native)
                    return native
            raise
        return size

    def patch_features(self, images: Tensor, size: Sequence[int], statistics: PixelStatistics) -> Tensor:
        """Resizes grey or RGB images in [0, 1] to `size`, normalises them, and runs the backbone."""
        return self(_normalised(images, size, statistics))

    def layer_features(
        self, images: Tensor, size: Sequence[int], statistics: PixelStatistics, layers: Sequence[int]
    ) -> list[Tensor]:
        """`patch_features` of several layers. -1 is the last, and a layer before the first is taken as the first."""
        states = self._hidden_states(images := _normalised(images, size, statistics), all_layers=True)
        states = [*states[:-2], states[-1]]  # the last layer is listed both before and after its normalisation
        return [self._as_grid(states[max(layer, -len(states))], images) for layer in layers]

    def forward(self, images: Tensor) -> Tensor:
        return self._as_grid(self._hidden_states(images)[-1], images)

    def _as_grid(self, features: Tensor, images: Tensor) -> Tensor:
        if features.ndim == 3:
            rows, columns = self._grid_size(images, features.shape[1])
            features = features[:, -rows * columns :].mT.unflatten(2, (rows, columns))
        return functional.layer_norm(features.movedim(1, 3), features.shape[1:2]).movedim(3, 1)

    def save(self, folder: Path) -> None:
        with loading(self.source):
            self.network.save_pretrained(folder)
        for weights in folder.glob("*.safetensors"):  # safetensors makes them readable by their owner only
            shutil.copymode(folder / "config.json", weights)

    def _hidden_states(self, images: Tensor, *, all_layers: bool = False) -> list[Tensor]:
        """The last hidden state, preceded by the earlier ones if `all_layers`.

        Each is (batch, tokens, features) or (batch, features, rows, columns).
        """
        # ViTs need interpolate_pos_encoding for sizes other than their native one. Other models ignore it.
        inputs = {"pixel_values": images, "interpolate_pos_encoding": True}
        try:
            if self.network.config.model_type == "hiera":  # its tokens are ordered by window, and not by row
                return [self.network(**inputs, output_hidden_states=True).reshaped_hidden_states[-1].movedim(3, 1)]
            with fast_attention(images):
                outputs = self.network(**inputs, output_hidden_states=all_layers)
            return [*(getattr(outputs, "hidden_states", None) or ()), outputs.last_hidden_state]
        except (torch.OutOfMemoryError, MemoryError):
            raise
        except (TypeError, AttributeError) as error:
            raise InputError(
                f"The backbone {self.source} does not map plain images to features ({first_line(error)}); {_ADVICE}."
            ) from error
        except Exception as error:  # each architecture fails in its own way
            raise InputError(
                f"The backbone {self.source} cannot take colour images of {images.shape[2]}×{images.shape[3]} "
                f"({first_line(error)}); try a square size such as 224, or another backbone."
            ) from error

    def _grid_size(self, images: Tensor, tokens: int) -> tuple[int, int]:
        """The (rows, columns) of patches that account for `tokens`, allowing for class and register tokens.

        Hierarchical models such as Swin halve the grid at each stage, so several strides are tried.
        """
        strides = [(self.patch_size, 2**halvings) for halvings in range(6)] + [(16, 1), (8, 1), (4, 1)]
        for patch, merged in strides:
            rows, columns = (-(-(length // patch) // merged) for length in images.shape[2:])
            if rows * columns and 0 <= tokens - rows * columns <= _MAX_EXTRA_TOKENS:
                return rows, columns
        raise InputError(f"The backbone {self.source} gives no grid of patches; {_ADVICE}.")

    @torch.no_grad()
    def _check_features(self, size: tuple[int, int]) -> None:
        """Refuses a backbone whose features are random, or are not arranged like the image's pixels.

        The batch is one noise image twice, which must give equal features, and two copies with one quadrant replaced,
        whose features must change most in that quadrant.
        """
        with torch.device("cpu"):  # even while the model around it is built on the meta device
            first, second = torch.randn(2, 3, *size, generator=torch.Generator().manual_seed(0))
            images = torch.cat([first.expand(2, -1, -1, -1), second.where(_quadrants(*size)[:, None], first)])
            layers = self._hidden_states(images.to(next(self.network.parameters())), all_layers=True)
            features = layers[-1]
            if features.ndim not in (3, 4) or not features.isfinite().all():
                raise InputError(f"The backbone {self.source} gives no grid of finite features; {_ADVICE}.")
            if (features[1] - features[0]).abs().max() > 1e-2 * features[0].abs().max():
                raise InputError(f"The backbone {self.source} shuffles its patches; {_ADVICE}.")
            if features.ndim == 4:
                rows, columns = features.shape[2:]
                is_grid = abs(rows * size[1] - columns * size[0]) <= sum(size)  # same aspect ratio, within one cell
            else:
                # Attention spreads a change over all tokens, so use the earliest layer with this many tokens.
                tokens = next(each for each in layers if each.shape[:-1] == features.shape[:-1]).cpu().double()
                is_grid = _is_local(tokens[2:] - tokens[0], *self._grid_size(images, tokens.shape[1]))
        if not is_grid:
            raise InputError(f"The features of the backbone {self.source} are not laid out as the image is; {_ADVICE}.")


@contextlib.contextmanager
def quantized_backbones(model: nn.Module) -> Iterator[None]:
    """Inside the block, the model's backbones give the features that they will give once it is frozen."""
    layers = [layer for each in model.modules() if isinstance(each, Backbone) for layer in each.quantize()]
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def pixel_statistics(source: str | Path) -> PixelStatistics:
    """The normalisation of the backbone's image processor, or ImageNet's with a warning if it has no processor."""
    if statistics := measure_processor(source):
        return statistics
    warnings.warn(
        f"The backbone {source} has no preprocessor_config.json, so ImageNet's mean and std are assumed; add that "
        "file, or set the model's mean and std.",
        stacklevel=1,  # one location, so that it is shown once however often the model is built
    )
    return PixelStatistics(*IMAGENET)


def completed_statistics(
    source: str | Path, mean: tuple[float, ...], std: tuple[float, ...], channel_order: ChannelOrder | None
) -> PixelStatistics:
    """Fills whichever of the three are not given from the backbone's image processor."""
    measured = None
    if not (mean and std):
        measured = pixel_statistics(source)
    elif channel_order is None:
        with contextlib.suppress(InputError):  # setting mean and std must work even when the processor does not
            measured = measure_processor(source)
    measured = measured or PixelStatistics(mean, std)
    return PixelStatistics(mean or measured.mean, std or measured.std, channel_order or measured.channel_order)


def _normalised(images: Tensor, size: Sequence[int], statistics: PixelStatistics) -> Tensor:
    mean, std = (tensor_like(values, images).view(-1, 1, 1) for values in (statistics.mean, statistics.std))
    # Antialiasing is not implemented for half precision on the CPU.
    promoted = images.to(torch.promote_types(images.dtype, torch.float32))
    scaled = functional.interpolate(promoted, list(size), mode="bicubic", antialias=True).to(images.dtype)
    scaled = scaled.expand(-1, 3, -1, -1)
    return ((scaled.flip(1) if statistics.channel_order == "bgr" else scaled) - mean) / std


def _load_frozen(source: str | Path) -> Any:
    with loading(source) as transformers, torch.device("cpu"):
        location = Location.of(source)
        network, report = transformers.AutoModel.from_pretrained(
            location.name,
            revision=location.revision or "main",
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
        )
    # Many checkpoints omit the pooler and the mask token. Patch features use neither.
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key and "mask_token" not in key):
        raise InputError(f"The backbone {source} has no weights for {missing[0]}; give a complete model.")
    # Image-text models such as CLIP also have a text encoder, which is dropped.
    network = getattr(network, "vision_model", network).requires_grad_(False).eval()
    if getattr(network, "main_input_name", "pixel_values") != "pixel_values":
        raise InputError(f"The backbone {source} does not take images; {_ADVICE}.")
    # The loaded tensors are memory-mapped, and Windows cannot replace a file while it is mapped.
    network.load_state_dict({key: tensor.clone() for key, tensor in network.state_dict().items()}, assign=True)
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.AdaptiveAvgPool2d):
            network.set_submodule(name, _AveragePool(layer.output_size))
    return network


def _patch_size(config: Any) -> int:
    """The side of a patch. Without square, non-overlapping patches it is 32, the usual total stride of a CNN."""
    patch = getattr(config, "patch_size", None)
    if isinstance(patch, list | tuple) and len(patch) == 2 and patch[0] == patch[1]:
        patch = None if hasattr(config, "patch_stride") else patch[0]
    return patch if isinstance(patch, int) else 32


def _quadrants(rows: int, columns: int) -> Tensor:
    """Masks (2, rows, columns) of the top right and the bottom left."""
    top, left = torch.arange(rows)[:, None] < rows / 2, torch.arange(columns) < columns / 2
    return torch.stack([top & ~left, ~top & left])


def _is_local(changes: Tensor, rows: int, columns: int) -> bool:
    """Whether `changes` (2, tokens, features) are largest inside `_quadrants`. A grid too small to test passes."""
    amounts, inside = changes[:, -rows * columns :].abs().mean(2), _quadrants(rows, columns).flatten(1)
    return min(rows, columns) <= 4 or bool(amounts[inside].mean() >= _MIN_LOCALITY * amounts[~inside].mean())


class _AveragePool(nn.Module):
    """Replaces the backbone's own adaptive pooling, which MPS and ONNX support only when the sizes divide."""

    def __init__(self, size: Any) -> None:
        super().__init__()
        self.size = size

    def forward(self, features: Tensor) -> Tensor:
        return average_pool(features, self.size)
