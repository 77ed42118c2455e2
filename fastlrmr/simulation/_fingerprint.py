"""Digest a setting, so that a later process can tell whether it has changed."""

import hashlib
from typing import Any

import numpy as np

from ._introspection import SCALARS, OpaqueError, get_components

_DIGITS = 32  # hexadecimal, which is 128 bits


class Fingerprints:
    """Maps values to digests that do not depend on addresses or on the order of sets."""

    def __init__(self) -> None:
        self.opaque: list[str] = []  # the types of the parts whose state could not be read
        self._cache: dict[int, tuple[str, Any]] = {}  # holds each value, or its id could be reused

    def __call__(self, value: Any) -> str:
        if isinstance(value, np.number | np.bool_ | np.str_):
            return repr(value.item())
        if type(value) in SCALARS:
            return repr(value)
        if id(value) not in self._cache:
            self._cache[id(value)] = f"cycle to {type(value).__name__}", value
            self._cache[id(value)] = self._compute_digest(value), value
        return self._cache[id(value)][0]

    def _compute_digest(self, value: Any) -> str:
        try:
            parts = [self(part) for part in get_components(value)]
        except (OpaqueError, RecursionError):
            self.opaque.append(type(value).__name__)
            parts = []
        if isinstance(value, set | frozenset):
            parts.sort()
        return hashlib.sha256(ascii([type(value).__name__, parts]).encode()).hexdigest()[:_DIGITS]
