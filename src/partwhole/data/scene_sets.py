"""The named sets of scenes. Their training images have neither labels nor masks."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data import digits
from partwhole.data.dataset import DataSet, Split, SplitName, unlabelled
from partwhole.data.glyphs import make_glyph_scenes
from partwhole.data.scenes import Scenes, make_figure_scenes

Makers = dict[str, Callable[[], Split]]
_SEED = 20_210_000


def _glyphs() -> Makers:
    return {
        "train": lambda: unlabelled(make_glyph_scenes(20_000, wholes=2, seed=_SEED).images),
        "validation": lambda: with_masks(make_glyph_scenes(200, seed=_SEED + 1)),
        "test": lambda: with_masks(make_glyph_scenes(500, seed=_SEED + 2)),
        "crowd": lambda: with_masks(make_glyph_scenes(500, wholes=6, seed=_SEED + 3)),
        "fill": lambda: with_hidden_part(make_glyph_scenes(500, wholes=2, seed=_SEED + 4)),
    }


def _figures() -> Makers:
    def mixed() -> Tensor:
        return torch.cat([make_figure_scenes(10_000, wholes=wholes, seed=_SEED + wholes).images for wholes in (1, 2)])

    return {
        "train": lambda: unlabelled(mixed()),
        "validation": lambda: with_masks(make_figure_scenes(200, seed=_SEED + 3)),
        "test": lambda: with_masks(make_figure_scenes(500, seed=_SEED + 4)),
    }


def _digits() -> Makers:
    def mixed() -> Tensor:
        """From pairs alone, which overlap so much, a pair is learned as one whole."""
        source = digits.mnist("train")
        singles, pairs = source.images, digits.digit_pairs(source, 10_000, _SEED).images
        assert isinstance(singles, Tensor) and isinstance(pairs, Tensor)
        return torch.cat([functional.pad(singles[:10_000], [4] * 4), pairs])

    return {
        "train": lambda: unlabelled(mixed()),
        "validation": lambda: digits.digit_pairs(digits.mnist("train"), 200, _SEED + 1),
        "test": lambda: digits.digit_pairs(digits.mnist("test"), 500, _SEED + 2),
    }


SCENE_SETS = {"glyph-scenes": _glyphs, "figure-scenes": _figures, "digit-pairs": _digits}


def open_scenes(name: str, splits: tuple[SplitName, ...]) -> DataSet:
    """Further splits come with the test split."""
    makers = SCENE_SETS[name]()
    train, validation, test = (makers.pop(split) for split in ("train", "validation", "test"))
    return DataSet(
        name,
        (),
        train=train() if "train" in splits else None,
        test=test() if "test" in splits else None,
        validation=validation() if "validation" in splits else None,
        layout="generated",
        others={split: make() for split, make in makers.items() if "test" in splits},
    )


def with_masks(scenes: Scenes, hidden: Tensor | None = None) -> Split:
    masks = {"parts": scenes.parts, "wholes": scenes.wholes, "hidden": hidden}
    return unlabelled(
        scenes.images, masks={name: mask for name, mask in masks.items() if mask is not None and mask.any()}
    )


def with_hidden_part(scenes: Scenes) -> Split:
    """The box around each scene's first part, and one pixel more, is to be filled in."""
    rows, columns = (functional.max_pool1d((scenes.parts == 1).any(axis).float(), 3, 1, 1).bool() for axis in (2, 1))
    return with_masks(scenes, rows[:, :, None] & columns[:, None])
