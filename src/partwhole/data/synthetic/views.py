"""Scenes with known frames, composed from images that each show one upright object.

Everything runs on the CPU, and draws from PyTorch's global generator.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.synthetic.textures import dead_leaves, random_crops
from partwhole.data.transforms.matting import Matte, matte
from partwhole.geometry import similarity_matrix

OBJECTS_PER_SCENE = 4
_DISTRACTORS_PER_SCENE = 2
_EMPTY_SLOT_PROB = 0.3  # leaves room for clutter, of which drawings have little and so need half as much


class SceneTargets(NamedTuple):
    labels: Tensor  # int64 (scenes, objects), or -1 for an empty slot
    frames: Tensor  # (scenes, objects, 4): x, y, angle and log scale
    masks: Tensor  # (scenes, objects, height, width): how much of each pixel shows the object


@dataclass(frozen=True, kw_only=True)
class SceneStyle:
    max_angle: float = 180.0
    max_log_scale: float = 0.25  # objects are scaled by up to this, either way
    drawings: bool = False  # strokes on black, which add up and get no cluttered background
    color_jitter: float = 1.0
    distortion: float = 1.0
    occlusion_prob: float = 0.4
    backgrounds: Tensor | None = None  # the user's, (count, channels, side, side)


def compose_scenes(images: Tensor, labels: Tensor, extents: Tensor, style: SceneStyle) -> tuple[Tensor, SceneTargets]:
    """Scenes of twice the images' side, each with up to four of them in random frames, among clutter.

    Args:
        images: (count, channels, side, side). Each is used once.
        labels: (count,).
        extents: (count, 2): the share of the width and height that is the photo, and not padding.
        style: how the objects vary.
    """
    scenes, side = math.ceil(len(images) / OBJECTS_PER_SCENE), images.shape[3]
    slots = torch.randperm(scenes * OBJECTS_PER_SCENE)
    is_empty = (slots >= len(images)) | (torch.rand(len(slots)) < _EMPTY_SLOT_PROB / (1 + style.drawings))
    slots = slots % len(images)
    images, labels, extents = images[slots], labels[slots].masked_fill(is_empty, -1), extents[slots]
    # One photo cannot tell a shadow from a faint part of the object, so each view is cut out differently.
    tightness = 0.0 if style.drawings else _uniform(-0.4, 1.2, len(images)).clamp(0, 1)
    mattes = matte(images, extents, style.drawings, tightness)

    objects = _object_layers(images, mattes, style) * ~is_empty.view(-1, 1, 1, 1)
    frames = _slot_frames(scenes, side, style)
    objects = _placed(objects, frames, style.distortion).unflatten(0, (scenes, -1))
    distractors = _placed(*_distractors(images, mattes, scenes, style), 1.0).unflatten(0, (scenes, -1))

    canvas = _backgrounds(mattes.color[::OBJECTS_PER_SCENE], 2 * side, style)
    for layer in (*distractors.unbind(1), *objects.unbind(1)):
        canvas = canvas.maximum(layer[:, :-2]) if style.drawings else canvas * (1 - layer[:, -2:-1]) + layer[:, :-2]
    masks = objects[:, :, -1].clone()
    for upper in range(1, OBJECTS_PER_SCENE):
        masks[:, :upper] *= 1 - objects[:, upper, -2:-1]
    canvas = canvas + _uniform(0, 0.03, scenes) * _chance(0.5, scenes) * torch.randn_like(canvas)
    return canvas.clamp(0, 1), SceneTargets(labels.view(scenes, -1), frames.view(scenes, -1, 4), masks)


def _object_layers(images: Tensor, mattes: Matte, style: SceneStyle) -> Tensor:
    """Layers (count, channels + 2, side, side): the colours premultiplied by opacity, the opacity, and the object."""
    count, _, side, _ = images.shape
    # Resampling blurs, so most views are sharpened first. The rest stand in for a camera that is out of focus.
    blurred = functional.avg_pool2d(functional.pad(images, (1, 1, 1, 1), "replicate"), 3, 1)
    images = images + _uniform(-0.5, 1.0, count) * (images - blurred)
    hidden = _occluders(count, side) * _chance(style.occlusion_prob, count)
    if style.drawings:
        images = (_with_other_pens(images) * _uniform(0.7, 1.2, count)).clamp(0, 1) * (1 - hidden)
        return torch.cat([images, images.amax(1, keepdim=True).expand(-1, 2, -1, -1)], 1)

    # An object is sometimes cut out, and sometimes keeps a patch of its own background, so that neither is needed.
    patch = _patches(count, side)
    patch = torch.where(mattes.is_cut_out, patch * _chance(0.5, count), patch * mattes.photo)
    mask = torch.where(mattes.is_cut_out, mattes.foreground, patch)
    # One photo cannot tell a hole from a marking in the background's colour, so each is shown both ways.
    opacity = patch.maximum(mattes.opaque.where(mattes.is_cut_out & _chance(0.5, count), mask))
    # A pixel on the edge is partly background, which would otherwise leave a rim in the background's colour.
    unmixed = (mattes.color + (images - mattes.color) / opacity.clamp(min=0.5)).clamp(0, 1)
    images = unmixed.where(mattes.is_cut_out, images)
    images = _recolored(images, style.color_jitter).lerp(_clutter(count, side, images.shape[1], style), hidden)
    return torch.cat([images * opacity, opacity, mask * (1 - hidden)], 1)


def _with_other_pens(images: Tensor) -> Tensor:
    """Makes the strokes of some drawings thinner or thicker, by moving the grey level at which their edges lie."""
    blurred = functional.avg_pool2d(images.clamp(0, 1), 3, 1, 1).lerp(images, 0.3)
    edges = _uniform(0.25, 0.85, len(images)) * blurred.amax((2, 3), keepdim=True).clamp(min=0.5)
    return torch.where(_chance(0.2, len(images)), (blurred / edges - 0.5).clamp(0, 1) ** (2 * edges + 0.5), images)


def _distractors(images: Tensor, mattes: Matte, scenes: int, style: SceneStyle) -> tuple[Tensor, Tensor]:
    """Layers and frames of things that are not the object: its fragments, and clutter with the same seams."""
    count, (channels, side) = scenes * _DISTRACTORS_PER_SCENE, images.shape[1:3]
    chosen = torch.randint(len(images), (count,))
    images, log_scales = images[chosen], _uniform(-0.3, 0.3, count).flatten()
    y, x = _coordinates(side)
    radii = torch.hypot(x - _uniform(-0.3, 0.3, count), y - _uniform(-0.3, 0.3, count))
    fragment = _soft(_uniform(0.08, 0.2, count) - radii, side)
    # Whole objects far outside the range of scales, which another level of the image pyramid should find.
    is_off_scale = _chance(0.2, count)
    off_scale = (style.max_log_scale + _uniform(0.55, 1.0, count)) * torch.where(_chance(0.7, count), -1, 1)
    log_scales = torch.where(is_off_scale.flatten(), off_scale.flatten(), log_scales)
    opacity = torch.where(is_off_scale, mattes.foreground[chosen], fragment)
    if style.drawings:
        opacity = opacity * _chance(0.4, count)
    else:
        clutter = _clutter(count, side, channels, style)
        # Half of the clutter has the object's own colours, so that colour alone never suffices.
        order = clutter[:, :1].flatten(2).argsort(2).expand(-1, channels, -1)
        pixels = images.flatten(2)
        pixels = pixels.gather(2, pixels.mean(1, keepdim=True).argsort(2).expand_as(pixels))
        clutter = torch.where(_chance(0.5, count), pixels.scatter(2, order, pixels).view_as(images), clutter)
        is_clutter = _chance(0.6, count) & ~is_off_scale
        images = _recolored(torch.where(is_clutter, clutter, images), style.color_jitter)
        opacity = torch.where(is_clutter, _patches(count, side), opacity)
    frames = torch.cat([2 * side * torch.rand(count, 2), 360 * torch.rand(count, 1), log_scales[:, None]], 1)
    return torch.cat([images * opacity, opacity, opacity], 1), frames


def _slot_frames(scenes: int, side: int, style: SceneStyle) -> Tensor:
    """One frame near the middle of each quarter of each scene. Neighbours often touch, and sometimes overlap."""
    count = scenes * OBJECTS_PER_SCENE
    middles = torch.tensor([[0.5, 0.5], [1.5, 0.5], [0.5, 1.5], [1.5, 1.5]])[torch.rand(scenes, 4).argsort(1).flatten()]
    inwards = (1 - middles).sign() * torch.empty(count, 2).uniform_(-0.08, 0.22 if style.drawings else 0.14)
    ranges = torch.tensor([style.max_angle, style.max_log_scale])
    return torch.cat([side * (middles + inwards), ranges * torch.empty(count, 2).uniform_(-1, 1)], 1)


def _placed(layers: Tensor, frames: Tensor, distortion: float) -> Tensor:
    """Each layer in its frame, on a canvas of twice its side, and bent a little as another specimen would be."""
    count, side = len(layers), layers.shape[3]
    x, y, angle, log_scale = frames.unbind(1)
    # A symmetric matrix stretches and shears without turning, so the frame stays true.
    stretch, shear = (0.025 + 0.035 * distortion) * torch.randn(2, count).clamp(-2, 2)
    linear = torch.stack([1 + stretch, shear, shear, 1 - stretch], 1).view(count, 2, 2)
    linear = linear @ similarity_matrix(angle=-angle, scale=2 / log_scale.exp())[..., :2]
    centres = torch.stack([x, y], 1).unsqueeze(2) / side - 1
    grid = functional.affine_grid(
        torch.cat([linear, -linear @ centres], 2), [count, 1, 2 * side, 2 * side], align_corners=False
    )
    if distortion:
        bends = _uniform(0, 0.07 * distortion, count) * torch.randn(count, 2, 8, 8)
        grid = grid + functional.interpolate(bends, 2 * side, mode="bilinear").movedim(1, 3)
    return functional.grid_sample(layers, grid, align_corners=False)


def _backgrounds(own_colors: Tensor, side: int, style: SceneStyle) -> Tensor:
    count, channels = own_colors.shape[:2]
    if style.drawings:
        return (_uniform(0, 0.15, count) * _chance(0.3, count)).expand(count, channels, side, side)
    plain = torch.where(_chance(0.5, count), own_colors, torch.rand(count, channels, 1, 1))
    return torch.where(_chance(0.25, count), plain, _clutter(count, side, channels, style))


def _clutter(count: int, side: int, channels: int, style: SceneStyle) -> Tensor:
    crops = random_crops(dead_leaves()[:, :channels] if channels < 3 else dead_leaves(), count, side)
    crops = crops[:, torch.randperm(channels) % crops.shape[1]]
    mean = crops.mean((2, 3), keepdim=True)
    crops = mean + _uniform(-0.25, 0.25, count) + _uniform(0.3, 1.5, count) * (crops - mean)
    if style.backgrounds is not None:
        crops = torch.where(_chance(0.6, count), random_crops(style.backgrounds, count, side), crops)
    return crops.clamp(0, 1)


def _recolored(images: Tensor, strength: float) -> Tensor:
    """Other lighting, and with a high `strength` other materials: each colour shifts in its own direction."""
    count, channels, side, _ = images.shape
    grey = images.mean(1, keepdim=True)
    images = grey + (images - grey) * (strength * _uniform(-0.7, 0.4, count)).exp()
    pixels = (images - images.amin((2, 3), keepdim=True)).flatten(2)
    phases = 3 * torch.randn(count, 3, channels) @ pixels + 2 * math.pi * torch.rand(count, 3, 1)
    shifts = (torch.randn(count, 1, 3) + torch.randn(count, channels, 3)) @ phases.sin()
    images = images + _uniform(0, 0.12 * strength**2, count) * shifts.view_as(images) * (0.3 + grey)
    lighting = functional.interpolate(torch.randn(count, 1, 3, 3), side, mode="bilinear", align_corners=True)
    gain = (0.4 + 0.6 * strength) * (0.25 * torch.randn(count, 1, 1, 1) + 0.15 * lighting)
    tint = 0.08 * strength * torch.randn(count, channels, 1, 1)
    return (images * (gain + tint).exp() + 0.05 * strength * torch.randn(count, 1, 1, 1)).clamp(0, 1)


def _patches(count: int, side: int) -> Tensor:
    """Soft masks around the centre, from discs to rounded squares."""
    y, x = _coordinates(side)
    radii = torch.hypot(x, y).lerp(x.abs().maximum(y.abs()), _uniform(-0.7, 1, count).clamp(min=0))
    return _soft(_uniform(0.42, 0.53, count) - radii, side)


def _occluders(count: int, side: int) -> Tensor:
    """Soft masks that cover up to about two fifths of an object: a wedge, one side of a line, or a disc."""
    y, x = _coordinates(side)
    x, y = x - _uniform(-0.1, 0.1, count), y - _uniform(-0.1, 0.1, count)
    direction = _uniform(0, 2 * math.pi, count)
    along, across = x * direction.cos() + y * direction.sin(), y * direction.cos() - x * direction.sin()
    half_angle = _uniform(0.4, 1.3, count)
    wedge = along * half_angle.sin() - across.abs() * half_angle.cos()
    half_plane = along - _uniform(0.12, 0.35, count)
    disc = _uniform(0.1, 0.25, count) - torch.hypot(along - _uniform(0, 0.4, count), across)
    return _soft(torch.where(_chance(0.4, count), wedge, torch.where(_chance(0.5, count), half_plane, disc)), side)


def _coordinates(side: int) -> tuple[Tensor, Tensor]:
    """The y and x of the pixels' centres, from -0.5 to 0.5."""
    steps = (torch.arange(side) + 0.5) / side - 0.5
    return steps[:, None].expand(side, side), steps.expand(side, side)


def _soft(distances: Tensor, side: int) -> Tensor:
    """A mask with an edge one pixel wide, from signed distances in units of the side."""
    return (distances * side + 0.5).clamp(0, 1)


def _uniform(low: float, high: float, count: int) -> Tensor:
    return torch.empty(count, 1, 1, 1).uniform_(low, high)


def _chance(probability: float, count: int) -> Tensor:
    return torch.rand(count, 1, 1, 1) < probability
