"""Copy the settings of a solve, so that no state passes from one trial to the next.

`deepcopy` shares functions, and with them any state in a closure or a global variable.
"""

import io
import pickle
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from types import BuiltinFunctionType, CellType, CodeType, FunctionType
from typing import Any
from weakref import ReferenceType

import numpy as np

from ._introspection import (
    HANDLES,
    SCALARS,
    OpaqueError,
    get_components,
    get_referenced_globals,
    is_library_wrapper,
    is_users,
)

_ATOMS = type, FunctionType, BuiltinFunctionType, CodeType, ReferenceType, property  # not copied


def copy_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return a deep copy, in which the user's functions have their own copies of their state."""
    memo: dict[int, Any] = {}
    functions = list(_find_user_functions(settings, memo, {}))
    for function in functions:  # all must exist before any is filled, since they may be recursive
        memo[id(function)] = _create_empty_clone(function, memo)
    for function in functions:
        _fill(memo[id(function)], function, memo)
    return {name: _copy(value, memo) for name, value in settings.items()}


def _find_user_functions(value: Any, shared: dict[int, Any], seen: dict[int, Any]) -> Iterator[Any]:
    """Yield those within `value`, and put what cannot be copied in `shared`."""
    if id(value) in seen or isinstance(value, (*SCALARS, type, np.ndarray)):
        return
    seen[id(value)] = value
    if isinstance(value, FunctionType) and is_users(value):
        yield value
    elif isinstance(value, (*HANDLES, FunctionType)) or is_library_wrapper(value):
        shared[id(value)] = value
        return
    try:
        for part in get_components(value):
            yield from _find_user_functions(part, shared, seen)
    except (OpaqueError, RecursionError):
        shared[id(value)] = value


def _create_empty_clone(function: FunctionType, memo: dict[int, Any]) -> FunctionType:
    """Functions that share a scope or a variable have clones that do too."""
    scope = memo.setdefault(id(function.__globals__), dict(function.__globals__))
    cells = tuple(memo.setdefault(id(cell), CellType()) for cell in function.__closure__ or ())
    return FunctionType(function.__code__, scope, function.__name__, None, cells)


def _fill(clone: FunctionType, function: FunctionType, memo: dict[int, Any]) -> None:
    for name in ("__defaults__", "__kwdefaults__", "__dict__"):
        setattr(clone, name, _copy(getattr(function, name), memo))
    for name, value in get_referenced_globals(function).items():
        clone.__globals__[name] = _copy(value, memo)
    for new, old in zip(clone.__closure__ or (), function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that is not yet assigned
            new.cell_contents = _copy(old.cell_contents, memo)


def _copy(value: Any, memo: dict[int, Any]) -> Any:
    """Copy by pickling in memory, since `deepcopy` ignores its memo for functions from 3.14 on."""
    if type(value) in SCALARS:
        return value

    class Writer(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if isinstance(part, _ATOMS):
                memo.setdefault(id(part), part)
            elif hasattr(type(part), "__deepcopy__") and id(part) not in memo:
                memo[id(part)] = deepcopy(part, memo)
                originals.append(part)
            return id(part) if id(part) in memo else None

    class Reader(pickle.Unpickler):
        def persistent_load(self, key: int) -> Any:
            return memo[key]

    originals, stream = memo.setdefault(id(memo), []), io.BytesIO()  # kept, so ids stay theirs
    try:
        Writer(stream, pickle.HIGHEST_PROTOCOL).dump(value)
        copied = Reader(io.BytesIO(stream.getvalue())).load()
    except Exception:  # a device or a connection raises its own exception type
        return value
    originals.append(value)
    return memo.setdefault(id(value), copied)
