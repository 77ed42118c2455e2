"""The nodes of a linear problem that live in this process. They reply together, in one sweep.

A reply depends only on the shard and the request. What is kept between requests is a cache.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from .._backends.interface import LocalFit, PhaseSearch, SweepInput
from .._backends.moments import FitMoments, compute_moments
from .._base.types import Array, SplitName
from .._config import CONFIG, SolverConfig
from .._data.blocks import Blocks
from .._data.dataset import Dataset
from .._kernels.blocks.records import WEIGHT
from .._kernels.round.moments import compute_residual_levels
from .._protocol import messages
from .._protocol.layout import Layout
from .._protocol.messages import FULL_BATCH, BatchSpec, ColumnModel, Tangent
from .._protocol.transform import Units
from .._protocol.transport import Envelope
from . import final, spectral, steps
from .calibration import CalibratedShard, Calibration, calibrate_rows, count_rows
from .drift import Drift
from .features import Sketch, compute_gram_products
from .shard import Shard, create_layout
from .steps import Replies

Value = TypeVar("Value")


def _are_equal(first: Any, second: Any) -> bool:
    """Compare cache keys, which are made of arrays, column models and plain values."""
    if first is second:
        return True
    if isinstance(first, ColumnModel):
        names = ColumnModel.__dataclass_fields__
        return all(_are_equal(getattr(first, name), getattr(second, name)) for name in names)
    if isinstance(first, tuple):
        return all(map(_are_equal, first, second))
    return bool(np.array_equal(first, second) if isinstance(first, np.ndarray) else first == second)


class SensingNodes:
    """All the nodes of a federation or, under MPI, this rank's one node."""

    def __init__(
        self,
        data: Dataset,
        blocks: Blocks,
        split: SplitName,
        n_threads: int | None,
        config: SolverConfig = CONFIG,
    ) -> None:
        self.shard = Shard(data, blocks, config, n_threads)
        self.layout = create_layout(data, self.shard.blocks, split)
        self.own_columns: final.OwnColumns | None = None  # of the last FinalRequest
        self._n_threads = n_threads
        self._federation_layout = self.layout
        self._node_indices = np.arange(self.layout.node_count)
        self._node: CalibratedShard | None = None
        self._cache: dict[str, tuple[Any, Any]] = {}

    def join_federation(self, layout: Layout, index: int) -> None:
        """Act as node `index` of a federation that is spread over processes."""
        self._federation_layout = layout
        self._node_indices = np.array([index])
        self._node = None

    def isolate_node(self, node: int) -> "SensingNodes":
        """Return one of these nodes as a federation of its own."""
        shard = self.shard
        blocks = shard.blocks.select_node(node)
        return type(self)(shard.data, blocks, "columns", self._n_threads, shard.config)

    def _compute_cached(self, name: str, key: Any, compute: Callable[[], Value]) -> Value:
        if name not in self._cache or not _are_equal(self._cache[name][0], key):
            self._cache.pop(name, None)  # frees its memory first
            self._cache[name] = key, compute()
        return self._cache[name][1]

    @np.errstate(invalid="ignore")
    def _calibrate_rows(self, units: Units) -> Calibration:
        return calibrate_rows(self.shard, units)

    def calibrate(self, units: Units) -> CalibratedShard:
        node = self._node
        if node is None or node.units is not units:
            is_same = node is not None and node.units.transform is units.transform
            if node and is_same and node.units.equalizes_rows == units.equalizes_rows:
                calibration = node.calibration
            else:
                calibration = self._calibrate_rows(units)
            column_count = self._federation_layout.max_column_count
            self._node = node = CalibratedShard(self.shard, units, calibration, column_count)
            self._cache.clear()
        return node

    def exchange(self, envelope: Envelope) -> Replies:
        request, node = envelope.request, self.calibrate(envelope.units)
        layout = self._federation_layout
        match request:
            case messages.LocalStepRequest(model, batch):
                self._cache.clear()
                fit = self._compute_fit(node, model, batch, with_gradient=batch.fold_count == 1)
                if not batch.size and batch.fold_count == 1:
                    self._cache["fit"] = model, fit
                return steps.reply_local_step(node, request, layout, *fit)
            case messages.FactorRequest(model):
                sweep = self._create_shared_sweep(node, request)
                model = steps.create_plain_model(model.basis) if request.tangent else model
                prior = steps.create_prior(node, model, layout)
                return steps.reply_factors(node, request, layout, sweep, prior)
            case messages.SharedStepRequest():
                sweep = self._create_shared_sweep(node, request)
                return steps.reply_shared_step(node, request, sweep)
            case messages.PublishedGradientRequest():
                self._cache.clear()
                return steps.reply_published_gradient(node, request, layout)
            case messages.CurvatureRequest(model, tangent):
                return self._apply_curvature(node, model, tangent)
            case messages.DriftRequest(model, tangent):
                drift, ranges = self._compute_drift(node, model, tangent), self.shard.blocks.bounds
                return {
                    "drift": np.stack([drift.measure_rows(slice(*r)) for r in pairwise(ranges)])
                }
            case messages.StructureRequest(model, B, node_mask):
                B = steps.tile_coefficients(node, B)
                structure = self.measure_structure(node, model, B, node_mask[self._node_indices])
                return {"structure": structure}
            case messages.FinalRequest():
                return self._reply_final(node, request)
        return self._reply_initialization(node, request)

    @np.errstate(invalid="ignore")  # an A that is not finite is reported with its position
    def _reply_initialization(self, node: CalibratedShard, request: messages.Request) -> Replies:
        shard, scales = self.shard, self.shard.median_y * node.calibration.gains

        def get_sketch(size: int) -> Sketch:
            return self._compute_cached("start", (size,), lambda: Sketch(node, size))

        def get_projections(batch: BatchSpec, truncation: float) -> list[Array]:
            return self._compute_cached(
                "start",
                (batch, truncation),
                lambda: spectral.compute_truncated_projections(node, batch, truncation),
            )

        match request:
            case messages.ScaleRequest():
                return {"scale": scales}
            case messages.SurveyRequest():
                gains, _, correlated_mask, dispersions = node.calibration
                flags = np.full((shard.node_count, 3), float(shard.backend.is_preconditioned))
                flags[:, 0], flags[:, 1] = correlated_mask, dispersions > 0
                return {
                    "scale": scales,
                    "gain": gains,
                    "features": flags,
                    "dispersion": dispersions,
                }
            case messages.GramRequest():
                return {"gram_product": compute_gram_products(node, request)}
            case messages.DeviationRequest(size):
                return {"deviations": get_sketch(size).compute_deviations()}
            case messages.PrincipalRequest(size, feature_scales, vectors):
                count = shard.config.power_iteration_count
                sketch = get_sketch(size)
                return {"basis": sketch.find_principal_directions(feature_scales, vectors, count)}
            case messages.CovarianceRequest(size, feature_scales, vectors):
                return {"covariance": get_sketch(size).compute_covariances(feature_scales, vectors)}
            case messages.EnergyRequest(batch):
                sweep = node.create_sweep(np.empty((self.layout.n, 0)), batch)
                return {"energy": spectral.compute_squares(sweep)[1]}
            case messages.BasisRequest(vectors, batch, truncation):
                bases = [
                    spectral.find_top_directions(X0, vectors, spectral.PUBLISHED_SVD_ITERATIONS)
                    for X0 in get_projections(batch, truncation)
                ]
                return {"basis": np.stack(bases, dtype=self.layout.dtype)}
            case messages.PowerRequest(product, vectors, batch, truncation):
                groups = self._federation_layout.assign_groups(len(vectors))[self._node_indices]
                products = []
                for X0, V in zip(get_projections(batch, truncation), vectors[groups], strict=True):
                    V = V if product == "lift" else spectral.project_columns(X0, V)
                    products.append(V if product == "project" else spectral.combine_columns(X0, V))
                return {"power": np.stack(products, dtype=self.layout.dtype)}
        raise TypeError(f"these nodes cannot reply to a {type(request).__name__}")

    # The fits.

    def _create_search(self, model: ColumnModel) -> PhaseSearch | None:
        return None

    def _compute_fit(
        self, node: CalibratedShard, model: ColumnModel, batch: BatchSpec, with_gradient: bool
    ) -> tuple[SweepInput, LocalFit, FitMoments]:
        layout, shard = self._federation_layout, self.shard
        sweep = node.create_sweep(model.extended_basis, batch)
        prior = steps.create_prior(node, model, layout, is_mini_batch=batch.size > 0)
        search = self._create_search(model)
        fit = shard.backend.fit_blocks(sweep, prior, with_gradient=with_gradient, search=search)
        shard.check_finite(fit.statistics, sweep)
        is_blended = layout.split == "columns" and layout.node_count > 1
        moments = compute_moments(
            fit.sums, count_rows(sweep), model, shard.epsilon, layout.information_ratio, is_blended
        )
        return sweep, fit, moments

    def _fit_all_blocks(
        self, node: CalibratedShard, model: ColumnModel
    ) -> tuple[SweepInput, LocalFit, FitMoments]:
        return self._compute_cached(
            "fit", model, lambda: self._compute_fit(node, model, FULL_BATCH, with_gradient=False)
        )

    def _create_tangent_sweep(
        self, node: CalibratedShard, model: ColumnModel, tangent: Tangent
    ) -> tuple[SweepInput, Array]:
        """Return the equations of a tangent, and the coefficients of the fit that it belongs to."""
        if tangent.coefficients.size:
            B = steps.tile_coefficients(node, tangent.coefficients)
        else:
            B = self._fit_all_blocks(node, model)[1].B[:, : model.rank]
        weights = self._compute_cached(
            "outliers", (model, tangent.coefficients), lambda: self._weigh_outliers(node, model, B)
        )
        direction = node.units.transform.apply(tangent.direction)
        sweep = replace(node.create_sweep(model.basis), row_weights=weights, tangent=(direction, B))
        return sweep, B

    def _weigh_outliers(self, node: CalibratedShard, model: ColumnModel, B: Array) -> Array | None:
        limit = steps.create_prior(node, model, self.layout).likelihood.outlier_limit
        return steps.compute_outlier_roots(node, model, B, limit)

    def _create_shared_sweep(
        self, node: CalibratedShard, request: messages.FactorRequest | messages.SharedStepRequest
    ) -> SweepInput:
        if request.tangent:
            return self._create_tangent_sweep(node, request.model, request.tangent)[0]
        return node.create_sweep(request.model.extended_basis, request.batch)

    def _fit_tangent(
        self, node: CalibratedShard, model: ColumnModel, tangent: Tangent, with_gradient: bool
    ) -> tuple[LocalFit, Array]:
        sweep, B = self._create_tangent_sweep(node, model, tangent)
        weights = self._fit_all_blocks(node, model)[1].statistics[:, WEIGHT, None]
        prior = steps.create_prior(node, steps.create_plain_model(model.basis), self.layout)
        fit = self.shard.backend.fit_blocks(
            sweep, prior, with_gradient=with_gradient, multipliers=B * weights
        )
        return fit, B

    def _apply_curvature(
        self, node: CalibratedShard, model: ColumnModel, tangent: Tangent
    ) -> Replies:
        fit, rank = self._fit_tangent(node, model, tangent, with_gradient=True)[0], model.rank
        assert fit.gradient is not None
        preconditioner = self._fit_all_blocks(node, model)[2].preconditioner
        products = node.transform_gradients(fit.gradient) @ preconditioner[:, :rank, :rank]
        return {
            "gradient": products * -self.layout.information_ratio,
            "loss": compute_residual_levels(fit.sums, self.shard.epsilon)[1],
        }

    def _compute_drift(self, node: CalibratedShard, model: ColumnModel, tangent: Tangent) -> Drift:
        fit, B = self._fit_tangent(node, model, tangent, with_gradient=False)
        return Drift.from_tangent(model, tangent.direction, B, fit.B, node.units.transform)

    def _create_signed_sweep(self, node: CalibratedShard, basis: Array, B: Array) -> SweepInput:
        """Return the equations of all blocks, whose y has its sign or phase."""
        return node.create_sweep(basis)

    def measure_structure(
        self, node: CalibratedShard, model: ColumnModel, B: Array, node_mask: Array
    ) -> Array:
        """Return, for some nodes, how clearly the residual at B has a direction; else 0."""
        structure = np.zeros(len(node_mask))
        selected = np.flatnonzero(node_mask)
        if selected.size:
            indices = np.flatnonzero((node_mask > 0).repeat(self.shard.blocks.columns))
            sweep = final.select_blocks(self._create_signed_sweep(node, model.basis, B), indices)
            by_node = spectral.project_back(node, sweep, B[indices])
            count = self.shard.config.power_iteration_count
            structure[selected] = [spectral.measure_structure(by_node[i], count) for i in selected]
        return structure

    # The end of a solve.

    def _refine_fit(
        self, node: CalibratedShard, model: ColumnModel, sweep: SweepInput, fit: LocalFit
    ) -> tuple[Array, Array, Array]:
        """Return the final B and statistics, and which blocks have a unique solution."""
        shard, rank = self.shard, model.rank
        doubtful = final.find_doubtful_columns(fit.statistics, rank, shard.config)
        prior = steps.create_prior(node, steps.create_plain_model(model.basis), self.layout)
        sweep = replace(sweep, basis=sweep.basis[:, :rank])
        solved_mask = np.ones(len(fit.B), bool)
        solved_mask[doubtful] = ~final.find_deficient_blocks(shard, sweep, prior, doubtful)
        return fit.B[:, :rank], fit.statistics, solved_mask

    def _reply_final(self, node: CalibratedShard, request: messages.FinalRequest) -> Replies:
        model, shard, blocks = request.model, self.shard, self.shard.blocks
        sweep, fit, moments = self._fit_all_blocks(node, model)
        B, statistics, solved_mask = self._refine_fit(node, model, sweep, fit)
        if model.prior_factor.size:  # only that model has a noise level to compare with
            noises = moments.noise.repeat(blocks.columns)
            solved_mask &= ~final.find_misfits(statistics, noises, shard.config, shard.data.epsilon)
        if null_space := request.null_space:
            drift = self._compute_drift(node, model, Tangent(null_space.direction))
            solved_mask &= ~drift.find_moved_columns(null_space)
        B = final.clear_zero_columns(B, statistics, shard.data.epsilon).astype(self.layout.dtype)
        if self._federation_layout.has_shared_columns:
            return {
                "coefficients": B.reshape(shard.node_count, -1, model.rank).swapaxes(1, 2),
                "solved": solved_mask.reshape(shard.node_count, -1).astype(float),
            }
        self.own_columns = final.OwnColumns(
            model, node.units, B, statistics, solved_mask, moments.loss, moments.noise
        )
        unsolved = np.add.reduceat(~solved_mask, blocks.bounds[:-1], dtype=float) / blocks.columns
        return {"loss": moments.loss, "unsolved": unsolved}
