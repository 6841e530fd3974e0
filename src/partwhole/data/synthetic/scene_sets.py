"""The named sets of scenes. Their training images have neither labels nor masks."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.dataset import DataSet, Split, SplitName, unlabelled
from partwhole.data.synthetic import digits
from partwhole.data.synthetic.glyphs import make_glyph_scenes
from partwhole.data.synthetic.scenes import Scenes, make_figure_scenes

Makers = dict[str, Callable[[], Split]]
_SEED = 20_210_000
_DIGIT_SCENES = 10_000  # training scenes of one digit, and as many of two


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
        """Half are single digits: trained on overlapping pairs alone, GLOM learns each pair as one whole."""
        source = digits.mnist("train")
        singles, pairs = source.images, digits.digit_pairs(source, _DIGIT_SCENES, _SEED).images
        assert isinstance(singles, Tensor) and isinstance(pairs, Tensor)
        return torch.cat([functional.pad(singles[:_DIGIT_SCENES], [4] * 4), pairs])

    def unused() -> Split:
        """The digits of MNIST's training split that are in none of the training scenes."""
        source = digits.mnist("train")
        is_used = torch.arange(len(source)) < _DIGIT_SCENES
        for chosen, _ in digits.random_pairs(source, _DIGIT_SCENES, _SEED):
            is_used[chosen] = True
        return source.take((~is_used).nonzero()[:, 0])

    return {
        "train": lambda: unlabelled(mixed()),
        "validation": lambda: digits.digit_pairs(unused(), 200, _SEED + 1),
        "test": lambda: digits.digit_pairs(digits.mnist("test"), 500, _SEED + 2),
    }


SCENE_SETS = {"glyph-scenes": _glyphs, "figure-scenes": _figures, "digit-pairs": _digits}


def open_scenes(name: str, splits: tuple[SplitName, ...]) -> DataSet:
    """A named set of scenes. Its extra splits, such as `crowd`, are made whenever the test split is."""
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
    """Mark as `hidden` the bounding box of each scene's first part, grown by a pixel. So it is centred on that part."""
    return with_masks(scenes, bounding_boxes(scenes.parts == 1))


def bounding_boxes(masks: Tensor) -> Tensor:
    """For bool (count, height, width), the mask of each one's bounding box, grown by a pixel on every side."""

    def span(is_used: Tensor) -> Tensor:
        is_inside = (is_used.cumsum(1) > 0) & (is_used.flip(1).cumsum(1).flip(1) > 0)
        return functional.max_pool1d(is_inside.float(), 3, 1, 1).bool()

    return span(masks.any(2))[:, :, None] & span(masks.any(1))[:, None]
