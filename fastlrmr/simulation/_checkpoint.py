"""Keep finished trials in a text file: a JSON header, then one JSON line for each trial.

No line is ever rewritten. A file of an older version goes on with a new header and new rows.
"""

import json
import os
import warnings
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from .._base.locks import acquire_checkpoint_lock
from ._headers import VERSION, Header, Study, build_headers, known_only_by_name, line_of, mismatch
from ._records import Record
from ._rows import decode_row

_LONGEST_HEADER = 2**16  # bytes; some other file, given by mistake, may have no line breaks

_Sink = Callable[[Record], None]


@contextmanager
def checkpointed(
    path: str | os.PathLike[str] | None, study: Study, restore: _Sink
) -> Iterator[_Sink]:
    """Pass the file's records to `restore`, then yield a function that appends one."""
    if path is None:
        yield lambda record: None
        return
    headers, opaque = build_headers(study)
    if not (os.path.exists(path) and os.path.getsize(path)):
        _refuse(opaque)
    with open(path, "a+b") as file, acquire_checkpoint_lock(path):
        yield _Checkpoint(file, study, headers, restore).append


def _refuse(opaque: dict[str, str]) -> None:
    for name, kind in opaque.items():
        raise ValueError(
            f"a checkpoint could not tell whether {name} has changed, since it holds a {kind}, "
            f"whose state cannot be read; leave that out in a __getstate__, or use no checkpoint"
        )


class _Checkpoint:
    """Reads the whole file before changing it, and then only cuts off a torn last line."""

    def __init__(
        self, file: IO[bytes], study: Study, headers: dict[int, Header], restore: _Sink
    ) -> None:
        self._file, self._study, self._headers = file, study, headers
        self._version = 0  # of the last header in the file
        self._unended = False
        file.seek(0)
        end, line_count = self._read_first_header()
        for number, line in enumerate(file, line_count + 1):
            if line.endswith(b"\n") or _parsed(line) is not None:  # whole, but for its line break
                self._unended = not line.endswith(b"\n")
                self._read(line, f"line {number} of {file.name}", restore)
                end += len(line)
        if self._version == 1:
            _warn_of_names(file.name, known_only_by_name(study))
        file.truncate(end)
        file.seek(end)

    def append(self, record: Record) -> None:
        if self._unended:
            self._file.write(b"\n")
            self._unended = False
        if self._version != VERSION:  # only now, so that a finished old file stays as it is
            self._file.write(line_of(self._headers[VERSION]))
            self._version = VERSION
        cell, trial, outcome, metrics, trace = record
        self._file.write(line_of([cell, trial, *outcome, metrics, trace]))
        self._file.flush()  # from here on, it survives a kill

    def _read_first_header(self) -> tuple[int, int]:
        """Return the offset and the line count after the first header; the offset is 0 if torn."""
        line = self._file.readline(_LONGEST_HEADER).removeprefix(BOM_UTF8)
        line_count = 1
        while line.isspace():
            line = self._file.readline(_LONGEST_HEADER)
            line_count += 1
        is_prefix = any(line_of(header).startswith(line) for header in self._headers.values())
        if is_prefix and not line.endswith(b"\n"):
            return 0, line_count
        self._accept_header(_parsed(line))
        self._unended = not line.endswith(b"\n")
        return self._file.tell(), line_count

    def _accept_header(self, found: Any) -> None:
        if found not in self._headers.values():
            cause = mismatch(found, self._headers[VERSION])
            raise ValueError(f"{self._file.name} {cause}; pass another path as checkpoint")
        self._version = int(found["version"])

    def _read(self, line: bytes, location: str, restore: _Sink) -> None:
        if line.isspace():
            return
        found = _parsed(line)
        if isinstance(found, dict) and "format" in found:
            self._accept_header(found)
            return
        try:
            record = decode_row(found, self._version, self._study)
        except ValueError as error:
            raise ValueError(
                f"{location} is damaged: {error}; delete that line, and its trial will run again"
            ) from None
        restore(record)


def _warn_of_names(file: str, settings: list[str]) -> None:
    if settings:
        warnings.warn(
            f"{file} has format version 1, which knows {' and '.join(settings)} only by name; its "
            f"rows are kept, so start a new file if their code or parameters have changed",
            stacklevel=7,
        )


def _parsed(line: bytes) -> Any:
    """Return the line's value, or None if it is not JSON."""
    try:
        return json.loads(line)
    except ValueError:
        return None
