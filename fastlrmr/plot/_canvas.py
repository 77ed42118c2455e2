"""The drawing that several figures share."""

from typing import TYPE_CHECKING, Any

from .._base.extras import require
from .._base.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_TICKS = 12  # more labels than this would overlap


def get_or_create_axes(ax: "Axes | None") -> "Axes":
    if ax is None:
        return require("matplotlib.pyplot", "plot", "plotting").subplots(layout="constrained")[1]
    return ax


def draw_heat_map(ax: "Axes", values: Array, caption: str, colours: str, **options: Any) -> None:
    palette = require("matplotlib", "plot", "plotting").colormaps[colours].with_extremes(bad="0.7")
    image = ax.imshow(values, palette, aspect="auto", interpolation="nearest", vmin=0, **options)
    ax.figure.colorbar(image, ax=ax, label=caption)


def format_label(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
