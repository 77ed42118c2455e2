"""One node in a process of its own: its shard, its handshake, its replies and its result."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from .._base.arrays import unpack_cells
from .._base.labels import Labels, get_axis_labels
from .._base.types import Array, SplitName
from .._data.alignment import get_column_labels, get_feature_labels
from .._data.dataset import NotFiniteError, load
from .._data.entries import Entries, check_completion_size
from .._data.splits import SPLITS
from .._models.completion.model import CompletionModel
from .._node.entries import EntryNodes
from .._node.new_columns import create_nodes
from .._pipeline import finalize_result
from .._pipeline.entries import add_own_entries, check_completion_options
from .._pipeline.server import ModelFactory, create_default_model
from .._protocol.layout import Layout
from .._protocol.messages import FactorRequest, Request, ScaleRequest
from .._protocol.serialization import ReplySchema, compute_digest
from .._protocol.transform import Units
from .._protocol.transport import Envelope
from .._result import Result
from .._solver.options import Options
from .disclosure import compute_max_factor_width, remove_short_blocks
from .handshake import encode_handshake


class MalformedInputError(ValueError):
    """A and Y do not fit together: an error in the call, not a fault of the node."""


@contextmanager
def classify_input_errors() -> Iterator[None]:
    """Attribute any error in the input to the caller, except a value that is not finite."""
    try:
        yield
    except NotFiniteError:
        raise
    except ValueError as error:
        raise MalformedInputError(str(error)) from None


class Worker:
    """A node that holds A and Y. Each method raises if the node fails."""

    create_model: ModelFactory = staticmethod(create_default_model)  # the server's half

    def __init__(
        self,
        shard: tuple[Any, ...],
        split: SplitName,
        options: Options,
        n_threads: int | None,
        *,
        is_stateless: bool = False,
        reveals_short_blocks: bool = True,
    ) -> None:
        """With `is_stateless`, a reply is the one that a new process would send."""
        self._split = split
        self._options = options
        self._n_threads = n_threads
        self._forgets_phases = is_stateless and bool(options.magnitudes)  # a node's only state
        self._reveals_short_blocks = reveals_short_blocks
        with classify_input_errors():
            self._data = self._load_data(shard)
        self._nodes = self._create_nodes()
        self._layout: Layout = self._nodes.layout  # the federation's, once it has joined
        self._index = 0

    @staticmethod
    def get_shared_labels(shard: tuple[Any, ...], split: SplitName) -> dict[str, Labels]:
        """Return the labels of each axis that all nodes share, by the name of the axis."""
        labels_by_axis = {"the columns of A[k]": get_feature_labels(shard[0])}
        if split == "rows":
            labels_by_axis["the columns of X"] = get_column_labels(*shard)
        return labels_by_axis

    @staticmethod
    def count_columns(shard: tuple[Any, ...]) -> int:
        """Return the number of columns of a shard that may be malformed."""
        A = unpack_cells(shard[0])
        return len(A) if isinstance(A, list | tuple) else next(iter(getattr(A, "shape", ())), 0)

    def _load_data(self, shard: tuple[Any, ...]) -> Any:
        return load([shard], None, magnitudes=bool(self._options.magnitudes))

    def _create_nodes(self) -> Any:
        blocks = SPLITS[self._split].share_out(self._data, 1)
        return create_nodes(self._data, blocks, self._split, self._n_threads)

    def _compute_data_digest(self) -> int:
        return compute_digest(self._data.y, self._nodes.shard.sample_rows())

    def create_handshake(self) -> Array:
        """Describe the shard. One request loads Numba before any deadline runs."""
        self._nodes.exchange(Envelope(ScaleRequest(), Units()))
        layout = self._nodes.layout
        if not self._reveals_short_blocks:
            width = compute_max_factor_width(self._nodes.shard.blocks)
            layout = replace(layout, max_factor_width=width)
        return encode_handshake(layout, self._compute_data_digest(), self._options)

    def join_federation(self, layout: Layout, index: int) -> None:
        self._layout = layout
        self._index = index
        self._nodes.join_federation(layout, index)

    def compute_reply(self, request: Request, units: Units) -> Array:
        """Return the encoded reply."""
        if self._forgets_phases:
            self._nodes = self._create_nodes()
            self._nodes.join_federation(self._layout, self._index)
        reply = self._nodes.exchange(Envelope(request, units))
        if isinstance(request, FactorRequest) and not self._reveals_short_blocks:
            reply = remove_short_blocks(reply, request, self._nodes.shard.blocks)
        return ReplySchema(request, self._layout).encode_reply(reply)

    def finalize_result(self, result: Result) -> Result:
        """Add the node's own part to the server's result."""
        return finalize_result(result, self._nodes, self._options, self._layout)


class LoadedEntries(NamedTuple):
    """The shard of an `EntryWorker`."""

    matrix: Any  # as it was given, for its labels; None for a long table
    entries: Entries | Exception  # in the agreed rows, or the error in loading them
    column_count: int


class EntryWorker(Worker):
    """A node that holds observed entries."""

    create_model = CompletionModel

    @staticmethod
    def get_shared_labels(shard: tuple[Any, ...], split: SplitName) -> dict[str, Labels]:
        return {"the rows of M": get_axis_labels(LoadedEntries(*shard).matrix, 0)}

    @staticmethod
    def count_columns(shard: tuple[Any, ...]) -> int:
        return LoadedEntries(*shard).column_count

    def _load_data(self, shard: tuple[Any, ...]) -> Any:
        if isinstance(entries := LoadedEntries(*shard).entries, Exception):
            raise entries
        check_completion_options(self._options)
        check_completion_size(entries, 1, 1)  # this node's entries do not limit the rank
        return entries

    def _create_nodes(self) -> Any:
        return EntryNodes(self._data, 1, self._n_threads)

    def _compute_data_digest(self) -> int:
        return compute_digest(*self._data.columns)

    def finalize_result(self, result: Result) -> Result:
        return add_own_entries(result, self._nodes)
