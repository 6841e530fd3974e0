import struct

import numpy as np
import pytest


@pytest.fixture
def idx_files():
    """The four files of a tiny idx set, by name. Labels start at 1, and the test split lacks one."""

    def encode(values):
        values = np.asarray(values, dtype=np.uint8)
        return struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape) + values.tobytes()

    return {
        "train-images-idx3-ubyte": encode(np.arange(24).reshape(4, 2, 3)),
        "train-labels-idx1-ubyte": encode([1, 10, 2, 1]),
        "t10k-images-idx3-ubyte": encode(np.arange(100, 112).reshape(2, 2, 3)),
        "t10k-labels-idx1-ubyte": encode([10, 2]),
    }
