"""Read named variables from a .npz or a .mat file."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from .._base.sparse import check_sparse_indices

_HDF5_MAT_VERSION = 2  # what MATLAB calls v7.3


class ContentError(ValueError):
    """The file can be read, but does not hold what the command needs."""


def _require_names(required: Sequence[str], names: Iterable[str]) -> None:
    found = sorted(names)
    if missing := [name for name in required if name not in found]:
        listing = ", ".join(found) or "none"
        raise ContentError(f"has no variable {' or '.join(missing)}; its variables: {listing}")


def _read_npz(path: Path, required: Sequence[str], requested: Sequence[str]) -> dict[str, Any]:
    with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
        _require_names(required, file.files)
        return {name: file[name] for name in requested if name in file}


def _list_classic_names(path: Path) -> list[str]:
    """List the variables by loading them, since `whosmat` fails on a MATLAB string or object."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = scipy.io.loadmat(path, spmatrix=False)
    # Before 1.18, SciPy calls every such object "None".
    return [name for name in names if not name.startswith("__") and name != "None"]


def _read_classic_mat(
    path: Path, required: Sequence[str], requested: Sequence[str]
) -> dict[str, Any]:
    variables = scipy.io.loadmat(path, variable_names=requested, spmatrix=False)
    if not variables.keys() >= set(required):
        _require_names(required, _list_classic_names(path))
    return {name: variables[name] for name in requested if name in variables}


def _read_hdf5_mat(path: Path, required: Sequence[str], requested: Sequence[str]) -> dict[str, Any]:
    if find_spec("h5py") is None:
        raise ContentError("is a v7.3 file, which needs an extra: install fastlrmr[cli]")
    import h5py

    from .hdf5_mat import read_variable

    with h5py.File(path, "r") as file:
        _require_names(required, (name for name in file if not name.startswith("#")))
        return {name: read_variable(file[name]) for name in requested if name in file}


def is_mat(path: Path) -> bool:
    """Return whether the file is MATLAB's, by its suffix."""
    return path.suffix.lower() == ".mat"


def convert_to_dense(value: Any) -> Any:
    """Return a sparse matrix as an array, and anything else as it is."""
    check_sparse_indices("a variable", value)
    return value.toarray() if scipy.sparse.issparse(value) else value


def _describe_save_call(path: Path, names: Sequence[str]) -> str:
    if is_mat(path):
        return f"save(file, {', '.join(map(repr, names))}, '-v7') or '-v7.3'"
    return f"numpy.savez(file, {', '.join(f'{name}={name}' for name in names)})"


@contextmanager
def open_variables(
    path: Path, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[dict[str, Any]]:
    """Yield the variables. Any error in reading or unpacking them is made to name the file."""
    if not path.is_file():
        raise ValueError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    if path.suffix.lower() not in (".npz", ".mat"):
        raise ValueError(f"the input must be a .npz or a .mat file; got {path}")
    try:
        read = _read_npz
        if is_mat(path):
            is_hdf5 = scipy.io.matlab.matfile_version(str(path))[0] == _HDF5_MAT_VERSION
            read = _read_hdf5_mat if is_hdf5 else _read_classic_mat
        yield read(path, required, [*required, *optional])
    except ContentError as error:
        raise ValueError(f"{path} {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # on a damaged file, the readers raise errors of any type
        recipe = _describe_save_call(path, required or optional[:1])
        raise ValueError(f"cannot read {path} ({error}); write it with {recipe}") from error
