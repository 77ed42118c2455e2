"""Two Wiener filters on blocks of 8 x 8 pixels. A block is vectors of shape (pixels, groups)."""

from typing import NamedTuple

import numpy as np
from scipy.fft import dct

from ..._base.types import Array
from ..sweep.jit import compiled, inlined
from .lanes import add_product, conj, entry, load, power, store, zero
from .vectors import LANES, allocate_vectors

BLOCK_SIDE = 8  # 64 pixels are enough to estimate a covariance, and few enough to move together
_PIXELS = BLOCK_SIDE**2
_COSINES = dct(np.eye(BLOCK_SIDE), norm="ortho", axis=0).astype(np.float32)
_INVERSE_COSINES = _COSINES.T.copy()
_EPSILON = np.finfo(np.float32).eps


class Filter(NamedTuple):
    """What the blocks of one round share. Its matrices are real vectors, (rows, groups)."""

    to_basis: Array
    to_frames: Array
    identity: Array  # (rank, groups that the rank reaches)
    component_variance: float
    cosine_variance: float
    top: int  # the corner of the first block
    left: int


def allocate_scratch(groups: int, rank_groups: int) -> tuple[Array, ...]:
    """Return two blocks, and two square matrices."""
    shapes = [(_PIXELS, groups)] * 2 + [(rank_groups * LANES, rank_groups)] * 2
    return tuple(map(allocate_vectors, shapes))


