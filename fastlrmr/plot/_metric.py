"""A metric against a setting, with a line for each method."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.arrays import to_array
from .._base.types import Array
from .._base.validation import check_choice
from ._canvas import format_label, get_or_create_axes
from ._rows import (
    Rows,
    check_unmixed,
    encode_levels,
    find_varying_settings,
    get_setting_names,
    group_rows,
    select,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LOG_RANGE = 100  # values that span more than this ratio get a logarithmic axis
_MAX_MARKERS = 20  # on a line; more would hide it
_MARKERS = "os^vDPX"  # so that lines which coincide can still be told apart
_BAND_OPACITY = 0.2


def metric(
    table: Mapping[str, Any],
    x: str,
    y: str = "error",
    *,
    by: str | Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    band: float = 0.8,
    ax: "Axes | None" = None,
    **style: Any,
) -> "Axes":
    """Draw the median of a metric against a setting, with a band over the trials.

    Trials whose metric is NaN are left out. For a column of booleans, the line is the share that
    are true. An axis is logarithmic if its values are positive and span a ratio of over 100.

    Parameters
    ----------
    table : dict of arrays of shape (rows,), or pandas.DataFrame
        From `fastlrmr.simulation.run` or `by_round`.
    x : str
        A setting. In a table by round, it may also be "round", "passes", "bytes_sent" or "seconds".
    y : str
        The metric.
    by : str or list of str, optional
        The settings whose values each get a line. By default, all others that vary.
    where : dict, optional
        Draw only the rows with these values.
    band : float
        The central share of the trials that the band covers: 1 is all of them, and 0 is no band.
    ax : matplotlib.axes.Axes, optional
        By default, that of a new figure.
    **style
        Passed to `Axes.plot`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import fastlrmr as lr
    >>> from matplotlib.figure import Figure
    >>> grid = dict(n=30, q=30, rank=2, m=[20, 40], noise=[0.01, 0.1])
    >>> ax = lr.plot.metric(lr.simulation.run(grid, trials=3), "m", ax=Figure().subplots())
    >>> [line.get_label() for line in ax.lines]
    ['0.01', '0.1']
    """
    if not 0 <= band <= 1:
        raise ValueError(f"band must be a share from 0 to 1; got {band!r}")
    named = [by] if isinstance(by, str) else list(by or ())
    rows = select(table, [x, y, *named], where or {})
    step = _select_step_column(rows, x)
    named = find_varying_settings(rows, [step]) if by is None else named
    check_unmixed(rows, [step, *named])
    points = {"step": np.array(encode_levels(rows[step])[1]), "y": to_array(y, rows[y])}
    ax = get_or_create_axes(ax)
    points["x"] = _compute_positions(ax, rows[x])
    for index, (key, row_indices) in enumerate(group_rows(rows, named).items()):
        line_style = {
            "label": ", ".join(map(format_label, key)),
            "marker": _MARKERS[index % len(_MARKERS)],
        }
        _draw_line(
            ax,
            {name: column[row_indices] for name, column in points.items()},
            band,
            line_style,
            style,
        )
    ax.set(xlabel=x, ylabel=y)
    _scale_axes(ax, points, may_be_log=step != "round" and rows[x].dtype.kind in "iuf")
    if named:
        ax.legend(title=", ".join(named))
    return ax


def _select_step_column(rows: Rows, x: str) -> str:
    """Return the column that the trials of one point share. Costs differ between trials."""
    if not (settings := get_setting_names(rows)) or x in settings:
        return x
    if "round" not in rows:
        check_choice("x", x, settings)
    return "round"


def _compute_positions(ax: "Axes", column: Array) -> Array:
    """Return numbers as they are, and give other labels a tick each."""
    if column.dtype.kind in "iuf":
        return column
    labels, indices = encode_levels(column)
    ax.set_xticks(range(len(labels)), [format_label(label) for label in labels])
    return np.array(indices, float)


def _draw_line(
    ax: "Axes", points: Rows, band: float, line_style: dict[str, Any], style: dict[str, Any]
) -> None:
    steps = [row_indices for _, row_indices in sorted(group_rows(points, ["step"]).items())]
    x_positions = [np.median(points["x"][row_indices]) for row_indices in steps]
    low, middle, high = np.transpose(
        [_summarize_trials(points["y"][row_indices], band) for row_indices in steps]
    )
    if len(steps) > _MAX_MARKERS:
        line_style = line_style | {"marker": ""}
    (line,) = ax.plot(x_positions, middle, **line_style | style)
    if band:
        ax.fill_between(
            x_positions, low, high, color=line.get_color(), alpha=_BAND_OPACITY, linewidth=0
        )


def _summarize_trials(values: Array, band: float) -> list[float]:
    """Return the bottom of the band, the line and the top."""
    if values.dtype == bool:
        return [values.mean()] * 3
    if not len(values := values[~np.isnan(values)]):
        return [np.nan] * 3
    # The ends are values of trials, since interpolation is undefined beside an infinite one.
    low = np.quantile(values, (1 - band) / 2, method="lower")
    return [low, np.median(values), np.quantile(values, (1 + band) / 2, method="higher")]


def _scale_axes(ax: "Axes", points: Rows, may_be_log: bool) -> None:
    if _is_wide(points["y"]):
        ax.set_yscale("log")
    if may_be_log and _is_wide(points["x"]):
        ax.set_xscale("log")
    elif points["x"].dtype.kind in "iu":
        ax.locator_params("x", integer=True)


def _is_wide(values: Array) -> bool:
    finite = values[np.isfinite(values)].astype(float)
    return bool(finite.size and 0 < _LOG_RANGE * finite.min() < finite.max())
