"""The rules that can be given by name."""

from collections.abc import Callable

from .._base.types import Array
from .._base.validation import check_choice, check_not_a_class
from ._coordinates import CoordinateMedian, TrimmedMean
from ._krum import Krum
from ._means import FilteredMean, GeometricMedian, Mean
from ._protocol import Rule, UsersRule

RuleLike = str | Callable[[Array], Array]

RULES: dict[str, Rule] = {
    "filtered_mean": FilteredMean(),
    "geometric_median": GeometricMedian(),
    "mean": Mean(),
    "krum": Krum(),
    "coordinate_median": CoordinateMedian(),
    "trimmed_mean": TrimmedMean(),
}


def resolve_rule(rule: RuleLike) -> Rule:
    """Return the rule that a name, a function or an object stands for."""
    check_not_a_class(rule)
    if isinstance(rule, Rule) and type(rule).__call__ is Rule.__call__:
        return rule
    if callable(rule):  # a user's subclass too, whose own __call__ must not be bypassed
        return UsersRule(rule)
    check_choice("the rule, unless it is a function,", rule, RULES)
    return RULES[rule]
