"""Encode messages as vectors of float64. Nothing else travels between processes.

Each record type has one schema, which lists its fields in order, except those with the metadata
`is_local`. A field whose type has no codec is an error. The decoders trust the sizes that they
read, so they are for messages from the server. A node's reply holds no sizes: the request fixes
them, in a `ReplySchema`.
"""

import hashlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from functools import cache
from math import prod
from types import NoneType, UnionType
from typing import Any, Literal, Protocol, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from .._base.types import Array
from . import entry_messages, messages
from .layout import Layout
from .messages import Request, get_reply_dtype

ERROR_TEXT_LENGTH = 400  # the bytes of an error message that are sent

Record = TypeVar("Record")
_Chunks = Iterator[Array | Sequence[float]]


def _flatten(values: Any, is_complex: bool) -> Array:
    return np.asarray(values, np.complex128 if is_complex else np.float64).ravel().view(np.float64)


class _Reader:
    """Reads a vector from front to back."""

    def __init__(self, numbers: Array) -> None:
        self.remaining = numbers

    def read_numbers(self, count: int) -> Array:
        if not 0 <= count <= len(self.remaining):
            raise ValueError(f"expected {count} more numbers, but {len(self.remaining)} remain")
        numbers, self.remaining = self.remaining[:count], self.remaining[count:]
        return numbers

    def read_integer(self) -> int:
        return int(self.read_numbers(1)[0])


class _Codec(Protocol):
    def write(self, value: Any) -> _Chunks: ...

    def read(self, reader: _Reader) -> Any: ...


@dataclass(frozen=True)
class _ScalarCodec:
    """One number."""

    scalar_type: type

    def write(self, value: Any) -> _Chunks:
        yield [value]

    def read(self, reader: _Reader) -> Any:
        return self.scalar_type(reader.read_numbers(1)[0])


@dataclass(frozen=True)
class _ChoiceCodec:
    """The index of a value of an `Enum` or a `Literal`."""

    choices: tuple[Any, ...]

    def write(self, value: Any) -> _Chunks:
        yield [self.choices.index(value)]

    def read(self, reader: _Reader) -> Any:
        return self.choices[reader.read_integer()]


class _TextCodec:
    """The length, and one number for each byte of UTF-8."""

    def write(self, value: str) -> _Chunks:
        codes = np.frombuffer(value.encode(), np.uint8)
        yield [len(codes)]
        yield codes

    def read(self, reader: _Reader) -> str:
        return reader.read_numbers(reader.read_integer()).astype(np.uint8).tobytes().decode()


class _ArrayCodec:
    """The dtype, the number of axes, the shape, and the entries in C order."""

    _dtype_codec = _ChoiceCodec(tuple(map(np.dtype, ["f8", "c16", "f4", "c8", "i8", "i4", "bool"])))

    def write(self, value: Array) -> _Chunks:
        yield from self._dtype_codec.write(value.dtype)
        yield [value.ndim, *value.shape]
        yield _flatten(value, value.dtype.kind == "c")

    def read(self, reader: _Reader) -> Array:
        dtype = self._dtype_codec.read(reader)
        shape = tuple(map(int, reader.read_numbers(reader.read_integer())))
        if dtype.kind == "c":
            entries = reader.read_numbers(2 * prod(shape)).view(np.complex128)
        else:
            entries = reader.read_numbers(prod(shape))
        return entries.astype(dtype).reshape(shape)


@dataclass(frozen=True)
class _SequenceCodec:
    """The length, and each item."""

    sequence_type: type
    item_codec: _Codec

    def write(self, value: Sequence[Any]) -> _Chunks:
        yield [len(value)]
        for item in value:
            yield from self.item_codec.write(item)

    def read(self, reader: _Reader) -> Any:
        length = reader.read_integer()
        return self.sequence_type(self.item_codec.read(reader) for _ in range(length))


@dataclass(frozen=True)
class _OptionalCodec:
    """0 for None, or 1 and the value."""

    value_codec: _Codec

    def write(self, value: Any) -> _Chunks:
        yield [value is not None]
        if value is not None:
            yield from self.value_codec.write(value)

    def read(self, reader: _Reader) -> Any:
        return self.value_codec.read(reader) if reader.read_integer() else None


@dataclass(frozen=True)
class _RecordCodec:
    """Every field of a dataclass, in order."""

    record_type: type
    field_codecs: dict[str, _Codec]

    def write(self, value: Any) -> _Chunks:
        for name, codec in self.field_codecs.items():
            yield from codec.write(getattr(value, name))

    def read(self, reader: _Reader) -> Any:
        values = {name: codec.read(reader) for name, codec in self.field_codecs.items()}
        return self.record_type(**values)


def _create_codec(hint: Any) -> _Codec:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in (int, float, bool):
        return _ScalarCodec(hint)
    if hint is str:
        return _TextCodec()
    if hint == Array:
        return _ArrayCodec()
    if origin is Literal:
        return _ChoiceCodec(arguments)
    if origin is list or (origin is tuple and arguments[1:] == (...,)):
        return _SequenceCodec(origin, _create_codec(arguments[0]))
    if origin in (Union, UnionType) and arguments[1:] == (NoneType,):
        return _OptionalCodec(_create_codec(arguments[0]))
    if origin is None and isinstance(hint, type) and issubclass(hint, Enum):
        return _ChoiceCodec(tuple(hint))
    if isinstance(hint, type) and is_dataclass(hint):
        return _get_schema(hint)
    raise TypeError(f"a field of type {hint} cannot be serialized")


