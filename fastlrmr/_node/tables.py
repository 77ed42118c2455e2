"""The node that holds a table's rows.

One node serves all the sites, which are a label on the rows. A node for each site would send
replies of one shape, so memory would grow as sites times tasks, and not as the samples.
"""

import numpy as np

from .._backends import tables as backend
from .._base.linalg import squared_norms
from .._base.types import Array
from .._data.tables import StandardTable, Table
from .._protocol import tables as messages
from .._protocol.layout import Layout
from .._protocol.transport import Envelope

Replies = dict[str, Array]


class TableNode:
    """A reply depends only on the table and the request. The transformed design is a cache."""

    def __init__(self, table: Table, standard: StandardTable) -> None:
        task_sizes = np.bincount(table.tasks)
        self.layout = Layout(
            n=standard.values.shape[1] - 1,
            q=len(task_sizes),
            split="columns",
            column_counts=np.array([len(task_sizes)]),
            shard_sizes=np.array([len(table.y)]),
            max_rows=task_sizes.max(keepdims=True),
            min_rows=int(task_sizes.min()),
            is_complex=False,
            epsilon=float(np.finfo(float).eps),
        )
        self._standard = standard
        self._sites = table.sites
        self._row_scales = np.sqrt(table.weights)[:, None]
        self._y = standard.values[:, -1] * self._row_scales[:, 0]
        self._transform = np.empty((0, 0))
        self._design = np.empty((0, 0))

    def exchange(self, envelope: Envelope) -> Replies:
        replies = self._compute_replies(envelope.request)
        return {kind: np.asarray(reply, float)[None] for kind, reply in replies.items()}

    def _compute_replies(self, request: object) -> Replies:
        match request:
            case messages.TableSurveyRequest(site_count):
                return self._survey_table(site_count)
            case messages.WhiteningRequest(mask, width, has_intercept):
                return self._decompose_design(mask, width, has_intercept)
            case messages.TableGramRequest(rows):
                columns = np.column_stack([self._get_design(rows), self._y])[rows.mask]
                return {"gram": columns.T @ columns}
            case messages.GroupProductRequest(rows, basis, mean):
                design = self._get_design(rows)
                weights = design @ np.column_stack([basis, -mean])
                weights[:, -1] += self._y
                weights *= rows.mask[:, None]
                return {"products": self._sum_by_group(weights, rows)}
            case messages.GroupScoreRequest(rows, coefficients, vectors):
                design = self._get_design(rows)
                residuals = self._compute_residuals(rows, coefficients) * rows.mask
                images = backend.apply_group_vectors(design, vectors, rows.groups)
                return {
                    "scores": self._sum_by_group(residuals[:, None], rows)[:, 0],
                    "gram_products": (images.T * rows.mask) @ design,
                    "loss": residuals @ residuals,
                }
            case messages.RowResidualRequest():
                return self._describe_rows(request)
        raise TypeError(f"a node with a table cannot serve a {type(request).__name__}")

    def _get_design(self, rows: messages.RowSelection) -> Array:
        if rows.transform is not self._transform:
            self._design = self._standard.values[:, :-1] @ rows.transform
            self._design *= self._row_scales
            self._transform = rows.transform
        return self._design

    def _sum_by_group(self, weights: Array, rows: messages.RowSelection) -> Array:
        design = self._get_design(rows)
        return backend.sum_group_products(weights, design, rows.groups, rows.group_count)

    def _compute_residuals(self, rows: messages.RowSelection, coefficients: Array) -> Array:
        design = self._get_design(rows)
        fitted = backend.apply_group_vectors(design, coefficients[:, None], rows.groups)
        return self._y - fitted[:, 0]

    def _survey_table(self, site_count: int) -> Replies:
        """Ties with the median are left out, so that a rare category has a normal mean square."""
        deviations = self._standard.values - self._standard.medians
        ones = np.ones((len(deviations), 1))
        sums = backend.sum_group_products(ones, deviations**2, self._sites, site_count)
        counts = backend.sum_group_products(ones, deviations != 0, self._sites, site_count)
        return {
            "target_deviations": deviations[:, -1],
            "feature_deviations": abs(deviations[:, :-1]).max(axis=1),
            "site_energies": (sums / np.maximum(counts, 1))[:, 0],
        }

    def _decompose_design(self, mask: Array, width: int, has_intercept: bool) -> Replies:
        design = self._standard.values[mask, :-1]
        design *= self._row_scales[mask]
        norms = np.sqrt(squared_norms(design.T))
        norms[norms == 0] = len(design) ** 0.5
        means = np.zeros(len(norms))
        if has_intercept:
            means[:-1] = design[:, -1] @ design[:, :-1] / norms[-1] ** 2
            design -= design[:, -1:] * means
        design /= norms
        axes, values = backend.decompose_design(design)
        padding = (0, width - len(values))
        return {
            "column_norms": norms,
            "column_means": means,
            "axes": np.pad(axes, [(0, 0), padding]),
            "singular_values": np.pad(values, padding),
        }

    def _describe_rows(self, request: messages.RowResidualRequest) -> Replies:
        rows = request.rows
        design = self._get_design(rows)
        residuals = self._compute_residuals(rows, request.coefficients)
        variances = backend.compute_row_variances(design, request.factors, rows.groups)
        original = self._standard.values[:, :-1] * self._row_scales
        lost_energies = squared_norms(design @ request.inverse - original)
        sites = rows._replace(groups=self._sites, group_count=request.site_count)
        return {
            "residuals": residuals,
            "local_variances": variances[0],
            "mean_variances": variances[1],
            "unmeasured": lost_energies > self.layout.epsilon**0.5 * squared_norms(original),
            "site_scores": self._sum_by_group((residuals * rows.mask)[:, None], sites)[:, 0],
            "site_leverages": np.bincount(self._sites, squared_norms(design) * rows.mask),
        }
