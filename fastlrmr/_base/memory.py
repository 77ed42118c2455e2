"""Refuse a size that cannot fit in memory, before anything is allocated for it."""

import os
from contextlib import suppress
from functools import cache
from math import inf
from pathlib import Path

_CGROUP_LIMIT_PATHS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


@cache
def get_memory_limit() -> float:
    """Return the physical memory or the container's limit in bytes; inf if neither is known."""
    limits = [inf]
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CGROUP_LIMIT_PATHS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def check_memory(subject: str, byte_count: float, remedy: str) -> None:
    """Raise if `subject`, which needs at least `byte_count` bytes, exceeds the memory limit."""
    if byte_count > (limit := get_memory_limit()):
        raise ValueError(
            f"{subject} needs at least {byte_count / 2**30:,.1f} GiB, but the memory limit of "
            f"this machine is {limit / 2**30:,.1f} GiB; {remedy}"
        )
