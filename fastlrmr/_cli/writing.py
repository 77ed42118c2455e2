"""Write a result as plain arrays, atomically."""

import os
import shutil
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import scipy.io
from numpy.typing import DTypeLike

from .._data.stacks import inexact
from .._result import Result
from .signals import exit_on_signal

FORMAT_VERSION = 1
_MAX_MAT_VARIABLE_BYTES = 2**32 - 256  # its length, with its header, is stored in 32 bits
_WRITERS = {".npz": lambda file, arrays: np.savez(file, **arrays), ".mat": scipy.io.savemat}


@contextmanager
def _create_scratch_directory(path: Path) -> Iterator[str]:
    """Yield a directory on the file system of `path`, from which a rename is atomic."""
    directory = TemporaryDirectory(prefix=".fastlrmr-", dir=path.parent, ignore_cleanup_errors=True)
    with (
        exit_on_signal(signal.SIGINT, directory.cleanup),
        exit_on_signal(signal.SIGTERM, directory.cleanup),
        directory,
    ):
        yield directory.name


def check_output(path: Path, source: Path | None = None) -> None:
    """Raise unless a result can go to `path` without harm to the input `source`."""
    if path.suffix.lower() not in _WRITERS:
        raise ValueError(f"the output must be a .npz or a .mat file; got {path}")
    if source:
        protect_input(path, source)
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise ValueError(f"cannot write {path}: it exists, and is not a writable file")
    try:
        with _create_scratch_directory(path.resolve()) as scratch:
            Path(scratch, path.name).touch()
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from None


def check_variable_size(path: Path, name: str, shape: Sequence[int], dtype: DTypeLike) -> None:
    """Raise if the format of `path` cannot hold a variable of this shape and dtype."""
    byte_count = prod(map(int, shape)) * np.dtype(dtype).itemsize
    if path.suffix.lower() == ".mat" and byte_count > _MAX_MAT_VARIABLE_BYTES:
        raise ValueError(
            f"{name} of shape {tuple(shape)} takes {byte_count / 2**30:.1f} GiB, but a variable of "
            f"a .mat file must be under 4 GiB; give an output that ends in .npz"
        )


def check_factor_sizes(path: Path, inputs: Sequence[Any], rank: int | str) -> None:
    """Raise if U or B cannot be written. `inputs` is (A, Y) or (M,); "auto" counts as rank 1."""
    rank = 1 if isinstance(rank, str) else rank
    arrays = [part for item in inputs for part in (item if isinstance(item, list) else [item])]
    if not arrays or np.ndim(arrays[0]) < 2:  # the solver reports malformed input
        return
    if len(inputs) == 1:
        (n, q), dtype = arrays[0].shape[:2], np.dtype(float)
    else:
        n, q = arrays[0].shape[-1], len(inputs[0])
        dtype = inexact({array.dtype for array in arrays})
    check_variable_size(path, "U", (n, min(rank, n, q)), dtype)
    check_variable_size(path, "B", (min(rank, n, q), q), dtype)


def protect_input(path: Path, source: Path) -> None:
    """Raise if `path` is the input, under any name."""
    if path.exists() and source.exists() and path.samefile(source):
        raise ValueError(f"the output {path} would overwrite the input {source}")


def _collect_result_arrays(result: Result) -> dict[str, Any]:
    return {
        "U": result.U,
        "B": result.B,
        "status": result.status.value,
        "status_reason": result.status_reason,
        "converged": result.converged,
        "residual": result.residual,
        "n_iter": result.n_iter,
        "passes": result.passes,
        "suspects": np.array(result.suspects, np.int64),
        "undetermined_columns": np.array(result.undetermined_columns, np.int64),
        "undetermined_rows": np.array(result.undetermined_rows, np.int64),
    }


def _copy_access(old: Path, new: Path) -> None:
    """Give `new` the mode of `old`, and its group and owner as far as this user may."""
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(new, -1, old.stat().st_gid)
            os.chown(new, old.stat().st_uid, -1)
    shutil.copymode(old, new)


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    """Write in the format that the suffix names. An older file stays whole until this one is."""
    write, target = _WRITERS[path.suffix.lower()], path.resolve()
    with _create_scratch_directory(target) as scratch:
        temporary_path = Path(scratch, target.name)
        with temporary_path.open("wb") as file:
            write(file, {"format_version": FORMAT_VERSION} | arrays)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            _copy_access(target, temporary_path)
        temporary_path.replace(target)


def write_result(path: Path, result: Result) -> None:
    """Write the factors and the report of a solve."""
    arrays = _collect_result_arrays(result)
    for name in ("row_labels", "column_labels"):
        if (labels := getattr(result, name)) is not None:
            if labels.dtype.kind not in "biuf" and path.suffix.lower() == ".mat":
                labels = labels.astype(str).astype(object)  # a cell array, which pads no text
            elif labels.dtype == object:
                labels = np.array(labels.tolist())  # so that it needs no pickle
            arrays[name] = labels
    write_arrays(path, arrays)
