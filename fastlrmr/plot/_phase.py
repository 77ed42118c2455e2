"""The share of successes over two settings."""

from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.types import Array
from ._canvas import MAX_TICKS, draw_heat_map, format_label, get_or_create_axes
from ._rows import Rows, check_unmixed, encode_levels, select

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_EXACT, _EXACT_IN_SINGLE = 1e-6, 1e-4  # well above what each precision's default tol leaves
_NOISE_FACTOR = 3  # near the transition, a right fit's error is about as large as the noise
_MAX_THRESHOLD = 0.5  # an estimate of zero has an error of 1


def phase_transition(
    table: Mapping[str, Any],
    x: str,
    y: str,
    *,
    where: Mapping[str, Any] | None = None,
    threshold: float | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the share of trials that recovered X, for each pair of values of two settings.

    A trial that raised an exception counts as a failure. A pair with no trials is grey.

    Parameters
    ----------
    table : dict of arrays of shape (rows,), or pandas.DataFrame
        From `fastlrmr.simulation.run`.
    x, y : str
        The settings on the two axes.
    where : dict, optional
        One value for each other setting that varies.
    threshold : float, optional
        The largest error that counts as a success. By default it is 1e-6, or 1e-4 in single
        precision; in a row with noise it is 3 times the noise, up to 0.5.
    ax : matplotlib.axes.Axes, optional
        By default, that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import fastlrmr as lr
    >>> from matplotlib.figure import Figure
    >>> table = lr.simulation.run(dict(n=30, q=30, rank=[1, 2], m=[1, 30]), trials=2)
    >>> ax = lr.plot.phase_transition(table, "m", "rank", ax=Figure().subplots())
    >>> ax.images[0].get_array().tolist()
    [[0.0, 1.0], [0.0, 1.0]]
    """
    rows = select(table, [x, y, "error"], where or {})
    check_unmixed(rows, [x, y])
    limits = _compute_default_thresholds(rows) if threshold is None else np.array([threshold])
    x_values, x_positions = encode_levels(rows[x])
    y_values, y_positions = encode_levels(rows[y])
    trials, successes = np.zeros((2, len(y_values), len(x_values)))
    np.add.at(trials, (y_positions, x_positions), 1)
    np.add.at(successes, (y_positions, x_positions), rows["error"] <= limits)
    rates = successes / np.where(trials, trials, np.nan)
    ax = get_or_create_axes(ax)
    draw_heat_map(ax, rates, _format_caption(limits), "viridis", vmax=1, origin="lower")
    for axis, name, values in ((ax.xaxis, x, x_values), (ax.yaxis, y, y_values)):
        shown = range(0, len(values), -(-len(values) // MAX_TICKS))
        axis.set_ticks(shown, [format_label(values[index]) for index in shown])
        axis.set_label_text(name)
    return ax


def _compute_default_thresholds(rows: Rows) -> Array:
    single = np.isin(rows.get("dtype", ""), ["float32", "complex64"])
    noise = _get_numeric_setting(rows, "noise", 0) * _get_numeric_setting(rows, "noise_spread", 1)
    exact = np.where(single, _EXACT_IN_SINGLE, _EXACT)
    return np.clip(_NOISE_FACTOR * noise, exact, _MAX_THRESHOLD)


def _get_numeric_setting(rows: Rows, name: str, default: float) -> Array:
    """Return a setting, with the default where it is missing or is labelled by a word."""
    labels = rows[name].tolist() if name in rows else [default]
    return np.array([label if isinstance(label, Real) else default for label in labels], float)


def _format_caption(limits: Array) -> str:
    low = limits.min()
    high = limits.max()
    return f"share of errors under {low:g}" + f" to {high:g}" * bool(high > low)
