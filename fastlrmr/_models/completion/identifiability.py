"""The Gauss-Newton matrix of U at a fit, in coordinates where each row's own block is I."""

from functools import cached_property

import numpy as np

from ..._backends import entries as backend
from ..._base.linalg import squared_norms, upper_median
from ..._base.types import Array
from ..._protocol.entry_messages import EntryCurvatureRequest, EntryGramRequest
from ..._protocol.transport import Reply
from ..._solver.context import SolveContext
from ..._solver.model import CurvatureProduct, Fit
from ...aggregators._spread import Spread
from . import pooling


class RowCurvature:
    """Rows whose own entries cannot determine them are left out, and have a curvature of 1."""

    def __init__(self, context: SolveContext, fit: Fit) -> None:
        layout, config, state = context.layout, context.config, fit.state
        self.fit = fit
        self._context = context
        self._model = state.create_entry_model(config)
        self._metric = np.sqrt(state.energies)
        reply = context.coordinator.send_request(EntryGramRequest(self._model))["curvature"]
        self._grams = reply
        self._counts = pooling.count_row_entries(reply, state.rank, layout, config)
        weights = self._counts.cap_weights
        if len(reply.nodes) > 1:  # no entries give an indefinite Gram matrix
            zeros = np.zeros((*weights.shape, state.rank))
            steps = pooling.compute_newton_steps(zeros, reply.values, config)
            weights = np.where(np.isnan(steps).any(axis=2), 0, weights)
        if fit.evaluation and fit.evaluation.weights[reply.nodes].any():
            trust = pooling.compute_node_trust(fit.evaluation.weights, reply.nodes, layout)
            weights = weights * trust[:, None]
        self._gram = pooling.sum_over_nodes(weights, reply.values)
        sums = np.hstack([state.means, self._gram])
        self.singular_mask = backend.find_singular_lines(sums, context.n_threads)

    @cached_property
    def _inverse_factors(self) -> Array:
        """(n, r, r) W with W^T W the inverse of a row's Gram matrix, or 0 if that is singular."""
        return backend.invert_cholesky_factors(self._gram, ~self.singular_mask, self._model.rank)

    def _convert_direction(self, direction: Array) -> Array:
        """Return the change in U."""
        return np.einsum("nji,nj->ni", self._inverse_factors, direction * self._metric)

    def _pool_gradients(self, gradients: Reply, noise: float) -> Array:
        """Return the gradient that gives, with all the nodes' Gram matrices, the weighted step."""
        layout, config = self._context.layout, self._context.config
        gradients = gradients.select_nodes(self._grams.nodes)
        values, nodes = gradients
        if len(nodes) <= 1:
            return values.sum(axis=0)
        mask = np.isin(self._grams.nodes, nodes)
        cap_weights = self._counts.cap_weights[mask]
        grams = self._grams.select_nodes(nodes).values
        gains = pooling.compute_gains(values, grams, cap_weights, config)
        senders = pooling.find_moving_nodes(gains, nodes, layout, config)
        standardized = pooling.standardize_gradients(
            gradients.select_nodes(senders), self._counts.row_scales, layout
        )
        weights = np.zeros(layout.node_count)
        rows = standardized.values.reshape(len(senders), -1)
        weights[senders] = Spread.of(rows, layout.shard_sizes[senders]).weights()
        trust = pooling.compute_node_trust(weights, nodes, layout)
        sender_mask = np.isin(nodes, senders)
        weights = (
            pooling.compute_row_trust(trust, sender_mask, self._counts.counts[mask]) * cap_weights
        )
        weights *= pooling.compute_agreement_weights(gains, self._model.rank, noise, config)
        gradient, gram = (pooling.sum_over_nodes(weights, part) for part in (values, grams))
        steps = pooling.compute_newton_steps(gradient, gram, config)
        return backend.multiply_triangles(self._gram[None], np.nan_to_num(steps))[0]

    def multiply(self, direction: Array, nodes: Array) -> CurvatureProduct:
        row_mask = np.where(self.singular_mask, 0.0, 1.0)
        request = EntryCurvatureRequest(self._model, row_mask, self._convert_direction(direction))
        replies = self._context.coordinator.send_request(request)
        noise = max(float(upper_median(replies["loss"].values)), self._context.layout.epsilon)
        gradient = self._pool_gradients(replies["gradient"].select_nodes(nodes), noise)
        product = np.einsum("nij,nj->ni", self._inverse_factors, gradient) / self._metric
        product[self.singular_mask] = direction[self.singular_mask]
        return CurvatureProduct(product, replies["loss"])

    def measure_drift(self, direction: Array) -> Array:
        """Return each row's move, less the change of basis that most rows have in common."""
        mask = ~self.singular_mask
        U, change = self.fit.state.basis[mask], self._convert_direction(direction)[mask]
        drift = np.zeros(len(mask))
        is_steady = np.ones(len(U), bool)
        for _ in range(self._context.config.max_refit_count if mask.any() else 0):
            common = np.linalg.lstsq(U[is_steady], change[is_steady], rcond=None)[0]
            drift[mask] = squared_norms(change - U @ common)
            is_steady = drift[mask] <= upper_median(drift[mask])
        return np.sqrt(drift / (drift.mean() + 1e-300))
