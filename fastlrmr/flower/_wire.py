"""A message's content: one `ConfigRecord`, in which each value is a vector of float64 as bytes."""

import logging
from dataclasses import dataclass
from typing import Literal

from flwr.app import ConfigRecord, Message, RecordDict

from .._base.types import Array, SplitName
from .._protocol.serialization import pack_numbers, unpack_numbers

LOGGER = logging.getLogger("flwr.fastlrmr")  # so that `flwr run --stream` shows it
_RECORD_NAME = "fastlrmr"

Fields = dict[str, Array]


@dataclass(frozen=True)
class Setup:
    """The options that a site needs. Every message has them, since a site keeps no state."""

    task: Literal["recover", "complete"]
    split: SplitName
    magnitudes: bool
    tol: float | None
    seed: int
    table_keys: tuple[str, ...]


def encode_content(fields: Fields) -> RecordDict:
    record = ConfigRecord({name: pack_numbers(numbers) for name, numbers in fields.items()})
    return RecordDict({_RECORD_NAME: record})


def decode_content(message: Message) -> Fields:
    """Return the well-formed fields of any message that has content."""
    record = message.content.config_records.get(_RECORD_NAME, ConfigRecord())
    return {name: unpack_numbers(value) for name, value in record.items() if type(value) is bytes}
