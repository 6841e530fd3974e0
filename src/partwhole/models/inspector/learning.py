"""Learning a piece from good images, in one pass and with no gradients."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data import Split
from partwhole.data.rows import DiskArray, spool
from partwhole.errors import InputError
from partwhole.geometry import similarity_matrix, transform_points
from partwhole.models.inspector import calibration, parts, template
from partwhole.models.inspector.appearance import farthest_points
from partwhole.models.inspector.head import PREVIEW_SIDE, Head, Patches
from partwhole.models.inspector.registration import crop
from partwhole.runtime.display import Display

if TYPE_CHECKING:
    from partwhole.models.inspector.model import Inspector

_TEMPLATE_IMAGES, _PART_CROPS, _PROJECTION_IMAGES = 12, 16, 48
_MAX_CALIBRATION_IMAGES = 1000
_FOREGROUND_PATCHES = 400
_MAX_SHIFT = 1.5  # of the crops from which the parts are learned, in patches
_MIN_RELATIVE_MATCH = 0.4  # as a share of the good pieces' usual match
_BACKGROUND_WEIGHT = 0.35  # if it is plain: dust or a shadow is no defect, but a burr or a loose part is
_FIRST_LAYER_WEIGHT = 1.7  # the last layer knows a part as one thing, but blurs its outline
_SUMMARY_CELLS = 6


class Learned(NamedTuple):
    indices: list[int]  # of the images that were scored
    scores: Tensor  # each by the other images alone
    examples: list[int]  # the images that are kept whole
    empty: list[int]  # those in which no piece was found, and which were left out


class _Encoded(NamedTuple):
    features: Tensor | DiskArray  # half (images, rows, columns, features)
    colors: Tensor
    is_in_view: Tensor
    poses: Tensor

    def __call__(self, indices: list[int]) -> Patches:
        return Patches(self.features[torch.tensor(indices)].float(), self.colors[indices], self.is_in_view[indices])


@torch.no_grad()
def learn(model: "Inspector", good: Split, display: Display) -> Learned:
    """Replaces the model's config and head. Only the backbone and the registration run on its device."""
    piece = _learn_frame(model, _images(model, good, _sample(len(good), _TEMPLATE_IMAGES)))
    encoded, matches = _encode(model, good, display)
    head = model.head
    head.min_match = (_MIN_RELATIVE_MATCH * matches.median()).to(head.min_match)
    kept = (matches >= _MIN_RELATIVE_MATCH * matches.median()).nonzero()[:, 0].tolist()
    if len(kept) < 2:
        raise InputError("Only one of the good images shows a piece; give at least two that do, better eight.")
    with display.counting("Finding the parts", _PART_CROPS) as advance:
        classifier, part_map = _learn_parts(model, good, encoded.poses, kept, piece, advance)

    device, head = model.device, head.cpu()
    head.classifier, head.part_map = classifier, part_map.byte()
    sample = encoded([kept[k] for k in _sample(len(kept), _PROJECTION_IMAGES)]).features
    head.appearance.fit_projection(sample)
    head.arrangement.fit_projection(sample)
    with display.counting("Choosing the patches to keep", len(kept)) as advance:

        def patches() -> Iterator[Tensor]:
            for index in kept:
                yield encoded([index]).features[0][head.mask > 0]
                advance(1)

        sources = torch.tensor(kept)[head.appearance.fit_memory(patches(), model.config.memory)]
    examples = _learn_arrangement(head, encoded, kept)
    size = PREVIEW_SIDE * head.grid[0], PREVIEW_SIDE * head.grid[1]
    previews = [crop(good.batch(slice(k, k + 1))[0], encoded.poses[k, None], head.box, size) for k in examples]
    head.previews = (255 * torch.cat(previews)).round().clamp(0, 255).byte()

    scored, errors = [kept[k] for k in _sample(len(kept), _MAX_CALIBRATION_IMAGES)], []
    with display.counting("Scoring each image by the others", len(scored)) as advance:
        for index in scored:
            is_own, left_out = sources == index, examples.index(index) if index in examples else None
            errors.append(head(encoded([index]), None if is_own.all() else is_own, left_out).errors)
            advance(1)
    scores = calibration.calibrate(head, torch.cat(errors))

    counts: dict[str, Any] = {
        "kept_patches": len(sources),
        "kept_examples": len(examples),
        "parts": len(classifier.bias) - 1,
    }
    model.config = head.config = dataclasses.replace(model.config, **counts)
    head.to(device)
    return Learned(scored, scores, examples, sorted(set(range(len(good))) - set(kept)))


def _sample(total: int, count: int) -> list[int]:
    """A fixed random sample, since an even stride could fall in step with the order of the variants."""
    return torch.randperm(total, generator=torch.Generator().manual_seed(0))[:count].sort().values.tolist()


