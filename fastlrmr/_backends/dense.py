"""Run the block kernels on matrices that are in memory or are generated from a seed."""

from collections.abc import Callable, Sequence

import numpy as np

from .._base.linalg import squared_norms
from .._base.types import Array
from .._data.blocks import Blocks
from .._data.stacks import Stack, get_addresses
from .._kernels.blocks.sweeps import BlockSweep, BlockTable
from .._kernels.sweep.parallel import PARALLEL_BYTES
from ..operators import Gaussian
from .interface import LocalFit, PhaseSearch, Prior, SweepInput


class DenseBackend:
    """Reads stacks of matrices without copying. It holds them, so their addresses stay valid."""

    is_preconditioned = False

    def __init__(
        self,
        stacks: Sequence[Stack],
        n_threads: int | None = None,
        locate_matrix: Callable[[int], tuple[str, int]] = lambda matrix: ("", matrix),
    ) -> None:
        counts = np.array([len(stack) for stack in stacks])
        self._stacks = stacks
        self._n_threads = n_threads
        self._locate_matrix = locate_matrix
        self._offsets = counts.cumsum() - counts
        self._addresses = get_addresses(stacks)
        self._entry_size = stacks[0].dtype.type(0).real.itemsize
        self._is_generated = isinstance(stacks[0], Gaussian)
        self._blocks: Blocks | None = None

    def _build_table(self, blocks: Blocks, working_size: int) -> BlockTable:
        first, stride, key = self._addresses.take(blocks.matrix, axis=0).T
        address = first + blocks.start * stride
        table = np.array([address, stride, key, blocks.rows, blocks.y_start, blocks.valid_rows]).T
        return BlockTable(table, working_size, self._entry_size, self._n_threads)

    def _open_sweep(self, sweep: SweepInput) -> BlockSweep:
        if sweep.blocks is not self._blocks:
            self._table = self._build_table(sweep.blocks, sweep.y.real.itemsize)
            self._blocks = sweep.blocks
        indices, offsets = sweep.batch
        return BlockSweep(
            self._table, indices, offsets, sweep.y, sweep.row_weights, sweep.basis, sweep.gains,
            sweep.tangent,
        )  # fmt: skip

    def fit_blocks(
        self,
        sweep: SweepInput,
        prior: Prior,
        *,
        with_gradient: bool = True,
        multipliers: Array | None = None,
        search: PhaseSearch | None = None,
        residuals: Array | None = None,
    ) -> LocalFit:
        fields = self._open_sweep(sweep).fit_blocks(
            prior.equations, prior.likelihood, with_gradient, multipliers, search, residuals
        )
        return LocalFit(*fields)

    def factorize_blocks(self, sweep: SweepInput, prior: Prior, height: int) -> tuple[Array, Array]:
        return self._open_sweep(sweep).factorize_blocks(*prior, height)

    def compute_residuals(
        self, sweep: SweepInput, B: Array, limits: Array | None = None
    ) -> tuple[Array, Array]:
        return self._open_sweep(sweep).compute_residuals(B, limits)

    def compute_gradients(
        self, sweep: SweepInput, B: Array, multipliers: Array, limits: Array | None = None
    ) -> tuple[Array, Array]:
        return self._open_sweep(sweep).compute_gradients(B, multipliers, limits)

    def project_back(self, sweep: SweepInput, B: Array, is_plain: bool = False) -> Array:
        return self._open_sweep(sweep).project_back(B)

    def apply_weighted_grams(self, sweep: SweepInput) -> Array:
        return self._open_sweep(sweep).apply_weighted_grams()

    def compute_row_energies(self, V: Array) -> Array:
        energies = []
        for stack in self._stacks:
            count, m, n = stack.shape
            step = PARALLEL_BYTES // max(m * n * stack.dtype.itemsize, 1) + 1
            chunks = (np.asarray(stack[k : k + step]) for k in range(0, count, step))
            energies += [squared_norms(chunk @ V) for chunk in chunks]
        return np.concatenate(energies, axis=None)

    def find_nonfinite_entry(self, matrix: int) -> str | None:
        if self._is_generated:
            return None
        stack = int(np.searchsorted(self._offsets, matrix, side="right")) - 1
        entries = self._stacks[stack][matrix - self._offsets[stack]]
        shard, k = self._locate_matrix(matrix)
        for i, j in np.argwhere(~np.isfinite(entries))[:1]:
            return f"A[{k}, {i}, {j}]{shard} is {entries[i, j]}"
        return None
