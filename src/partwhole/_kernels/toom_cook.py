"""The transforms of Toom-Cook convolution, for one axis.

A correlation of `size` outputs with `taps` weights is the transpose of a product of polynomials, which
`size + taps - 1` multiplications determine: evaluate both at that many points, multiply, interpolate.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]

# The positive interpolation points for each number of points. The others are their negatives, infinity and, for an
# even number, zero. They were found by minimising the worst rounding error of the result and both gradients.
_POSITIVE_POINTS = {
    3: [1.0],
    4: [1.0],
    5: [0.45, 1.2],
    6: [0.7, 1.43],
    7: [0.3, 0.87, 1.7],
    8: [0.53, 1.0, 1.9],
    9: [0.25, 0.7, 1.11, 2.07],
    10: [0.446, 0.832, 1.203, 2.243],
}


class Axis(NamedTuple):
    """`data` and `filter` have one matrix for each phase of the stride. See csrc/convolution.h."""

    data: list[Matrix]
    filter: list[Matrix]
    output: Matrix
    padding: int


def phase_taps(kernel: int, stride: int) -> list[int]:
    return [len(range(phase, kernel, stride)) for phase in range(stride)]


@functools.lru_cache(maxsize=256)
def axis(size: int, kernel: int, stride: int, padding: int) -> Axis:
    """The transforms for tiles of `size` outputs. Needs stride <= kernel."""
    taps = phase_taps(kernel, stride)
    count = size + taps[0] - 1
    positive = _POSITIVE_POINTS.get(count, [])
    finite = [*positive, *(-point for point in positive), 0.0][: count - 1]

    def evaluation(terms: int, with_infinity: bool) -> NDArray[np.float64]:
        rows = np.vander(np.array(finite, np.float64), terms, increasing=True)
        return np.vstack([rows, np.eye(terms)[-1:]]) if with_infinity else rows

    def as_float32(matrix: NDArray[np.floating]) -> Matrix:
        return np.array(matrix, np.float32, order="C")

    # A phase with one tap fewer needs one point fewer, and shares the others' output transform.
    data = [as_float32(np.linalg.inv(evaluation(size + n - 1, n == taps[0])).T) for n in taps]
    filters = [as_float32(evaluation(n, n == taps[0])) for n in taps]
    return Axis(data, filters, as_float32(evaluation(size, True).T), padding)
