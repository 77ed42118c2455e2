"""Divide a host's cores among its ranks."""

import os
import zlib

import numba
import numpy as np
from mpi4py import MPI

from ._wire import gather_from_all


def _get_usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def count_threads(comm: MPI.Intracomm) -> int:
    """Return this rank's threads. One that the launcher bound to its own cores keeps them all."""
    cores = _get_usable_cores()
    affinity_id = zlib.crc32(f"{MPI.Get_processor_name()} {cores}".encode())
    rank_count = int((gather_from_all(comm, np.array([affinity_id], float)) == affinity_id).sum())
    return max(1, min(len(cores) // rank_count, numba.get_num_threads()))
