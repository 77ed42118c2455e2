"""A linear mixed model as a scikit-learn estimator. This needs the extra `estimators`."""

import sys
import warnings
from copy import copy
from numbers import Integral
from typing import Any, Literal

import numpy as np

from ._base.extras import require
from ._base.linalg import upper_median
from ._base.types import Array
from ._base.validation import check_flag
from ._data import columns
from ._data.tables import Table
from ._pipeline.tables import TableFit, Uncertainty, fit_table
from ._result import ConvergenceWarning, Status

require("sklearn", "estimators", "fastlrmr.estimators")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils import _safe_indexing, check_array, check_consistent_length  # noqa: E402
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data  # noqa: E402

__all__ = ["MultiTaskRegressor"]

_SELECTOR_PACKAGE = "sklearn.feature_selection"


def _get_column(X: Any, index: int) -> Any:
    return X[:, index] if isinstance(X, np.ndarray) else _safe_indexing(X, index, axis=1)


def _check_target(y: Any, X: Any) -> Array:
    if y is None:
        raise ValueError("MultiTaskRegressor requires y to be passed, but the target y is None")
    y = column_or_1d(check_array(y, ensure_2d=False, dtype=float, input_name="y"), warn=True)
    check_consistent_length(X, y)
    return y


def _check_weights(sample_weight: Any, sample_count: int) -> Array:
    if sample_weight is None:
        return np.ones(sample_count)
    given = [sample_weight] * sample_count if np.isscalar(sample_weight) else sample_weight
    weights = check_array(given, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (sample_count,):
        raise ValueError(f"sample_weight must have shape ({sample_count},); got {weights.shape}")
    if (weights < 0).any() or not weights.any():
        raise ValueError("sample weights must not be negative, or all zero")
    return weights / upper_median(weights[weights > 0])


def _compute_row_basis(matrix: Array) -> Array:
    """Return orthonormal rows that span those of the matrix, strongest first."""
    rank = np.linalg.matrix_rank(matrix) if matrix.size else 0
    return np.linalg.svd(matrix, full_matrices=False)[2][:rank]


class MultiTaskRegressor(RegressorMixin, BaseEstimator):
    """A linear mixed model for many tasks, which finds the directions in which they differ.

    Each task's coefficients are a mean vector plus a Gaussian deviation, whose low-rank covariance
    is learned from all tasks, so a task may have a single sample. Predictions are conditional
    means, for binary, count and skewed targets too, and gross errors are left out. Features may be
    in any units, collinear, or categorical.

    Parameters
    ----------
    task : str or int, optional
        The name or position of the column of X that says which task a sample belongs to. Without
        it, all samples form one task.
    node : str or int, optional
        The same for the site that supplied a sample. A minority of the sites may hold false data.
    rank : int or "auto"
        The dimension of the subspace that holds all tasks' models, their mean included.
    fit_intercept : bool
        Whether each task has an intercept.

    Attributes
    ----------
    tasks_ : ndarray of shape (tasks,)
        The labels of the tasks, sorted.
    coef_names_ : ndarray of shape (features,)
        The features: the columns of X other than `task` and `node`. A categorical or string column
        gives a feature "column=level" for each level after its first.
    coef_, intercept_ : ndarray of shapes (tasks, features) and (tasks,)
        Each task's model.
    mean_coef_, mean_intercept_ : ndarray of shape (features,), and float
        The fixed effects, which are the model of a task that was not seen.
    mean_coef_stderr_, mean_intercept_stderr_ : ndarray of shape (features,), and float
        Their standard errors; inf for one that the data does not determine.
    components_ : ndarray of shape (components, features)
        Orthonormal rows that span those of `coef_`, strongest first.
    suspects_ : list
        The labels of the sites that were flagged as faulty.
    n_iter_ : int
        The number of rounds.
    result_ : Result
        The solver's result, for the centred data with a column of ones last.

    Examples
    --------
    >>> import numpy as np
    >>> from fastlrmr.estimators import MultiTaskRegressor
    >>> rng = np.random.default_rng(0)
    >>> task, features = rng.integers(40, size=800), rng.normal(size=(800, 3))
    >>> y = features @ [1, 2, 3] * (1 + task / 40) + rng.normal(size=40)[task]
    >>> X = np.column_stack([task, features])
    >>> round(MultiTaskRegressor(task=0).fit(X[:600], y[:600]).score(X[600:], y[600:]), 6)
    1.0
    """

    # Earlier versions pickled neither.
    _categories: dict[int, columns.Categories] | None = None
    _uncertainty: Uncertainty | None = None

    def __init__(
        self,
        task: str | int | None = None,
        *,
        node: str | int | None = None,
        rank: int | Literal["auto"] = "auto",
        fit_intercept: bool = True,
    ) -> None:
        self.task = task
        self.node = node
        self.rank = rank
        self.fit_intercept = fit_intercept

    @property
    def coef_(self) -> Array:
        """Each task's slopes. Selectors that would take them for the columns of X are refused."""
        if "coef_" not in vars(self):
            raise AttributeError(f"this {type(self).__name__} has no coef_ before it is fitted")
        # RFE and SelectFromModel read nothing else, and do not check its width.
        is_selector = sys._getframe(1).f_globals.get("__name__", "").startswith(_SELECTOR_PACKAGE)
        if is_selector and (self._categories or self.task is not None or self.node is not None):
            raise ValueError(
                "coef_ does not match the columns of X when they include task, node or a "
                "category, so it cannot select them; use sklearn.inspection.permutation_importance"
            )
        return vars(self)["coef_"]

    @coef_.setter
    def coef_(self, slopes: Array) -> None:
        self.__dict__["coef_"] = slopes

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "MultiTaskRegressor":
        """Fit all the tasks. If this raises, the estimator is unchanged.

        Parameters
        ----------
        X : DataFrame or array_like of shape (samples, columns)
            The features, and the columns `task` and `node`.
        y : array_like of shape (samples,)
        sample_weight : array_like of shape (samples,), optional
            The inverse of each sample's noise variance, at any scale. A weight of 0 leaves it out.

        Returns
        -------
        self
        """
        fitted = copy(self)
        fitted._fit_in_place(X, y, sample_weight)
        if fitted.result_.status is Status.STALLED:
            warnings.warn(
                f"MultiTaskRegressor did not converge. {fitted.result_.status_reason} Drop "
                f"features that few tasks have, or transform those that span orders of magnitude.",
                ConvergenceWarning,
                stacklevel=2,
            )
        self.__dict__ = fitted.__dict__
        return self

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Predict each sample with its task's model, or with the mean model for a new task.

        Parameters
        ----------
        X : DataFrame or array_like of shape (samples, columns)
            The same columns as in `fit`. The values in `node` are ignored.
        return_std : bool
            Whether to return each new observation's standard deviation too. It includes the noise
            of a sample that has the median `sample_weight`.

        Returns
        -------
        mean : ndarray of shape (samples,)
        std : ndarray of shape (samples,)
            Only with `return_std`.
        """
        check_is_fitted(self)
        check_flag("return_std", return_std)
        X = self._check_table(X, reset=False)
        features = self._encode_features(X, np.arange(len(X)))
        description = f"the task column {self.task!r}"
        tasks = columns.find_label_indices(self._read_labels(X, "task"), self.tasks_, description)
        slopes = np.vstack([self.coef_, self.mean_coef_])[tasks]
        intercepts = np.append(self.intercept_, self.mean_intercept_)[tasks]
        means = np.einsum("ij,ij->i", features, slopes) + intercepts
        if not return_std:
            return means
        if self._uncertainty is None:
            raise ValueError("return_std=True needs a refit: an earlier version fitted this model")
        return means, self._uncertainty.compute_deviations(features, tasks)

    def _fit_in_place(self, X: Any, y: Any, sample_weight: Any) -> None:
        check_flag("fit_intercept", self.fit_intercept)
        X = self._check_table(X, reset=True)
        y = _check_target(y, X)
        weights = _check_weights(sample_weight, len(y))
        rows = np.flatnonzero(weights)
        self._learn_features(X, rows)
        if not (len(self.coef_names_) or self.fit_intercept):
            raise ValueError("X has no feature, and fit_intercept=False leaves nothing to fit")
        self.tasks_, tasks = self._encode_labels(X, "task", rows)
        site_labels, sites = self._encode_labels(X, "node", rows)
        table = Table(self._encode_features(X, rows), y[rows], tasks, sites, weights[rows])
        self._store_fit(fit_table(table, self.rank, self.fit_intercept))
        self.suspects_ = site_labels[self.result_.suspects].tolist()

    def _store_fit(self, fit: TableFit) -> None:
        self.result_ = fit.result
        self.n_iter_ = fit.result.n_iter
        self.coef_ = fit.slopes[:-1]
        self.intercept_ = fit.intercepts[:-1]
        self.mean_coef_ = fit.slopes[-1]
        self.mean_intercept_ = float(fit.intercepts[-1])
        self.mean_coef_stderr_ = fit.standard_errors[:-1]
        self.mean_intercept_stderr_ = float(fit.standard_errors[-1])
        self.components_ = _compute_row_basis(self.coef_)[: fit.result.rank]
        self._uncertainty = fit.uncertainty

    def _check_table(self, X: Any, reset: bool) -> Any:
        if not hasattr(X, "columns"):
            dtype = object if isinstance(X, list | tuple) else None
            X = check_array(X, dtype=dtype, ensure_all_finite=False, estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return X

    def _find_column_index(self, parameter: str) -> int | None:
        column = getattr(self, parameter)
        if column is None:
            return None
        width = self.n_features_in_
        names = list(getattr(self, "feature_names_in_", []))
        if column in names:
            return names.index(column)
        is_position = isinstance(column, Integral) and not isinstance(column, bool)
        if is_position and -width <= int(column) < width:
            return int(column) % width
        known = f"its columns are {names}" if names else f"it has {width} columns, without names"
        raise ValueError(f"{parameter}={column!r} is no column of X: {known}")

    def _get_feature_columns(self) -> dict[int, str | int]:
        """Return the name of each column other than `task` and `node`, by its index."""
        label_indices = [self._find_column_index(parameter) for parameter in ("task", "node")]
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        return {index: name for index, name in enumerate(names) if index not in label_indices}

    def _read_labels(self, X: Any, parameter: str) -> list[Any]:
        """Return the column of `task` or `node` or, if there is none, one label for all rows."""
        index = self._find_column_index(parameter)
        if index is None:
            return [0] * len(X)
        description = f"in column {getattr(self, parameter)!r}, the {parameter}"
        return columns.read_labels(_get_column(X, index), description)

    def _encode_labels(self, X: Any, parameter: str, rows: Array) -> tuple[Array, Array]:
        """Return the distinct labels of some rows, and each row's index among them."""
        all_labels = self._read_labels(X, parameter)
        labels = [all_labels[row] for row in rows]
        distinct_labels = columns.sort_labels(labels)
        return distinct_labels, columns.find_label_indices(labels, distinct_labels, parameter)

    def _learn_features(self, X: Any, rows: Array) -> None:
        self._categories = {}
        names = []
        for index, name in self._get_feature_columns().items():
            prefix = name if isinstance(name, str) else f"x{name}"
            categories = columns.find_categories(_get_column(X, index), rows, f"column {name!r}")
            if categories is None:
                names.append(prefix)
            else:
                self._categories[index] = categories
                names += [f"{prefix}={level}" for level in categories.levels[1:]]
        self.coef_names_ = np.array(names, object)

    def _encode_features(self, X: Any, rows: Array) -> Array:
        parts = [np.empty((len(rows), 0))]
        for index, name in self._get_feature_columns().items():
            column = _get_column(X, index)
            description = f"column {name!r}"
            if categories := (self._categories or {}).get(index):
                parts.append(columns.encode_categories(column, categories, rows, description))
            else:
                parts.append(columns.convert_numbers(column, description)[rows])
        return np.column_stack(parts)
