"""Each node's first message, which describes its shard and its options, and the agreed layout."""

import zlib
from dataclasses import fields
from math import ceil
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array, SplitName
from .._protocol.layout import Layout
from .._solver.options import Options

# A claimed size sets the batches and the buffers of every node, so it needs a bound.
MAX_SIZE_RATIO = 32  # to the median node's
_SERVER_OPTIONS = ("callback", "progress")
_SHARED_OPTIONS = [field.name for field in fields(Options) if field.name not in _SERVER_OPTIONS]


class ShardSizes(NamedTuple):
    """What one node claims of its shard."""

    n: int
    column_count: int
    measurement_count: int  # without the rows in which A and y are zero
    min_rows: int
    max_rows: int
    is_complex: int
    is_single: int
    max_factor_width: int


HANDSHAKE_LENGTH = len(ShardSizes._fields) + 2 + len(_SHARED_OPTIONS)


def _compute_checksum(option: Any) -> int:
    """Return a checksum of a plain value. Any other is used only by the server."""
    is_plain = option is None or isinstance(option, str | Number)
    return zlib.crc32(str(option).encode()) if is_plain else 0


def encode_handshake(own_layout: Layout, data_digest: int, options: Options) -> Array:
    """Return a node's sizes and data digest, then a checksum of its split and of each option."""
    sizes = ShardSizes(
        n=own_layout.n,
        column_count=own_layout.column_counts[0],
        measurement_count=own_layout.shard_sizes[0],
        min_rows=own_layout.min_rows,
        max_rows=own_layout.max_rows[0],
        is_complex=own_layout.is_complex,
        is_single=bool(own_layout.epsilon > np.finfo(float).eps),
        max_factor_width=own_layout.max_factor_width,
    )
    values = [own_layout.split, *(getattr(options, name) for name in _SHARED_OPTIONS)]
    return np.array([*sizes, data_digest, *map(_compute_checksum, values)], float)


def _decode_sizes(handshake: Array) -> ShardSizes:
    return ShardSizes(*map(int, handshake[: len(ShardSizes._fields)]))


def is_valid_handshake(handshake: Array) -> bool:
    if len(handshake) != HANDSHAKE_LENGTH:
        return False
    if not ((handshake >= 0) & (handshake < 2**53) & (handshake == np.floor(handshake))).all():
        return False
    sizes = _decode_sizes(handshake)
    is_nonempty = min(sizes.n, sizes.column_count, sizes.measurement_count) > 0
    has_valid_flags = max(sizes.is_complex, sizes.is_single) <= 1
    return is_nonempty and has_valid_flags and sizes.min_rows <= sizes.max_rows


def _cap_sizes(sizes: ShardSizes, median_sizes: ShardSizes, split: SplitName) -> ShardSizes:
    """Scale a claim down to `MAX_SIZE_RATIO` times the median's. The node keeps all its data."""
    excess = max(
        sizes.measurement_count / (MAX_SIZE_RATIO * median_sizes.measurement_count),
        sizes.column_count / (MAX_SIZE_RATIO * median_sizes.column_count),
    )
    if excess <= 1:
        return sizes
    return sizes._replace(
        column_count=sizes.column_count if split == "rows" else ceil(sizes.column_count / excess),
        measurement_count=ceil(sizes.measurement_count / excess),
    )


def _get_dtype_name(sizes: ShardSizes) -> str:
    return np.dtype(("dD", "fF")[sizes.is_single][sizes.is_complex]).name


def get_data_dtype(layout: Layout) -> np.dtype:
    """Return the type in which a federation's Y was given."""
    real_type = np.float32 if layout.epsilon > np.finfo(float).eps else np.float64
    return np.result_type(real_type, np.complex64 if layout.is_complex else real_type)


def get_shared_properties(handshake: Array, split: SplitName) -> dict[str, Any]:
    """Return what must be the same on every node, by name. An option is its checksum."""
    sizes = _decode_sizes(handshake)
    names = [f"`{name}`" for name in ("split", *_SHARED_OPTIONS)]
    properties: dict[str, Any] = dict(zip(names, handshake[-len(names) :], strict=True))
    properties["n in A's shape (q, m, n)"] = sizes.n
    if split == "rows":
        properties["q under split='rows'"] = sizes.column_count
    return properties | {"type of data": _get_dtype_name(sizes)}


def create_federation_layout(
    handshakes: dict[int, Array], node_count: int, split: SplitName, magnitudes: bool
) -> Layout:
    """Return the agreed layout. A node with no handshake keeps its index, at the median size."""
    claimed = {node: _decode_sizes(handshake) for node, handshake in handshakes.items()}
    median = ShardSizes(*np.sort(list(claimed.values()), axis=0)[len(claimed) // 2].tolist())
    shards = [_cap_sizes(claimed.get(node, median), median, split) for node in range(node_count)]
    column_counts = np.array([sizes.column_count for sizes in shards])
    return Layout(
        n=median.n,
        q=median.column_count if split == "rows" else int(column_counts.sum()),
        split=split,
        column_counts=column_counts,
        shard_sizes=np.array([sizes.measurement_count for sizes in shards]),
        max_rows=np.array([sizes.max_rows for sizes in shards]),
        min_rows=min(sizes.min_rows for sizes in shards),
        is_complex=bool(median.is_complex),
        epsilon=float(np.finfo(_get_dtype_name(median)).eps),
        magnitudes=magnitudes,
        max_factor_width=median.max_factor_width,
    )
