"""How each whole arranges the same eight parts."""

PARTS = ("disc", "disc", "triangle", "box", "bar", "bar", "bar", "bar")

# Every whole, jitter included, lies within this distance of its origin, in canonical units.
RADIUS = 15.0

# For each of PARTS in turn: x (right), y (down), and the clockwise turn in degrees.
Layout = tuple[tuple[float, float, float], ...]


def _pair(x: float, y: float, turn: float = 0) -> Layout:
    """A part on the right, and its mirror image on the left."""
    return (x, y, turn), (-x, y, -turn)


# fmt: off
LAYOUTS: dict[str, Layout] = {
    # Eyes, nose, mouth, brows, smile.
    "face": (*_pair(6.2, -5.5), (0, 1, 0), (0, 10.6, 0), *_pair(6, -10.4, 15), *_pair(8.2, 7.4, -42)),
    # Windows, gable, door, eaves, walls.
    "house": (*_pair(3.5, -0.6), (0, -9.5, 0), (0, 8, 90), *_pair(9.6, -3.4, 45), *_pair(8.3, 6.8, 90)),
    # Wheels, windscreen, cabin, body.
    "car": (*_pair(6.8, 7.2), (3, -5.4, -135), (-3.4, -6, 90), *_pair(5, -0.5), *_pair(5, 2.6)),
    # Portholes, sail, cabin, mast, keel, bow and stern.
    "boat": ((3.4, 6.2, 0), (-3.4, 6.2, 0), (3.6, -6, -135), (-6.8, -1.2, 0),
             (-1.3, -7.2, 90), (0, 11, 0), *_pair(8.6, 7.4, -50)),
    # Baubles, tip, trunk, branches.
    "tree": (*_pair(9, 8), (0, -10, 0), (0, 9, 90), *_pair(4.6, -3.8, 35), *_pair(4.8, 2, 30)),
    # Head, ball, skirt, chest, arms, legs.
    "person": ((0, -12.2, 0), (11.5, 3.5, 0), (0, 2.55, 0), (0, -5.5, 90),
               (-7.5, -6.6, 25), (7.2, -4, 40), *_pair(3.2, 9.6, 72)),
    # Portholes, nose, engine, sides, fins.
    "rocket": ((0, -4.6, 0), (0, 1.4, 0), (0, -10.2, 0), (0, 8.4, 90),
               *_pair(4.6, -2.5, 90), *_pair(7, 7, 60)),
    # Eye, bubble, tail, flank, outline.
    "fish": ((7, 0, 0), (5, -11, 0), (-10.6, 0, 90), (-0.2, 0, 0),
             (-1, -5.6, -20), (-1, 5.6, 20), (8.6, -4.4, 36), (8.6, 4.4, -36)),
    # Buds, bloom, pot, stem, rim, side stems.
    "flower": (*_pair(10.6, -4), (0, -10.8, 180), (0, 11, 0),
               (0, -1.3, 90), (0, 6.5, 0), *_pair(5.2, 1.4, -45)),
    # Haunch, chest, head, body, tail, legs.
    "dog": ((-6.8, 0, 0), (6.6, 0, 0), (7.7, -6.1, -135), (-0.1, 0, 0),
            (-7.4, -7.8, 85), (-7.3, 7.8, 95), (-2.9, 7.8, 75), (6.9, 7.8, 87)),
}
# fmt: on
