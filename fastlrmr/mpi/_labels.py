"""Compare each rank's axis labels with those of the server's shard, which the server sends."""

import json

import numpy as np
from mpi4py import MPI

from .._base.labels import Labels, check_label_order
from ._wire import SERVER_RANK, broadcast_from_server


def check_labels_across_ranks(comm: MPI.Intracomm, labels_by_axis: dict[str, Labels]) -> None:
    """Raise on each rank whose label order contradicts the server's. Every rank must call this."""
    text = json.dumps({axis: _to_json_scalars(labels) for axis, labels in labels_by_axis.items()})
    numbers = broadcast_from_server(comm, np.frombuffer(text.encode(), np.uint8).astype(float))
    server_labels = json.loads(numbers.astype(np.uint8).tobytes())
    for axis, labels in json.loads(text).items():
        reference = f"{axis} on rank {SERVER_RANK}", server_labels.get(axis)
        check_label_order([reference, (axis, labels)])


def _to_json_scalars(labels: Labels) -> Labels:
    return labels and [label if isinstance(label, int | str) else str(label) for label in labels]
