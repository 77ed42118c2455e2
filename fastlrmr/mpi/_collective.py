"""Synchronise the ranks around work that may fail on only some of them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from mpi4py import MPI

from .._protocol.serialization import decode_error_text, describe_error, encode_error_text
from ._wire import gather_from_all

_LAUNCHER_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")  # MPICH's family, and Open MPI


def get_world_communicator() -> MPI.Intracomm:
    """Return the communicator of all ranks.

    Under the launcher of another MPI library, every process starts as rank 0 of 1, with no error.
    """
    for name in _LAUNCHER_SIZE_VARIABLES:
        if MPI.COMM_WORLD.size == 1 and os.environ.get(name, "1") != "1":
            raise RuntimeError(
                f"the launcher set {name}={os.environ[name]}, but MPI.COMM_WORLD has 1 rank; use "
                f"the mpiexec of {MPI.get_vendor()[0]}, which mpi4py has loaded"
            )
    return MPI.COMM_WORLD


@contextmanager
def raise_on_all_ranks(comm: MPI.Intracomm) -> Iterator[None]:
    """Raise one ValueError on every rank, if the block raises on any."""
    error_text = ""
    try:
        yield
    except Exception as error:
        error_text = describe_error(error) or repr(error)
    texts = list(map(decode_error_text, gather_from_all(comm, encode_error_text(error_text))))
    for rank, text in enumerate(texts):
        if text:
            raise ValueError(text if len(set(texts)) == 1 else f"on rank {rank}: {text}")
