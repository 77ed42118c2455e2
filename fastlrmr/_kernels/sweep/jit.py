"""The one way in which this package compiles with Numba."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba

from .disk_cache import DiskCache

# Numba's disk cache watches only the file of the function itself, not those of its helpers.
_SOURCES = zlib.crc32(
    b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))
)
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

inlined: Callable[..., Any] = numba.njit(inline="always", **_OPTIONS)
# A subroutine of a kernel. It allocates no array, so its calls need no reference counting.
subroutine: Callable[..., Any] = numba.njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS)


def require_jit() -> None:
    """Raise if Numba is turned off. The kernels are written in part as LLVM code."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            "fastlrmr's kernels cannot run as plain Python; unset NUMBA_DISABLE_JIT to use them"
        )


def compiled(*, parallel: bool = False) -> Callable[..., Any]:
    """Compile on the first call, and cache the code on disk if a directory is writable."""

    def decorate(function: Any) -> Any:
        if numba.config.DISABLE_JIT:
            return lambda *arguments: require_jit()
        function.__qualname__ += f"_{_SOURCES:08x}"
        kernel = numba.njit(parallel=parallel, **_OPTIONS)(function)
        with suppress(RuntimeError):  # no writable directory
            kernel._cache = DiskCache(function)  # as `enable_caching` does with Numba's own
        return kernel

    return decorate
