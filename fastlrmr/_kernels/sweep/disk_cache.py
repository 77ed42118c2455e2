"""Numba's disk cache, made safe against concurrent processes, a full disk and corrupt files."""

import hashlib
from contextlib import AbstractContextManager, suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile


class _FilePerSignature:
    """Names each file after what it holds.

    Numba numbers a function's files in order of arrival, without a lock, so two processes can
    give one number to different signatures.
    """

    def __init__(self, directory: str, stem: str, source_stamp: Any) -> None:
        self._directory, self._stem, self._source_stamp = directory, stem, source_stamp

    def _get_cache_file(self, key: Any) -> IndexDataCacheFile:
        identity = repr((key, self._source_stamp, numba.__version__))
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        return IndexDataCacheFile(self._directory, f"{self._stem}.{digest}", self._source_stamp)

    def load(self, key: Any) -> Any:
        cache_file = self._get_cache_file(key)
        try:
            return cache_file.load(key)
        except Exception:  # unpickling an empty or truncated file can raise any type
            cache_file.flush()  # empty the index, which `save` reads before it overwrites
            return None

    def save(self, key: Any, code: Any) -> None:
        self._get_cache_file(key).save(key, code)


class DiskCache(FunctionCache):
    """The cache of one kernel. Where the disk fails, the kernel is compiled and runs uncached."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stem, stamp = self._impl.filename_base, self._impl.locator.get_source_stamp()
        self._cache_file = _FilePerSignature(self.cache_path, stem, stamp)

    def _guard_against_spurious_io_errors(self) -> AbstractContextManager[None]:
        return suppress(OSError)
