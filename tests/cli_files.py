"""Write the command's input as NumPy and MATLAB users do, and read its outcome."""

import h5py
import numpy as np
import scipy.io
import scipy.sparse

import fastlrmr as lr

P = lr.make_problem(n=20, q=30, rank=2, m=24, seed=0)
MATLAB_CLASSES = {"float64": "double", "float32": "single", "bool": "logical"}


def measured(A, X=P.X):
    return np.einsum("kmn,nk->mk", A, X)


def cell(entries):
    array = np.empty((1, len(entries)), object)
    for k, entry in enumerate(entries):
        array[0, k] = entry
    return array


def as_stored(array):
    part = array.real.dtype
    stored = {"c": [("real", part), ("imag", part)], "b": np.uint8}.get(array.dtype.kind, part)
    return np.ascontiguousarray(array.T).view(stored)


def store_v73(group, name, value):
    """Store one variable as MATLAB does: transposed, with its class, and complex as pairs."""
    if scipy.sparse.issparse(value):
        node = group.create_group(name)
        value = value.tocsc()
        node["jc"] = value.indptr.astype(np.uint64)
        if value.nnz:
            node.update(data=as_stored(value.data), ir=value.indices.astype(np.uint64))
        node.attrs["MATLAB_sparse"] = value.shape[0]
        kind = "double"
    elif value.dtype == object:
        entries = group.file.require_group("#refs#")
        links = [[store_v73(entries, f"{name}{k}", entry).ref] for k, entry in enumerate(value[0])]
        node = group.create_dataset(name, data=links, dtype=h5py.ref_dtype)
        kind = "cell"
    elif not value.size:
        node = group.create_dataset(name, data=value.shape, dtype=np.uint64)
        node.attrs["MATLAB_empty"] = 1
        kind = "double" if any(value.shape) else "canonical empty"
    else:
        part = value.dtype[0] if value.dtype.names else value.real.dtype
        kind = MATLAB_CLASSES.get(part.name, part.name)
        node = group.create_dataset(name, data=as_stored(value), compression="gzip")
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    return node


def save_v73(name, variables):
    with h5py.File(name, "w", userblock_size=512) as file:
        for key, value in variables.items():
            store_v73(file, key, value)
    with open(name, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


SAVERS = {
    "plain.npz": lambda name, variables: np.savez(name, **variables),
    "compressed.npz": lambda name, variables: np.savez_compressed(name, **variables),
    "v6.mat": scipy.io.savemat,
    "v7.mat": lambda name, variables: scipy.io.savemat(name, variables, do_compression=True),
    "v73.mat": save_v73,
}


def save(name, A, Y):
    SAVERS[name](name, {"A": A.transpose(1, 2, 0) if name.endswith(".mat") else A, "Y": Y})


def estimate(name="out.npz"):
    with np.load(name) as file:
        return file["U"] @ file["B"]


def assert_refused(outcome, words):
    status, output, errors = outcome
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert words in errors
