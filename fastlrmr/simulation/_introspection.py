"""Introspect a setting: an object's parameters, and a function's closure and globals."""

import copyreg
import dis
import hashlib
import inspect
import io
import site
import sys
import sysconfig
import threading
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache, cached_property, lru_cache
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

SCALARS = (type(None), bool, int, float, complex, str, bytes, type(...))
# These cannot be copied, and hold no parameter.
HANDLES = (ModuleType, io.IOBase, type(threading.Lock()), type(threading.RLock()))
_PACKAGE = __name__.partition(".")[0]


class OpaqueError(Exception):
    """An object does not show its state."""


@cache
def _get_library_directories() -> tuple[str, ...]:
    return sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()


def _get_package_name(definition: Any) -> str:
    return str(definition.__module__).partition(".")[0]


def _is_users_module(name: str) -> bool:
    if name.partition(".")[0] in (_PACKAGE, *sys.stdlib_module_names):
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name == "__main__" or not file.startswith(_get_library_directories())


def is_users(definition: Any) -> bool:
    """Tell whether a function or a class is the user's own, and not of an installed library."""
    return _is_users_module(str(definition.__module__))


def is_library_wrapper(value: Any) -> bool:
    """Tell whether this is a function behind a decorator such as `njit` or `lru_cache`."""
    return not is_users(type(value)) and hasattr(value, "__wrapped__")


@lru_cache
def _find_operand_names(code: CodeType, operation: str) -> tuple[str, ...]:
    """Return the names that instructions of one kind use, in this code and the code within it."""
    own = [step.argval for step in dis.get_instructions(code) if step.opname.endswith(operation)]
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return *own, *(name for nested in inner for name in _find_operand_names(nested, operation))


def get_referenced_globals(function: FunctionType) -> dict[str, Any]:
    """Return the global variables that a function names."""
    scope = function.__globals__
    return {
        name: scope[name]
        for name in _find_operand_names(function.__code__, "GLOBAL")
        if name in scope
    }


def _read_from_modules(function: FunctionType) -> list[Any]:
    """Return what a function takes from the user's modules, as in `config.TAU`."""
    names = [
        *_find_operand_names(function.__code__, "ATTR"),
        *_find_operand_names(function.__code__, "METHOD"),
    ]
    modules = [
        value
        for value in get_referenced_globals(function).values()
        if isinstance(value, ModuleType)
    ]
    scopes = [vars(module) for module in modules if _is_users_module(module.__name__)]
    return [scope[name] for scope in scopes for name in names if name in scope]


def get_components(value: Any) -> list[Any]:
    """Return the values that define this one, which is no scalar. They hold no address."""
    if isinstance(value, HANDLES):
        return [value.__name__] if isinstance(value, ModuleType) else []
    if type(value) in (list, tuple, set, frozenset):
        return list(value)
    if type(value) in (dict, MappingProxyType):
        return [part for item in value.items() for part in item]
    if isinstance(value, np.ndarray) and not np.ma.isMaskedArray(value):
        return _get_array_components(value)
    if isinstance(value, FunctionType):
        return _get_function_components(value)
    if isinstance(value, type):
        return _get_class_components(value)
    return _get_code_components(value) or _get_object_components(value)


def _get_array_components(array: Any) -> list[Any]:
    if array.dtype.hasobject:
        return [array.tolist()]
    entries = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return [str(array.dtype), array.shape, hashlib.sha256(entries.data).hexdigest()]


def _get_function_components(function: FunctionType) -> list[Any]:
    bound = [function.__closure__, function.__defaults__, function.__kwdefaults__]
    if is_users(function):
        read = [get_referenced_globals(function), _read_from_modules(function)]
        return [function.__code__, *bound, vars(function), *read]
    is_local = "<locals>" in function.__qualname__
    return [_get_package_name(function), function.__qualname__, *bound * is_local]


def _get_class_components(kind: type) -> list[Any]:
    if not is_users(kind):  # not its module, which may move between releases
        return [_get_package_name(kind), kind.__qualname__]
    members = {
        name: member
        for name, member in vars(kind).items()
        if (inspect.isfunction(member) and not name.startswith("__annotate"))
        or not name.startswith(("__", "_abc_"))
    }
    return [kind.__name__, kind.__bases__, members]


def _get_code_components(value: Any) -> list[Any] | None:
    """Return the parts of the pieces that functions and classes are made of."""
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, CellType):
        with suppress(ValueError):
            return [value.cell_contents]
        return ["empty"]
    if isinstance(value, property | cached_property):
        return [value.fget if isinstance(value, property) else value.func]
    if inspect.ismethod(value):
        return [value.__self__, value.__func__]
    return [value.__wrapped__] if is_library_wrapper(value) else None


def _get_object_components(value: Any) -> list[Any]:
    if (
        is_dataclass(value) and _get_package_name(type(value)) == _PACKAGE
    ):  # each solve resets the rest
        return [getattr(value, field.name) for field in fields(value) if field.init]
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduction: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception as error:  # each type raises its own exception type
        raise OpaqueError from error
    if isinstance(reduction, str):
        return [reduction]
    return [*reduction[:3], *(list(items or ()) for items in reduction[3:5])]
