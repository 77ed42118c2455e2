"""Copy a user's aggregator or attack, so that no solve changes what another one sees."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any, TypeVar

_Out = TypeVar("_Out")


def copy_callable(function: Callable[[Any], _Out]) -> Callable[[Any], _Out]:
    """Return a deep copy of a callable object. A plain function is its own copy."""
    try:
        return deepcopy(function)
    except Exception as error:  # a lock, a file or a device raises its own exception type
        warnings.warn(
            f"{function!r} cannot be copied ({error}), so solves and an attack's probes share its "
            f"state; give it a __deepcopy__ method, or wrap it in a function if that is intended",
            RuntimeWarning,
            stacklevel=2,
        )
        return lambda argument: function(argument)