@compiled()
def _multiply(block: Array, matrix: Array, rows: int, out: Array) -> None:
    """Set out = block @ matrix[:rows], for four pixels at a time to hide the latency."""
    for group in range(matrix.shape[1]):
        for pixel in range(0, _PIXELS, 4):
            a = b = c = d = zero()
            for part in range(-(-rows // LANES)):
                for lane in range(min(LANES, rows - part * LANES)):
                    row = load(matrix, (part * LANES + lane, group))
                    a = add_product(a, row, entry(block, (pixel, part), lane))
                    b = add_product(b, row, entry(block, (pixel + 1, part), lane))
                    c = add_product(c, row, entry(block, (pixel + 2, part), lane))
                    d = add_product(d, row, entry(block, (pixel + 3, part), lane))
            store(out, (pixel, group), a)
            store(out, (pixel + 1, group), b)
            store(out, (pixel + 2, group), c)
            store(out, (pixel + 3, group), d)


@inlined
def _compute_gram(block: Array, rank: int, out: Array) -> None:
    for group in range(out.shape[1]):
        for row in range(0, rank, 4):
            a = b = c = d = zero()
            part, lane = row // LANES, row % LANES
            for pixel in range(_PIXELS):
                components = conj(load(block, (pixel, group)))
                a = add_product(a, components, entry(block, (pixel, part), lane))
                b = add_product(b, components, entry(block, (pixel, part), lane + 1))
                c = add_product(c, components, entry(block, (pixel, part), lane + 2))
                d = add_product(d, components, entry(block, (pixel, part), lane + 3))
            store(out, (row, group), conj(a))
            store(out, (row + 1, group), conj(b))
            store(out, (row + 2, group), conj(c))
            store(out, (row + 3, group), conj(d))


@inlined
def _solve(system: Array, right: Array, rank: int) -> None:
    """Overwrite `right` with the solution of a positive definite system, by Gauss-Jordan."""
    for k in range(rank):
        part, lane = k // LANES, k % LANES
        inverse = np.float32(1) / entry(system, (k, part), lane).real
        for step in range(1, system.shape[1] + 1):
            group = (part + step) % system.shape[1]  # the one with the factors comes last
            pivot, target = load(system, (k, group)) * inverse, load(right, (k, group)) * inverse
            for row in range(rank):
                factor = -entry(system, (row, part), lane)
                store(right, (row, group), add_product(load(right, (row, group)), target, factor))
                if group >= part:  # the columns before are not read again
                    reduced = add_product(load(system, (row, group)), pivot, factor)
                    store(system, (row, group), reduced)
            store(system, (k, group), pivot)
            store(right, (k, group), target)


@compiled()
def _shrink_components(block: Array, identity: Array, variance: float, scratch: tuple) -> None:
    """Replace each pixel by its posterior mean, if it is Gaussian with its block's covariance."""
    rank, groups = identity.shape
    _, noise, system, noise_gains = scratch
    _compute_gram(block, rank, system)
    for row in range(rank):
        # The second term exceeds the rounding error, which could make the covariance indefinite.
        diagonal = entry(system, (row, row // LANES), row % LANES).real
        ridge = _PIXELS * variance + _EPSILON * rank * diagonal
        for group in range(groups):
            store(
                noise_gains, (row, group), add_product(zero(), load(identity, (row, group)), ridge)
            )
            store(
                system, (row, group), load(system, (row, group)) + load(noise_gains, (row, group))
            )
    _solve(system, noise_gains, rank)
    _multiply(block, noise_gains, rank, noise)
    for pixel, group in np.ndindex(_PIXELS, groups):
        store(block, (pixel, group), load(block, (pixel, group)) - load(noise, (pixel, group)))


@compiled()
def _transform_and_transpose(block: Array, cosines: Array, out: Array) -> None:
    for group in range(block.shape[1]):
        for row in range(BLOCK_SIDE):
            for k in range(0, BLOCK_SIDE, 4):
                a = b = c = d = zero()
                for j in range(BLOCK_SIDE):
                    x = load(block, (row * BLOCK_SIDE + j, group))
                    a, b = add_product(a, x, cosines[k, j]), add_product(b, x, cosines[k + 1, j])
                    c = add_product(c, x, cosines[k + 2, j])
                    d = add_product(d, x, cosines[k + 3, j])
                store(out, (k * BLOCK_SIDE + row, group), a)
                store(out, ((k + 1) * BLOCK_SIDE + row, group), b)
                store(out, ((k + 2) * BLOCK_SIDE + row, group), c)
                store(out, ((k + 3) * BLOCK_SIDE + row, group), d)


@inlined
def _shrink_cosines(block: Array, variance: float, buffer: Array) -> None:
    """Apply a Wiener filter to the spatial DCT, with each coefficient's own power."""
    _transform_and_transpose(block, _COSINES, buffer)
    _transform_and_transpose(buffer, _COSINES, block)
    for index in np.ndindex(block.shape):
        x = load(block, index)
        store(block, index, x * (power(x) / (power(x) + variance)))
    _transform_and_transpose(block, _INVERSE_COSINES, buffer)
    _transform_and_transpose(buffer, _INVERSE_COSINES, block)


@compiled()
def filter_blocks(
    frames: Array, settings: Filter, out: Array, scratch: tuple, start: int, stop: int
) -> None:
    """Filter the rows of blocks from `start` to `stop`. Blocks wrap around the edges."""
    (groups, n1, n2), count = frames.shape, len(settings.to_basis)
    block, buffer = scratch[:2]
    for top in range(start * BLOCK_SIDE, stop * BLOCK_SIDE, BLOCK_SIDE):
        rows = (settings.top + top + np.arange(BLOCK_SIDE)) % n1
        columns = (settings.left + np.arange(n2 + BLOCK_SIDE)) % n2
        for left in range(0, n2, BLOCK_SIDE):
            for group, i, j in np.ndindex(groups, BLOCK_SIDE, BLOCK_SIDE):
                pixel = load(frames, (group, rows[i], columns[left + j]))
                store(buffer, (i * BLOCK_SIDE + j, group), pixel)
            _multiply(buffer, settings.to_basis, count, block)
            _shrink_components(block, settings.identity, settings.component_variance, scratch)
            _shrink_cosines(block, settings.cosine_variance, buffer)
            _multiply(block, settings.to_frames, count, buffer)
            # A pixel that is in two blocks takes its value from the first.
            height, width = min(BLOCK_SIDE, n1 - top), min(BLOCK_SIDE, n2 - left)
            for group, i, j in np.ndindex(groups, height, width):
                pixel = load(buffer, (i * BLOCK_SIDE + j, group))
                store(out, (group, rows[i], columns[left + j]), pixel)
