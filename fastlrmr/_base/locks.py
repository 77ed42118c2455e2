"""Keep two processes off one checkpoint."""

import os
from typing import Any

from filelock import FileLock, Timeout


def acquire_checkpoint_lock(path: str | os.PathLike[str]) -> Any:
    """Return the held lock, as a context manager. The system releases it if the process dies."""
    try:
        return FileLock(f"{os.path.realpath(path)}.lock").acquire(blocking=False)
    except Timeout:
        raise RuntimeError(
            f"another run is using the checkpoint {path}; wait for it, or choose another file"
        ) from None
