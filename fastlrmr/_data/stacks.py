"""Stacks of matrices, stored or drawn from a seed, in the form that the sweep kernel takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.types import Array
from .._kernels.blocks.records import ADDRESS, STORED
from ..operators import Gaussian, Operator, PerColumn

Stack = Array | Gaussian  # (count, m, n). Those of one dataset are all arrays, or none is.


def inexact(dtypes: set[np.dtype[Any]]) -> np.dtype[Any]:
    """Return the one of the four supported types that holds all of `dtypes`."""
    single = all(dtype.kind in "fc" and np.finfo(dtype).bits <= 32 for dtype in dtypes)
    is_complex = any(dtype.kind == "c" for dtype in dtypes)
    return np.dtype(("dD", "fF")[single][is_complex])


def _is_mapped(array: Any) -> bool:
    return array is not None and (
        isinstance(array, np.memmap) or _is_mapped(getattr(array, "base", None))
    )


def _convert_arrays(stacks: list[Any], working: np.dtype[Any]) -> list[Stack] | Operator:
    """Return stacks that the kernel can read, copying only those that it cannot."""
    stored = inexact({stack.dtype for stack in stacks})
    if stored.kind != working.kind:
        stored = working

    def is_kernel_compatible(stack: Array) -> bool:
        return stack.dtype == stored and stack.strides[2] == stack.itemsize and stack.flags.aligned

    if any(_is_mapped(stack) and not is_kernel_compatible(stack) for stack in stacks):
        matrices = [matrix for stack in stacks for matrix in stack]
        return PerColumn(matrices, interleave=False)  # converts one A_k at a time
    return [
        stack if is_kernel_compatible(stack) else np.array(stack, stored, order="C")
        for stack in stacks
    ]


def _convert_gaussians(parts: list[Any], working: np.dtype[Any]) -> list[Stack] | Operator:
    if all(part.dtype.kind == working.kind for part in parts):
        drawn = inexact({part.dtype for part in parts})
        return [part._cast(drawn) for part in parts]
    if len(parts) > 1:
        raise ValueError(
            "the data is complex, so shards cannot hold a real Gaussian; pass the whole operator, "
            "with `nodes`, or np.asarray of each part"
        )
    return parts[0]  # the kernel draws real rows or complex ones, but not real ones as complex


def readable(stacks: list[Stack], working: np.dtype[Any]) -> list[Stack] | Operator:
    """Return stacks of one type that the kernel can take or, failing that, an operator."""
    drawn = {isinstance(stack, Gaussian) for stack in stacks}
    if len(drawn) > 1:
        raise ValueError("if one shard holds a Gaussian, all must; or pass np.asarray of it")
    return (_convert_gaussians if drawn.pop() else _convert_arrays)(stacks, working)


def get_addresses(stacks: Sequence[Any]) -> Array:
    """Return the address, the stride and the key of every matrix, for the kernel's table."""
    if isinstance(stacks[0], Gaussian):
        return np.concatenate([part._get_addresses() for part in stacks])
    counts = np.array([len(stack) for stack in stacks])
    firsts = [(stack.ctypes.data, stack.strides[1], STORED, stack.strides[0]) for stack in stacks]
    addresses = np.repeat(firsts, counts, axis=0)
    within = np.arange(len(addresses)) - (counts.cumsum() - counts).repeat(counts)
    addresses[:, ADDRESS] += addresses[:, -1] * within
    return addresses[:, :-1].copy()
