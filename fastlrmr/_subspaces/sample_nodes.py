"""Nodes that hold samples, for federated PCA. A node's samples are the columns of its X0."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from .._base.linalg import adjoint
from .._base.principal import compute_principal_basis
from .._base.types import Array
from .._base.validation import check_finite
from .._node.spectral import combine_columns, project_columns
from .._protocol.layout import Layout
from .._protocol.messages import BasisRequest, PowerRequest, ScaleRequest
from .._protocol.transport import Envelope
from .messages import CenterRequest, SpectrumRequest

_MIN_PARALLEL_ENTRY_COUNT = 2**16  # of a shard; with fewer, threads only wait for the GIL
_SAFE_ENERGIES = 1e-70, 1e80  # even fourth powers of the entries stay within the range of a float
_TINY = np.finfo(float).tiny


def _compute_energy(shard: Array) -> float:
    return float(np.vdot(shard, shard).real)


def _compute_max_entry(shard: Array) -> float:
    return max(shard.view(float).max(), -shard.view(float).min())


def _rescale_shard(shard: Array, node: int) -> tuple[Array, float, float]:
    """Return the shard over a scale, that scale, and its sum of squares. Most need one read."""
    low, high = _SAFE_ENERGIES
    if low < (energy := _compute_energy(shard)) < high:
        return shard, 1.0, energy
    check_finite(f"shards[{node}]", shard)
    scale = _compute_max_entry(shard) or 1.0
    shard = shard / scale
    return shard, scale, _compute_energy(shard)


def _compute_projected_gram(shard: Array, U: Array) -> Array:
    coordinates = project_columns(shard, U)
    return adjoint(coordinates) @ coordinates


class SampleNodes:
    """A federation whose nodes each hold a contiguous (samples, n) shard, in double precision."""

    def __init__(self, shards: Sequence[Array], n_threads: int | None) -> None:
        counts, is_complex = np.array([len(shard) for shard in shards]), shards[0].dtype.kind == "c"
        n, epsilon = shards[0].shape[1], float(np.finfo(float).eps)
        total = int(counts.sum())
        max_rows = np.full(len(shards), n)
        self.layout = Layout(n, total, "columns", counts, counts, max_rows, n, is_complex, epsilon)
        threads = n_threads or numba.config.NUMBA_NUM_THREADS
        self._threads = threads if counts.mean() * n >= _MIN_PARALLEL_ENTRY_COUNT else 1
        self._store_shards(shards, np.ones(len(shards)))
        self._dof_counts = counts  # what a sum of squares is divided by, to give a variance

    def _store_shards(self, shards: Sequence[Array], units: Array) -> None:
        safe, scales, energies = zip(*map(_rescale_shard, shards, range(len(shards))), strict=True)
        self._shards, self._scales = list(safe), units * scales
        self._energies = np.array(energies)

    def exchange(self, envelope: Envelope) -> dict[str, Array]:
        match request := envelope.request:
            case ScaleRequest():
                return {"scale": self._compute_scales()}
            case CenterRequest():
                means = self._center_shards(request.unit)
                if request.covariance_factor is not None:
                    self._add_covariance(request.covariance_factor, request.unit)
                return {"mean": means}
            case SpectrumRequest():
                return self._compute_spectra(request.basis)
            case BasisRequest():
                probes = [request.vectors] * len(self._shards)
                return {
                    "basis": self._map_shards(
                        lambda X, U: compute_principal_basis(X, U.shape[1]), probes
                    )
                }
            case PowerRequest():
                groups = self.layout.assign_groups(len(request.vectors))
                return {
                    "power": self._apply_covariances(request.vectors[groups], envelope.units.scale)
                }
        raise TypeError(f"a node of federated PCA cannot reply to a {type(request).__name__}")

    def _compute_scales(self) -> Array:
        with np.errstate(over="ignore"):  # centring can double an entry
            return np.nan_to_num(
                self._scales * [_compute_max_entry(shard) for shard in self._shards]
            )

    def _center_shards(self, unit: float) -> Array:
        """Subtract each node's own mean from a copy of its shard, and return the means."""
        means = np.stack([shard.mean(axis=0) for shard in self._shards])
        self._shards = [shard - mean for shard, mean in zip(self._shards, means, strict=True)]
        self._energies = np.array([_compute_energy(shard) for shard in self._shards])
        self._dof_counts = self.layout.column_counts - 1
        with np.errstate(all="ignore"):  # the coordinator drops a reply that is out of range
            return (means * (self._scales / unit)[:, None])[:, :, None]

    def _add_covariance(self, factor: Array, unit: float) -> None:
        """Append rows to each shard, so that its covariance grows by that of `factor * unit`."""
        units = np.maximum(self._scales, unit)
        shards = [
            np.vstack([shard * (scale / common), factor.T * (dof**0.5 * (unit / common))])
            for shard, scale, dof, common in zip(
                self._shards, self._scales, self._dof_counts, units, strict=True
            )
        ]
        self._store_shards(shards, units)

    def _compute_spectra(self, U: Array) -> dict[str, Array]:
        """Return fractions and a logarithm, which stay in range at any scale of the samples."""
        grams, energies = (
            self._map_shards(_compute_projected_gram, [U] * len(self._shards)),
            self._energies + _TINY,
        )
        logs = np.log(energies) - np.log(self._dof_counts) + 2 * np.log(self._scales)
        return {"gram": grams / energies[:, None, None], "log_variance": logs}

    def _apply_covariances(self, probes: Array, unit: float) -> Array:
        """Return X0 X0^H U, scaled so that the median node's is its sample covariance times U."""
        products = self._map_shards(lambda X, U: combine_columns(X, project_columns(X, U)), probes)
        with np.errstate(all="ignore"):  # the coordinator drops a reply that is out of range
            factors = (self._scales / unit) ** 2 / np.median(self.layout.column_counts)
            return products * np.where(self._energies, factors, 0)[:, None, None]

    def _map_shards(self, work: Callable[[Array, Array], Array], probes: Iterable[Array]) -> Array:
        """Stack the results of `work` on each shard and its probe. NumPy releases the GIL."""
        if self._threads == 1:
            return np.stack(list(map(work, self._shards, probes)))
        with ThreadPoolExecutor(self._threads) as pool:
            return np.stack(list(pool.map(work, self._shards, probes)))