@cache
def _get_schema(record_type: type) -> _RecordCodec:
    hints = get_type_hints(record_type)
    sent_fields = [
        each for each in fields(record_type) if each.init and not each.metadata.get("is_local")
    ]
    codecs = {field.name: _create_codec(hints[field.name]) for field in sent_fields}
    return _RecordCodec(record_type, codecs)


def encode_record(record: Any) -> Array:
    """Return a dataclass as numbers. The receiver must know its type."""
    record_type: type = type(record)
    return np.concatenate([[], *_get_schema(record_type).write(record)], dtype=np.float64)


def decode_record(numbers: Array, record_type: type[Record]) -> Record:
    """Return the dataclass that `encode_record` encoded. It shares no memory with `numbers`."""
    reader = _Reader(numbers)
    record = _get_schema(record_type).read(reader)  # type: ignore[arg-type]
    if len(reader.remaining):
        raise ValueError(f"{len(reader.remaining)} numbers remain after a {record_type.__name__}")
    return record


def _compute_type_code(request_type: type) -> int:
    """Return a checksum of the type's name and field names, so a changed schema is refused."""
    names = [request_type.__name__, *_get_schema(request_type).field_codecs]
    return zlib.crc32(" ".join(names).encode())


REQUEST_TYPES: dict[int, type[Request]] = {
    _compute_type_code(value): value
    for value in (vars(messages) | vars(entry_messages)).values()
    if isinstance(value, type) and issubclass(value, Request) and value is not Request
}
_TYPE_CODES = {request_type: code for code, request_type in REQUEST_TYPES.items()}


def encode_request(request: Request) -> Array:
    """Return the code of the request's type, followed by its fields."""
    return np.concatenate([[_TYPE_CODES[type(request)]], encode_record(request)])


def decode_request(numbers: Array) -> Request:
    """Return the request that `encode_request` encoded."""
    if (request_type := REQUEST_TYPES.get(numbers[0])) is None:
        raise ValueError(
            f"unknown request type code {numbers[0]:.0f}; the server and the nodes must run the "
            f"same version of fastlrmr"
        )
    return decode_record(numbers[1:], request_type)


class ReplySchema:
    """The arrays of one node's reply, concatenated. The request and the layout fix their sizes."""

    def __init__(self, request: Request, layout: Layout) -> None:
        self.length = 0
        self._arrays: dict[str, tuple[slice, tuple[int, ...], type]] = {}
        for kind, shape in request.get_reply_shapes(layout).items():
            dtype, start = get_reply_dtype(kind, shape, layout), self.length
            self.length += prod(shape) * (2 if dtype is np.complex128 else 1)
            self._arrays[kind] = slice(start, self.length), shape, dtype

    def encode_reply(self, reply: Mapping[str, Array]) -> Array:
        """Return one node's arrays as `length` numbers."""
        numbers = np.empty(self.length)
        for kind, (span, _, dtype) in self._arrays.items():
            numbers[span] = _flatten(reply[kind], dtype is np.complex128)
        return numbers

    def decode_replies(self, numbers: Array) -> dict[str, Array]:
        """Split (L, length) numbers into one stack for each kind."""
        return {
            kind: numbers[:, span].copy().view(dtype).reshape(len(numbers), *shape)
            for kind, (span, shape, dtype) in self._arrays.items()
        }


def pack_numbers(numbers: Array) -> bytes:
    return np.asarray(numbers, "<f8").tobytes()


def unpack_numbers(payload: bytes) -> Array:
    """Return what `pack_numbers` was given. Bytes after the last whole number are ignored."""
    return np.frombuffer(payload, "<f8", len(payload) // 8).astype(np.float64)


def compute_digest(*arrays: Array) -> int:
    """Return 48 bits of the arrays' SHA-256, which a float64 holds exactly."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return int.from_bytes(digest.digest()[:6], "little")


def encode_error_text(text: str) -> Array:
    """Return the start of a text as `ERROR_TEXT_LENGTH` numbers."""
    padded = text.encode(errors="replace")[:ERROR_TEXT_LENGTH].ljust(ERROR_TEXT_LENGTH)
    return np.frombuffer(padded, np.uint8).astype(np.float64)


def decode_error_text(numbers: Array) -> str:
    """Return one printable line for any numbers, so a node's message needs no trust."""
    codes = np.where((numbers >= 32) & (numbers < 256), numbers, 32)[:ERROR_TEXT_LENGTH]
    text = codes.astype(np.uint8).tobytes().decode(errors="ignore")
    return "".join(filter(str.isprintable, text)).strip()


def describe_error(error: BaseException) -> str:
    """Return an exception's message, with its type unless that is generic."""
    is_generic = isinstance(error, ValueError) or type(error) is RuntimeError
    return str(error) if is_generic else f"{type(error).__name__}: {error}"
