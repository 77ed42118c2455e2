"""An append-only file of float64 vectors, which stays readable if its writer is killed.

After a signature line with the format version, each record is its byte count, its CRC-32 and its
numbers, all little-endian.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .._base.locks import acquire_checkpoint_lock
from .._base.types import Array
from .._protocol.serialization import pack_numbers, unpack_numbers

FORMAT_VERSION = 1
_SIGNATURE = f"fastlrmr solve checkpoint, format {FORMAT_VERSION}\n".encode()
_RECORD_HEADER = struct.Struct("<QI")


class Journal:
    """Read each stored record in turn, and then append."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self.path = path
        self._file = file
        file.seek(0)
        signature = file.read(len(_SIGNATURE))
        if not _SIGNATURE.startswith(signature):
            raise ValueError(
                f"{path} is not a solve checkpoint of format {FORMAT_VERSION}; choose another file"
            )
        file.write(_SIGNATURE[len(signature) :])
        self._offset = len(_SIGNATURE)  # of the next record
        self._last_offset = self._offset

    @property
    def is_empty(self) -> bool:
        """Whether no record has been read or appended."""
        return self._offset == len(_SIGNATURE)

    def read_record(self) -> Array | None:
        """Return the next record, or None if it is missing, incomplete or corrupt."""
        remaining = self._file.seek(0, os.SEEK_END) - self._offset - _RECORD_HEADER.size
        if remaining <= 0:
            return None
        self._file.seek(self._offset)
        size, checksum = _RECORD_HEADER.unpack(self._file.read(_RECORD_HEADER.size))
        if not 0 < size <= remaining or zlib.crc32(payload := self._file.read(size)) != checksum:
            return None
        self._advance_offset(size)
        return unpack_numbers(payload)

    def append_record(self, numbers: Array) -> None:
        """Write a record to disk, in place of all that was not read."""
        payload = pack_numbers(numbers)
        self._file.truncate(self._offset)
        self._file.write(_RECORD_HEADER.pack(len(payload), zlib.crc32(payload)))
        self._file.write(payload)
        self._file.flush()
        os.fsync(self._file.fileno())
        self._advance_offset(len(payload))

    def discard_last_record(self) -> None:
        self._offset = self._last_offset
        self._file.truncate(self._offset)

    def delete_file(self) -> None:
        self._file.close()
        self.path.unlink()

    def _advance_offset(self, payload_size: int) -> None:
        self._last_offset = self._offset
        self._offset += _RECORD_HEADER.size + payload_size


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """Open or create a journal that only this user can read, and lock it."""
    with (
        open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
        acquire_checkpoint_lock(path),
    ):
        yield Journal(file, path)
