"""A generated stand-in for smallNORB: stereo pairs of shaded toys, from known views under known lights."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.dataset import DataSet, Split, SplitName
from partwhole.data.synthetic.figures import uniform
from partwhole.data.synthetic.toys import TOYS, Piece
from partwhole.errors import InputError
from partwhole.geometry import clockwise_rotation

SOLID_CLASSES = tuple(TOYS)
AZIMUTHS, ELEVATIONS = tuple(range(0, 360, 20)), tuple(range(30, 75, 5))  # smallNORB's, in degrees
_LIGHTS = (
    (0, 0.3, 1),
    (-0.6, 0.6, 0.6),
    (0.6, 0.6, 0.6),
    (0, 1, 0.4),
    (-0.8, 0.1, 0.6),
    (0.8, 0.1, 0.6),
)  # directions, in the camera's axes
_INSTANCES = {"train": range(30), "validation": range(30, 32), "test": range(32, 40)}
_EYE_DEGREES = 4.0  # each eye's azimuth from the nominal view
_HALF_FRAME = 1.1
_SAMPLES = 1.5  # rays for each pixel, along a side
_VIEWS_AT_ONCE = 27


@dataclass(frozen=True, eq=False)
class Solids:
    images: Tensor  # uint8 (count, 2, size, size): the left eye and the right
    labels: Tensor  # int64 (count,), like the rest; indices into SOLID_CLASSES
    instances: Tensor
    azimuths: Tensor  # degrees
    elevations: Tensor  # degrees
    lightings: Tensor  # from 0 to 5

    def split(self) -> Split:
        toys = self.instances * len(SOLID_CLASSES) + self.labels
        return Split(self.images, self.labels, views=torch.stack([toys, self.azimuths, self.elevations], 1))


def make_solids(instances: range = range(1), *, size: int = 32) -> Solids:
    """Every view of each class's `instances`. An instance's number fixes its proportions, shades and lighting."""
    if size < 8 or not instances or min(instances) < 0:
        raise InputError(
            f"Solids {instances} of size {size} cannot be drawn; give numbers from 0, and 8 pixels or more."
        )
    facts = torch.cartesian_prod(*map(torch.tensor, (instances, range(len(TOYS)), AZIMUTHS, ELEVATIONS)))
    views = facts[: len(AZIMUTHS) * len(ELEVATIONS), 2:].float()
    eyes = torch.stack([turn(torch.tensor(side * _EYE_DEGREES), 0, 2) for side in (-1, 1)])
    cameras = (eyes @ camera(*views.T)[:, None]).flatten(0, 1)
    images = torch.empty(len(instances) * len(TOYS), len(cameras), size, size, dtype=torch.uint8)
    for drawn, (instance, label) in zip(images, facts[:: len(views), :2].tolist(), strict=True):
        pieces = _random_instance(
            TOYS[SOLID_CLASSES[label]], torch.Generator().manual_seed(instance * len(TOYS) + label)
        )
        light = functional.normalize(torch.tensor(_LIGHTS[instance % len(_LIGHTS)]), dim=0)
        drawn[:] = torch.cat([_render(pieces, few, light, size) for few in cameras.split(_VIEWS_AT_ONCE)])
    numbers, labels, azimuths, elevations = facts.T
    return Solids(images.view(-1, 2, size, size), labels, numbers, azimuths, elevations, numbers % len(_LIGHTS))


def open_solids(splits: tuple[SplitName, ...]) -> DataSet:
    """The named set `solids`. No toy is in two splits."""
    train, validation, test = (
        make_solids(some).split() if name in splits else None for name, some in _INSTANCES.items()
    )
    return DataSet("solids", SOLID_CLASSES, train=train, validation=validation, test=test, layout="generated")


def camera(azimuths: Tensor, elevations: Tensor) -> Tensor:
    """Rotations (..., 3, 3) from a toy's axes to the camera's: x right, y up, and z towards the viewer."""
    return turn(elevations, 1, 2) @ turn(azimuths, 2, 0)


def turn(degrees: Tensor, start: int, end: int) -> Tensor:
    """Rotations (..., 3, 3) that take the axis `start` towards `end`."""
    matrices, plane = torch.eye(3).repeat(*degrees.shape, 1, 1), torch.tensor([start, end])
    matrices[..., plane[:, None], plane] = clockwise_rotation(degrees.float())
    return matrices


Placed = tuple[bool, Tensor, Tensor, float]  # whether a box, the map into its unit shape, its centre, and its shade


def _random_instance(toy: tuple[Piece, ...], generator: torch.Generator) -> list[Placed]:
    proportions, placed = uniform(0.85, 1.1, (3,), generator), []
    for piece in toy:
        radii = torch.tensor(piece.radii) * uniform(0.8, 1.25, (3,), generator)
        centre = torch.tensor(piece.centre) + uniform(-0.04, 0.04, (3,), generator) * torch.tensor([1, 1, 0])
        axes = proportions[:, None] * turn(piece.tilt + uniform(-8, 8, (), generator), 0, 1) * radii
        shade = float(uniform(0.7, 1, (), generator))
        sides = (1, -1) if piece.paired else (1,)
        placed += [(piece.is_box, axes.inverse(), proportions * centre * torch.tensor([1, 1, z]), shade) for z in sides]
    return placed


def _render(pieces: list[Placed], cameras: Tensor, light: Tensor, size: int) -> Tensor:
    """Ray-cast orthographic views with diffuse shading, as uint8 (views, size, size)."""
    rays = round(_SAMPLES * size)
    steps = ((torch.arange(rays) + 0.5) / rays * 2 - 1) * _HALF_FRAME
    nearest, image = torch.full((len(cameras), rays, rays), -torch.inf), torch.zeros(len(cameras), rays, rays)
    for is_box, inverse, centre, shade in pieces:
        # In the piece's own axes a ray is start + depth × direction, and the piece a unit ball or cube.
        maps = inverse @ cameras.mT
        across, up, direction = (maps[:, :, axis, None, None] for axis in range(3))
        start = (across * steps - (inverse @ centre).view(3, 1, 1)) - up * steps[:, None]
        if is_box:
            inverse_direction = 1 / direction.where(direction.abs() > 1e-6, 1e-6)
            middles, faces = (
                -start * inverse_direction,
                functional.normalize(maps, dim=2) @ light * inverse_direction[..., 0, 0].sign(),
            )
            x, y, z = (middles + inverse_direction.abs()).unbind(1)
            depth = x.minimum(y).minimum(z)
            is_hit = depth > (middles - inverse_direction.abs()).amax(1)
            lit = torch.where(
                depth == x, faces[:, :1, None], torch.where(depth == y, faces[:, 1:2, None], faces[:, 2:, None])
            )
        else:
            squared_length, along = direction.square().sum(1), (start * direction).sum(1)
            discriminant = along.square() - squared_length * (start.square().sum(1) - 1)
            is_hit, depth = discriminant > 0, (discriminant.clamp_min(0).sqrt() - along) / squared_length
            normals = maps.mT @ start.addcmul(direction, depth[:, None]).flatten(2)
            lit = (light @ normals * normals.square().sum(1).rsqrt()).view_as(depth)
        is_front = is_hit & (depth > nearest)
        nearest, image = depth.where(is_front, nearest), (shade * (0.3 + 0.7 * lit.relu())).where(is_front, image)
    return (255 * functional.interpolate(image[:, None], size, mode="bilinear", antialias=True)[:, 0]).round().byte()