def _images(model: "Inspector", good: Split, indices: list[int]) -> Tensor:
    return good.batch(torch.tensor(indices))[0].to(model.device)


def _learn_frame(model: "Inspector", images: Tensor) -> Tensor:
    """Gives the model a new head, and returns a soft mask of the piece within its box."""
    config, alignment = model.config, None
    if config.align:
        layers = zip(*(model.foreground_layers(image[None], _FOREGROUND_PATCHES) for image in images), strict=True)
        if (masks := template.foreground([torch.cat(each).float().cpu() for each in layers])) is not None:
            alignment = template.learn_alignment(images.cpu(), masks, always=config.align is True)
    box = (alignment.registration.box.height, alignment.registration.box.width) if alignment else None
    model.config = dataclasses.replace(config, box=box, kept_patches=0, kept_examples=0, parts=0)
    model.head = head = Head(model.config, sum(model.widths))
    if alignment:
        head.registration = alignment.registration
        covered = functional.adaptive_avg_pool2d(alignment.piece[None], head.grid)[0] > 0.5
        head.mask = covered.float().clamp(min=_BACKGROUND_WEIGHT if alignment.is_plain else 0)
    head.to(images.device)
    return alignment.piece if alignment else torch.ones(1, 1)


def _encode(model: "Inspector", good: Split, display: Display) -> tuple[_Encoded, Tensor]:
    """And each image's match, from `find_frames`."""
    rest = []
    with display.counting("Computing the features", len(good)) as advance:

        def features() -> Iterator[Tensor]:
            for index in range(len(good)):
                poses, matches = model.find_frames(images := _images(model, good, [index]))
                grid, *others = model.describe(images, poses)
                rest.append([each.cpu() for each in (*others, poses, matches)])
                yield grid.half().cpu()
                advance(1)

        stored = spool(features())
    colors, is_in_view, poses, matches = (torch.cat(each) for each in zip(*rest, strict=True))
    return _Encoded(stored, colors, is_in_view, poses), matches


def _learn_parts(
    model: "Inspector", good: Split, poses: Tensor, kept: list[int], piece: Tensor, advance: Callable[[int], object]
) -> tuple[parts.PartClassifier, Tensor]:
    head, generator = model.head, torch.Generator().manual_seed(0)
    shifts = _MAX_SHIFT * (2 * torch.rand(_PART_CROPS, 2, generator=generator) - 1)
    shifts[0] = 0  # so that every place is seen
    patch = torch.tensor([head.box.width / head.grid[1], head.box.height / head.grid[0]])
    chosen, crops = _sample(len(kept), _PART_CROPS), []
    for number, shift in enumerate(shifts):
        pose = poses[index := kept[chosen[number % len(chosen)]]].clone()
        pose[:2] = transform_points(shift * patch, similarity_matrix(*pose))
        crops.append(model.describe(_images(model, good, [index]), pose[None].to(model.device)))
        advance(1)
    features, colors, _ = (torch.cat(each).float().cpu() for each in zip(*crops, strict=True))

    shape = 2, model.config.image_shape[0], *model.encoder.input_size(head.grid)
    noise = 0.2 * torch.rand(shape, generator=generator) + 0.8 * torch.rand(*shape[:2], 1, 1, generator=generator)
    positional = parts.positional_axes(model.features(noise.to(model.device)).float().cpu(), model.widths)
    placeless = features - features @ positional @ positional.T
    placeless[..., : model.widths[0]] *= _FIRST_LAYER_WEIGHT
    part_map = parts.discover(placeless, colors, shifts, piece, model.config.part_distance)
    targets = parts.patch_targets(part_map, shifts)
    targets = parts.with_loose_parts(targets, placeless, colors, model.config.part_distance)
    classifier = parts.PartClassifier(features.shape[3] + colors.shape[3], targets.shape[3] - 1)
    classifier.fit(features, colors, targets, positional)
    return classifier, part_map


def _learn_arrangement(head: Head, encoded: _Encoded, kept: list[int]) -> list[int]:
    grids = (head.layouts(encoded([index]))[1].movedim(3, 1) for index in kept)
    summaries = torch.cat([functional.adaptive_avg_pool2d(each, _SUMMARY_CELLS).flatten(1) for each in grids])
    # Pieces that are far apart, so that a rare variant is among them.
    examples = sorted(kept[k] for k in farthest_points(summaries, head.config.examples).tolist())
    pairs = (head.layouts(encoded([index])) for index in examples)
    head.example_parts, layouts = (torch.cat(each) for each in zip(*pairs, strict=True))
    head.arrangement.fit(layouts)
    return examples
