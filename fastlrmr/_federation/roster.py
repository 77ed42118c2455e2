"""Give each site an index, in a federation where sites join late and return under new addresses.

A site is recognised by its handshake, which holds a digest of its data that no other site knows.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from .._base.labels import Labels
from .._base.types import Array, SplitName
from .._protocol.serialization import compute_digest
from .handshake import get_shared_properties, is_valid_handshake


class Claim(NamedTuple):
    """What a site sends to join."""

    preferred_index: int  # or -1
    handshake: Array
    label_digests: Array  # from `compute_label_digests`
    error: str = ""  # why it has no handshake


def compute_label_digests(labels_by_axis: Iterable[Labels]) -> Array:
    """Return, for each labelled axis, a digest of its set of labels and one of their order."""
    digests = []
    for axis, labels in enumerate(labels_by_axis):
        if labels:
            texts = list(map(str, labels))
            for ordered in (sorted(texts), texts):
                digests.append(compute_digest(np.array([str(axis), *ordered])))
    return np.array(digests, float)


class Roster:
    """A site that is faulty, or differs from most, holds an index only until another needs it."""

    def __init__(self, node_count: int, split: SplitName, handshakes: dict[int, Array]) -> None:
        """`handshakes` are those of a solve that is resumed."""
        self.node_count = node_count
        self.handshakes = dict(handshakes)  # by index
        self.indices: dict[int, int] = {}  # by address, of the sites that take part
        self.faulty_indices: dict[int, int] = {}  # by address
        self.fault_reasons: dict[int, str] = {}  # the latest, by index
        self.surplus_addresses: set[int] = set()  # for which no index is left
        self.outcomes: dict[int, str] = {}  # of the latest claim, by address
        self._split = split
        self._expected_properties: dict[str, Any] = {}  # empty until the first sites have joined

    def _get_properties(self, claim: Claim) -> dict[str, Any]:
        if claim.error or not is_valid_handshake(claim.handshake):
            return {}
        digests = claim.label_digests.tolist()
        orders = zip(digests[:4:2], digests[1:4:2], strict=False)
        return get_shared_properties(claim.handshake, self._split) | {
            f"label order on axis {labels:.0f}": order for labels, order in orders
        }

    def admit_first_sites(self, claims: dict[int, Claim]) -> None:
        """Adopt what most sites have in common. Without a preference, index them by address."""
        counts = Counter(
            item for claim in claims.values() for item in self._get_properties(claim).items()
        )
        self._expected_properties = dict(item for item, _ in reversed(counts.most_common()))
        for address in sorted(
            claims, key=lambda address: (claims[address].preferred_index < 0, address)
        ):
            self.admit_site(address, claims[address], may_replace=False)

    def _find_fault(self, claim: Claim) -> str:
        if not (properties := self._get_properties(claim)):
            return claim.error or "its handshake is invalid"
        for name, value in properties.items():
            if value != (expected := self._expected_properties.get(name, value)):
                if name.startswith("label order"):
                    return "its labels are in another order than those of most sites"
                return f"its {name} is {value}, but that of most sites is {expected}"
        return ""

    def admit_site(self, address: int, claim: Claim, may_replace: bool = True) -> None:
        """Give a site its earlier index, or else its preferred one or the first that is free."""
        fault, taken = self._find_fault(claim), set(self.indices.values())
        preferred = self.faulty_indices.pop(address, claim.preferred_index)
        reserved = set(self.faulty_indices.values())
        earlier = [
            index
            for index, handshake in self.handshakes.items()
            if not fault and np.array_equal(handshake, claim.handshake)
        ]
        free = [index for index in range(self.node_count) if index not in self.handshakes]
        if fault:
            free = [index for index in free if index not in reserved]
        candidates = [index for index in earlier if may_replace or index not in taken] + free
        self.outcomes[address] = f"left out: {fault or 'other sites hold every index'}"
        if not candidates:
            if not fault:
                self.surplus_addresses.add(address)
            return
        index = min(
            candidates,
            key=lambda index: (
                index != preferred,
                index not in earlier,
                index in taken or index in reserved,
            ),
        )
        if fault:
            self.faulty_indices[address] = index
            self.fault_reasons[index] = fault
            return
        for holders in (self.indices, self.faulty_indices):
            for other in [other for other, held in holders.items() if held == index]:
                del holders[other]
                self.surplus_addresses.add(other)
        self.outcomes[address] = f"site {index}"
        self.indices[address] = index
        self.handshakes[index] = claim.handshake
        self.fault_reasons.pop(index, None)
