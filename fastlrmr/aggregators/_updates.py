"""Flatten the clients' updates to real rows, and give one such row their structure again."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import to_array
from .._base.linalg import real_rows, upper_median
from .._base.types import Array
from ._layers import Layer, is_tensor

Path = tuple[Hashable, ...]  # the keys and indices that lead from an update to a layer


class FlatUpdates(NamedTuple):
    rows: Array  # (L, d) in double precision, with each complex entry as two
    restore: Callable[[Array], Any]  # from a (d,) row to the structure of one update


def _is_container(value: Any) -> bool:
    """Tell a collection of layers from one layer, which may be a nested list of numbers."""
    if isinstance(value, list | tuple):
        return any(
            _is_container(part) or is_tensor(part) or getattr(part, "ndim", 0) for part in value
        )
    return isinstance(value, Mapping)


def _map_layers(function: Callable[[Path, Any], Any], value: Any, path: Path = ()) -> Any:
    """Return the same containers, with the function's result for each layer that is not None."""
    if not _is_container(value):
        return None if value is None else function(path, value)
    if isinstance(value, Mapping):
        # A copy keeps the type, and the `_metadata` that `load_state_dict` reads.
        mapped = copy(value) if isinstance(value, dict) else {}
        mapped.update({key: _map_layers(function, value[key], (*path, key)) for key in value})
        return mapped
    parts = [_map_layers(function, part, (*path, index)) for index, part in enumerate(value)]
    return getattr(value, "_make", type(value))(parts)


def _format_path(path: Path) -> str:
    return "".join(f"[{key!r}]" for key in path)


def _read_layers(client_index: int, update: Any) -> dict[Path, Layer]:
    layers = {}

    def read_layer(path: Path, value: Any) -> None:
        name = f"client {client_index}'s update{_format_path(path)}"
        layers[path] = Layer.read(name, value)

    _map_layers(read_layer, update)
    return layers


def _find_most_common(values: Sequence[Hashable]) -> int:
    """Return the index of the first of the values that occur most often."""
    return values.index(Counter(values).most_common(1)[0][0])


def _check_descriptions(descriptions: list[dict[Path, str]]) -> None:
    """Name a client that differs from most, which may be the first."""
    reference_index = _find_most_common([frozenset(own.items()) for own in descriptions])
    expected = descriptions[reference_index]
    malformed = [index for index, own in enumerate(descriptions) if own != expected]
    if not malformed:
        return
    actual = descriptions[malformed[0]]
    path = next(path for path in actual | expected if actual.get(path) != expected.get(path))
    raise ValueError(
        f"client {malformed[0]}'s update{_format_path(path)} is {actual.get(path, 'missing')}, "
        f"but client {reference_index}'s is {expected.get(path, 'missing')}; all updates must have "
        f"one shape and structure, and those of clients {malformed} differ from the most common"
    )


def _flatten_stack(points: Any) -> FlatUpdates:
    """Flatten one array whose first axis runs over the clients."""
    if isinstance(points, list | tuple):
        shapes = [to_array(f"points[{index}]", row).shape for index, row in enumerate(points)]
        if len(set(shapes)) > 1:
            _check_descriptions([{(): f"of shape {shape}"} for shape in shapes])
        points = to_array("points", points)
    stack = Layer.read("points", points)
    shape = stack.values.shape
    if len(shape) < 2 or 0 in shape:
        raise ValueError(
            f"points must have shape (L, d) or (L, ...), one point a row, and not be empty; got "
            f"{shape}. For numbers on a line, use reshape(-1, 1)"
        )
    values = stack.values.astype(complex if stack.kind == "complex" else float, copy=False)
    keeps_dtype = is_tensor(points) or (len(shape) > 2 and stack.kind != "integer")

    def restore(row: Array) -> Any:
        point = row.view(values.dtype).reshape(shape[1:])
        return stack.convert(point) if keeps_dtype else point

    return FlatUpdates(real_rows(values), restore)


def _flatten_layers(updates: Sequence[Any]) -> FlatUpdates:
    """Flatten one collection of layers for each client. Integer layers stay out of the rows."""
    clients = [_read_layers(index, update) for index, update in enumerate(updates)]
    _check_descriptions(
        [
            {path: f"{layer.kind} with shape {layer.values.shape}" for path, layer in own.items()}
            for own in clients
        ]
    )
    # The most common format, so that no single client decides the precision of the result.
    formats = [frozenset((path, layer[2:]) for path, layer in own.items()) for own in clients]
    template_index = _find_most_common(formats)
    template = clients[template_index]
    paths = [path for path, layer in template.items() if layer.kind != "integer"] or list(template)
    slices: dict[Path, slice] = {}
    width = 0
    # A rule with state needs one order in every call, whichever client is the template.
    for path in sorted(paths, key=repr):
        size = template[path].values.size * (2 if template[path].kind == "complex" else 1)
        slices[path] = slice(width, width + size)
        width += size
    if not width:
        raise ValueError("the updates hold no numbers")

    def view_layer(row: Array, path: Path) -> Array:
        dtype = complex if template[path].kind == "complex" else float
        return row[slices[path]].view(dtype).reshape(template[path].values.shape)

    rows = np.empty((len(clients), width))
    for row, own in zip(rows, clients, strict=True):
        for path in slices:
            view_layer(row, path)[...] = own[path].values

    def restore(row: Array) -> Any:
        def restore_layer(path: Path, _: Any) -> Any:
            if path in slices:
                return template[path].convert(view_layer(row, path))
            dtype = template[path].values.dtype
            stack = np.stack([own[path].values.astype(dtype) for own in clients])
            return template[path].convert(upper_median(stack))

        return _map_layers(restore_layer, updates[template_index])

    return FlatUpdates(rows, restore)


def flatten_updates(points: Any) -> FlatUpdates:
    """Flatten an (L, ...) array, or a list of L arrays, lists of layers or state dicts."""
    if isinstance(points, Mapping):
        raise ValueError("points is one mapping; pass a list with one update for each client")
    if isinstance(points, list | tuple) and any(
        _is_container(update) or is_tensor(update) for update in points
    ):
        return _flatten_layers(points)
    return _flatten_stack(points)
