"""Arrays of frame vectors. Each holds one pixel of 8 frames, and fills a SIMD register.

Frames of shape (count, n1, n2) become vectors of shape (groups, n1, n2), padded with zero frames.
"""

import math

import numpy as np

from ..._base.types import Array
from ..sweep.jit import compiled

LANES = 8  # one AVX2 register of float32; with 16, four complex accumulators spill to memory
REAL_VECTOR = np.dtype([("real", np.float32, LANES)])
COMPLEX_VECTOR = np.dtype([("real", np.float32, LANES), ("imag", np.float32, LANES)])


def allocate_vectors(shape: tuple[int, ...], dtype: np.dtype = COMPLEX_VECTOR) -> Array:
    """Return vectors that do not straddle cache lines."""
    size, alignment = math.prod(shape) * dtype.itemsize, REAL_VECTOR.itemsize
    memory = np.empty(size + alignment, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % alignment)


def allocate_zero_vectors(shape: tuple[int, ...]) -> Array:
    """Return complex vectors of zeros."""
    vectors = allocate_vectors(shape)
    get_float_view(vectors).fill(0)
    return vectors


def get_float_view(vectors: Array) -> Array:
    """Return a view with one more axis: the real parts of a vector, then any imaginary ones."""
    return vectors[..., None].view(np.float32)


@compiled()
def _unpack(parts: Array, factors: Array, out: Array) -> None:
    count, n1, n2 = out.shape
    for group, row in np.ndindex(len(parts), n1):
        for lane in range(min(LANES, count - group * LANES)):
            for column in range(n2):
                out[group * LANES + lane, row, column] = factors[row, column] * complex(
                    parts[group, row, column, lane], parts[group, row, column, LANES + lane]
                )


def unpack_frames(vectors: Array, count: int, factors: Array) -> Array:
    """Return the first `count` frames of complex vectors times `factors`, in the type of those."""
    frames = np.empty((count, *factors.shape), factors.dtype)
    _unpack(get_float_view(vectors), np.ascontiguousarray(factors), frames)
    return frames


def pack_matrix(matrix: Array) -> Array:
    """Return the rows of a real matrix as vectors, (rows, groups)."""
    rows, columns = matrix.shape
    vectors = allocate_vectors((rows, -(-columns // LANES)), REAL_VECTOR)
    entries = get_float_view(vectors).reshape(rows, LANES * vectors.shape[1])
    entries[:, :columns], entries[:, columns:] = matrix, 0
    return vectors


def sum_frames(vectors: Array) -> Array:
    """Return the sum of the frames in complex vectors, (n1, n2)."""
    parts = get_float_view(vectors).reshape(len(vectors), -1, LANES) @ np.ones(LANES, np.float32)
    return parts.sum(axis=0).view(np.complex64).reshape(vectors.shape[1:])
