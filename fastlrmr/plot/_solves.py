"""Figures of single solves."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._base.validation import check_choice
from .._result import Result
from ._canvas import MAX_TICKS, draw_heat_map, get_or_create_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_X_AXES = {
    "rounds": ("index", "round"),
    "passes": ("passes", "passes over A"),
    "seconds": ("seconds", "seconds"),
}
_SUSPECT_COLOR = "tab:red"
_LABEL_BOX = {"color": "white", "pad": 1}
_LABEL_STYLE: dict[str, Any] = {
    "color": _SUSPECT_COLOR,
    "ha": "center",
    "va": "center",
    "bbox": _LABEL_BOX,
}


def convergence(
    results: Result | Mapping[str, Result],
    against: Literal["rounds", "passes", "seconds"] = "rounds",
    *,
    ax: "Axes | None" = None,
    **style: Any,
) -> "Axes":
    """Draw the relative residual of each round, on a logarithmic scale.

    Parameters
    ----------
    results : Result, or dict from labels to results
    against : {"rounds", "passes", "seconds"}
        The horizontal axis.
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
    >>> p = lr.make_problem(n=40, q=40, rank=2, m=30)
    >>> results = {name: lr.recover(p.A, p.Y, 2, method=name) for name in ("auto", "altgdmin")}
    >>> len(lr.plot.convergence(results, "passes", ax=Figure().subplots()).lines)
    2
    """
    check_choice("against", against, _X_AXES)
    if not isinstance(results, Result | Mapping):
        kind = type(results).__name__
        raise ValueError(f"results must be a Result, or a dict from labels to those; got a {kind}")
    field, caption = _X_AXES[against]
    ax = get_or_create_axes(ax)
    labelled = results.items() if isinstance(results, Mapping) else [(None, results)]
    for label, result in labelled:
        records = [record for record in result.history if not record.is_trial]
        x_values = [getattr(record, field) for record in records]
        options: dict[str, Any] = {"label": label, **style}
        ax.plot(x_values, [record.residual for record in records], **options)
    ax.set(xlabel=caption, ylabel="relative residual", yscale="log")
    if against == "rounds":
        ax.locator_params("x", integer=True)
    if ax.get_legend_handles_labels()[0]:
        ax.legend()
    return ax


def node_weights(result: Result, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the (L, rounds) map of each node's weight in each step, and mark the suspects.

    A node that was left out is a white band. Rounds whose aggregator is no weighted mean are grey.

    Parameters
    ----------
    result : Result
    ax : matplotlib.axes.Axes, optional
        By default, that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import fastlrmr as lr
    >>> from matplotlib.figure import Figure
    >>> p = lr.make_problem(n=40, q=40, rank=2, m=60)
    >>> result = lr.recover(p.A, p.Y, 2, nodes=4, adversary=lr.Adversary("gaussian", [2]))
    >>> lr.plot.node_weights(result, ax=Figure().subplots()).images[0].get_array().shape[0]
    4
    """
    if not result.history:
        raise ValueError("the result has no rounds, so there are no weights to draw")
    weights = np.array([record.weights for record in result.history]).T
    ax = get_or_create_axes(ax)
    nodes, rounds = weights.shape
    extent = (0.5, rounds + 0.5, nodes - 0.5, -0.5)
    top = np.nanmax(weights, initial=1 / nodes)
    draw_heat_map(
        ax, weights, "weight in the step", "Blues", vmax=top, extent=extent, origin="upper"
    )
    ax.set(xlabel="round", ylabel="node")
    ax.locator_params(integer=True, min_n_ticks=1)
    if nodes <= MAX_TICKS:
        ax.set_yticks(range(nodes))
    for node in result.suspects:
        ax.axhline(node, color=_SUSPECT_COLOR, linestyle=":")
        if nodes <= MAX_TICKS:
            ax.text((rounds + 1) / 2, node, "suspect", **_LABEL_STYLE)
    return ax
