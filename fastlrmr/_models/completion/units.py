"""Agree on the units of a table. Each is the median of the nodes' estimates."""

from dataclasses import replace

import numpy as np

from ..._base.linalg import upper_median
from ..._data.entry_units import EntryUnits, has_own_units
from ..._protocol.entry_messages import EntryScaleRequest, EntrySpreadRequest
from ..._protocol.transform import FeatureTransform, Units
from ..._solver.context import SolveContext


def _select_units(context: SolveContext) -> EntryUnits:
    """Scale the axis whose lines vary less: a line of the other mixes the variables' offsets."""
    replies = context.coordinator.send_request(EntrySpreadRequest())
    medians = {kind: upper_median(reply.values) for kind, reply in replies.items()}
    row_spread, column_spread = medians["log_spreads"]
    units = EntryUnits(tied_spread=float(medians["tied_spread"]))
    if row_spread <= column_spread and has_own_units(medians["row_log_scales"], context.config):
        return replace(units, row_scales=np.exp(medians["row_log_scales"]))
    if column_spread <= row_spread and medians["has_column_scales"]:
        return replace(units, column_log_spread=float(column_spread))
    return units


def agree_on_entry_units(context: SolveContext) -> EntryUnits:
    """Return the scales of the lines, and give the coordinator the size of an entry after them."""
    units = _select_units(context)
    sizes = context.coordinator.send_request(EntryScaleRequest(units))["scale"].values
    transform = FeatureTransform(units.row_scales, np.empty(0), np.empty(0))
    context.coordinator.units = Units(float(upper_median(sizes)) or 1.0, transform)
    return units
