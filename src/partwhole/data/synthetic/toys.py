"""Toys made of ellipsoids and boxes. x runs along a toy, y up, and z across; all fit in a ball of radius about 1."""

from typing import NamedTuple

Triple = tuple[float, float, float]


class Piece(NamedTuple):
    is_box: bool
    centre: Triple
    radii: Triple
    tilt: float = 0.0  # degrees, raising the front
    paired: bool = False  # whether its mirror image in z is there too


def _ball(centre: Triple, radii: Triple, tilt: float = 0.0) -> Piece:
    return Piece(False, centre, radii, tilt, paired=centre[2] != 0)


def _box(centre: Triple, radii: Triple, tilt: float = 0.0) -> Piece:
    return Piece(True, centre, radii, tilt, paired=centre[2] != 0)


TOYS: dict[str, tuple[Piece, ...]] = {
    "animal": (
        _ball((-0.1, 0.1, 0), (0.55, 0.27, 0.25)),  # body
        _ball((0.4, 0.33, 0), (0.3, 0.12, 0.12), 50),  # neck
        _ball((0.63, 0.52, 0), (0.22, 0.13, 0.13), -15),  # head
        _ball((0.25, -0.35, 0.17), (0.09, 0.36, 0.09)),  # legs
        _ball((-0.45, -0.35, 0.17), (0.1, 0.36, 0.09)),
        _ball((-0.72, 0.12, 0), (0.2, 0.05, 0.05), 35),  # tail
    ),
    "human": (
        _ball((0, 0.2, 0), (0.19, 0.38, 0.27)),  # trunk
        _ball((0.03, 0.7, 0), (0.17, 0.19, 0.17)),  # head
        _ball((0.15, 0.2, 0.37), (0.36, 0.09, 0.09), -55),  # arms
        _ball((0, -0.45, 0.16), (0.11, 0.42, 0.11)),  # legs
        _box((0.08, -0.83, 0.16), (0.16, 0.05, 0.08)),  # feet
    ),
    "airplane": (
        _ball((0, 0, 0), (0.9, 0.17, 0.17)),  # fuselage
        _box((0.12, 0, 0), (0.18, 0.03, 0.85)),  # wings
        _box((-0.72, 0.04, 0), (0.09, 0.025, 0.34)),  # tailplane
        _box((-0.72, 0.22, 0), (0.1, 0.2, 0.025), 20),  # fin
        _ball((0.25, -0.08, 0.42), (0.2, 0.08, 0.08)),  # engines
    ),
    "truck": (
        _box((-0.24, 0.14, 0), (0.5, 0.3, 0.32)),  # load
        _box((0.54, 0.03, 0), (0.2, 0.23, 0.28)),  # cab
        _box((0, -0.22, 0), (0.76, 0.05, 0.25)),  # chassis
        _ball((0.5, -0.3, 0.31), (0.17, 0.17, 0.08)),  # wheels
        _ball((-0.45, -0.3, 0.31), (0.17, 0.17, 0.08)),
    ),
    "car": (
        _box((0, -0.04, 0), (0.75, 0.12, 0.33)),  # body
        _ball((-0.1, 0.1, 0), (0.44, 0.25, 0.3)),  # roof
        _ball((0.6, -0.02, 0), (0.28, 0.12, 0.3)),  # bonnet
        _ball((0.46, -0.18, 0.34), (0.16, 0.16, 0.08)),  # wheels
        _ball((-0.46, -0.18, 0.34), (0.16, 0.16, 0.08)),
    ),
}
