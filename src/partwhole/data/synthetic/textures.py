"""Backgrounds for generated scenes: the user's own, and clutter with the statistics of photographs."""

import dataclasses
import functools
import math
import random
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn import functional

from partwhole.data.parallel import map_images
from partwhole.data.readers.files import find_images
from partwhole.data.transforms.preprocessing import Preprocessing
from partwhole.errors import InputError
from partwhole.geometry import similarity_matrix, transform_points, warp_affine

TEXTURE_SIDE = 160
_COUNT = 32
_MAX_READ = 256
_SUPERSAMPLING = 2


@functools.cache
def dead_leaves() -> Tensor:
    """Colour textures (count, 3, side, side) of the dead leaves model (Lee, Mumford and Huang 2001)."""
    rng, generator = random.Random(0), torch.Generator().manual_seed(0)
    textures = torch.stack([_leaves(rng) for _ in range(_COUNT)])
    for cells in (5, 20, 80):  # shading and grain, which flat shapes lack
        noise = torch.randn(_COUNT, 1, cells, cells, generator=generator)
        strength = 0.08 * torch.rand(_COUNT, 1, 1, 1, generator=generator)
        textures += strength * functional.interpolate(noise, TEXTURE_SIDE, mode="bilinear")
    return textures.clamp(0, 1)


def read_textures(folder: str, preprocessing: Preprocessing, channels: int, warn: Callable[[str], object]) -> Tensor:
    """The middle squares (count, channels, side, side) of a user's images, or of an even sample of many."""
    files, square = find_images([folder]), dataclasses.replace(preprocessing, resize="crop")
    files = files[:: math.ceil(len(files) / _MAX_READ)]
    results = list(map_images(lambda k: square.read(files[k], (channels, TEXTURE_SIDE, TEXTURE_SIDE)), len(files)))
    errors = [result for result in results if isinstance(result, InputError)]
    if len(errors) == len(results):
        raise InputError(f"No background in {folder} can be read. {errors[0]}")
    if errors:
        warn(f"{len(errors):,} of the backgrounds are left out. {errors[0]}")
    return torch.stack([result for result in results if isinstance(result, Tensor)])


def random_crops(textures: Tensor, count: int, side: int) -> Tensor:
    """Crops (count, channels, side, side) of square textures, each at a random place, angle and zoom."""
    places = textures.shape[3] * torch.empty(count, 2).uniform_(0.15, 0.85)
    matrices = similarity_matrix(
        side / 2, side / 2, 360 * torch.rand(count), torch.empty(count).uniform_(-0.4, 0.9).exp()
    )
    matrices[..., 2] = transform_points(-places, matrices)
    chosen = textures[torch.randint(len(textures), (count,))]
    return warp_affine(chosen, matrices, (side, side), padding_mode="reflection")


def _leaves(rng: random.Random) -> Tensor:
    side = _SUPERSAMPLING * TEXTURE_SIDE
    palette = [_colour(rng) for _ in range(rng.randint(2, 8))]
    image = Image.new("RGB", (side, side), palette[0])
    draw, smallest, lines = ImageDraw.Draw(image), rng.uniform(2, 12), rng.random() ** 2
    for _ in range(round(6000 / smallest)):
        # Radii with a density proportional to r^-3 make the texture look alike at every scale.
        x, y, radius = side * rng.random(), side * rng.random(), min(smallest / math.sqrt(1 - rng.random()), side / 4)
        shade = rng.gauss(0, 25)
        fill = tuple(round(value + shade + rng.gauss(0, 6)) for value in rng.choice(palette))
        if rng.random() < lines / 2:
            end = (x + rng.gauss(0, 4 * radius), y + rng.gauss(0, 4 * radius))
            draw.line([(x, y), end], fill, rng.randint(1, 6))
        elif rng.random() < 0.5:
            draw.circle((x, y), radius, fill)
        else:
            draw.regular_polygon((x, y, 1.3 * radius), rng.randint(3, 5), 360 * rng.random(), fill)
    return torch.from_numpy(np.array(image.reduce(_SUPERSAMPLING))).permute(2, 0, 1) / 255


def _colour(rng: random.Random) -> tuple[int, ...]:
    lightness, saturation = rng.uniform(0, 255), rng.uniform(0, 60)
    return tuple(round(lightness + rng.gauss(0, saturation)) for _ in range(3))
