"""Draw the images that the explorer offers for the shipped digit models: python scripts/draw_examples.py

They are pen strokes, and not MNIST's images, so the explorer has something to show without a download.
"""

import numpy as np
from PIL import Image, ImageDraw
from scipy.interpolate import CubicSpline

from partwhole import Frame
from partwhole.explorer.runs import EXAMPLES
from partwhole.storage.run_folder import SHIPPED

ZOOM = 8  # Pillow does not antialias lines, so they are drawn larger and shrunk
STROKES = [  # points on each digit's curves, about its centre, at MNIST's size
    [[(0, -9), (-5, -4), (-5.5, 4), (-1, 9), (4.5, 5), (5.5, -4), (0, -9)]],
    [[(1.5, -9), (-1.5, 9)]],
    [[(-5, -6), (0, -9), (4, -5), (0, 2), (-6, 7)], [(-6, 7), (0, 6.5), (7, 7.5)]],
    [[(-5, -8), (1, -9), (4, -5), (-2, -0.5)], [(-2, -0.5), (4.5, 2), (3.5, 7.5), (-6, 8)]],
    [[(-4, -9), (-6.5, 1)], [(-6.5, 1), (6, 0.5)], [(4, -9), (2.5, 10)]],
    [[(7, -8.5), (-3, -7.5)], [(-3, -7.5), (-4, -1)], [(-4, -1), (2, -1), (4.5, 4), (0, 9), (-6, 7)]],
    [[(3, -11), (-3, -4), (-4.5, 3), (-1, 7), (4, 4.5), (4, 0), (-1, 0.5), (-3.5, 4)]],
    [[(-7, -4), (-6, -6.5)], [(-6, -6.5), (6, -6.5)], [(6, -6.5), (1.5, 3), (-1.5, 12)]],
    [[(1, -9), (-4, -6), (0, -0.5), (3.5, 5), (-1, 9), (-4.5, 5), (0, -0.5), (5, -6), (1, -9)]],
    [[(4.5, -5), (0, -7), (-5, -3), (-3, 1), (2, -0.5), (4.5, -5)], [(4.5, -5), (2.5, 4), (1, 12)]],
]
PAIRS = [(3, 7), (4, 0), (2, 5), (8, 1), (6, 9), (5, 4)]
SCENES = [  # digits with their x, y, angle and scale
    [(2, 22, 22, 35, 1.1), (4, 62, 20, -50, 1), (7, 103, 26, 110, 1), (3, 40, 62, -25, 1.15), (5, 86, 64, 160, 1.1)],
    [(8, 24, 26, 70, 1.1), (3, 66, 24, 175, 1), (4, 102, 54, 20, 1.2), (2, 52, 64, -100, 1)],
    [(4, 44, 42, 20, 1.15), (7, 60, 46, -40, 1.1), (0, 102, 26, 60, 1), (5, 100, 66, -15, 0.9)],
    [(3, 64, 44, -30, 1.2)],
]


def draw(run: str, name: str, size: tuple[int, int], digits: list[tuple[float, ...]]) -> None:
    pen = ImageDraw.Draw(page := Image.new("L", (ZOOM * size[0], ZOOM * size[1])))
    for digit, *pose in digits:
        frame = Frame(*pose)
        for stroke in STROKES[int(digit)]:
            curve = CubicSpline(np.linspace(0, 1, len(stroke)), stroke, bc_type="natural")(np.linspace(0, 1, 200))
            for point in (ZOOM * frame.apply(curve.tolist())).tolist():
                pen.circle(point, 1.25 * ZOOM * frame.scale, 255)
    (folder := SHIPPED / run / EXAMPLES).mkdir(exist_ok=True)
    page.reduce(ZOOM).save(folder / f"{name}.png", optimize=True)


for digit in range(10):
    draw("mnist", f"drawn-{digit}", (28, 28), [(digit, 14.5, 14.5, 0, 1)])
for first, second in PAIRS:
    draw("multimnist", f"drawn-{first}-{second}", (36, 36), [(first, 15.5, 16, 0, 1), (second, 20.5, 20, 0, 1)])
for number, scene in enumerate(SCENES, 1):
    draw("pose-digits", f"scene-{number}", (128, 88), scene)
