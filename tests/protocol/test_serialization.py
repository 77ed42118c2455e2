"""Every message survives its encoding as numbers."""

from dataclasses import dataclass, fields, is_dataclass, make_dataclass, replace
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np
import pytest

import fastlrmr as lr
from fastlrmr._base.types import Array
from fastlrmr._protocol.layout import Layout
from fastlrmr._protocol.messages import FULL_BATCH, PublishedGradientRequest, ScaleRequest
from fastlrmr._protocol.serialization import (
    REQUEST_TYPES,
    ReplySchema,
    decode_error_text,
    decode_record,
    decode_request,
    encode_record,
    encode_request,
)
from fastlrmr._protocol.transform import Units


@dataclass
class ArrayRecord:
    array: Array


def draw_value(hint, rng):
    """Return a random value of a type, which no default equals."""
    if hint == Array:
        return np.asfortranarray(rng.normal(size=(3, 2)) * (1 + 2j))
    if hint in (int, float, bool):
        return hint(rng.uniform(2, 1000))
    if get_origin(hint) is Literal:
        return get_args(hint)[-1]
    if is_dataclass(hint):
        hints, names = get_type_hints(hint), [field.name for field in fields(hint) if field.init]
        values = {name: draw_value(hints[name], rng) for name in names}
        if "probes" in values:  # a model checks that its prior is square
            values["prior_factor"] = values["prior_factor"] @ values["prior_mean"].T
        return hint(**values)
    return draw_value(get_args(hint)[0], rng)  # an optional value


def assert_identical(actual, expected):
    assert isinstance(expected, type(actual))  # a np.float64 becomes a float
    if is_dataclass(expected):
        for field in fields(expected):
            assert_identical(getattr(actual, field.name), getattr(expected, field.name))
    elif isinstance(expected, tuple):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_identical(actual_item, expected_item)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("request_type", REQUEST_TYPES.values())
def test_every_field_of_every_request_is_sent(request_type):
    request = draw_value(request_type, np.random.default_rng(0))
    numbers = encode_request(request)
    assert (numbers.dtype, numbers.ndim) == (np.float64, 1)
    assert_identical(decode_request(numbers), request)


@pytest.mark.parametrize("record_type", [Units, Layout])
def test_the_units_and_the_layout_are_sent(record_type):
    record = draw_value(record_type, np.random.default_rng(0))
    assert_identical(decode_record(encode_record(record), record_type), record)


def test_a_result_is_sent_with_its_whole_status_reason():
    p = lr.make_problem(20, 30, 2, 24)
    result = lr.recover(p.A, p.Y, 2, nodes=3, adversary=lr.Adversary("nan", [1]))
    result = replace(result, status_reason="The residual is ≤ 1e-10. " * 40)
    assert_identical(decode_record(encode_record(result), lr.Result), result)


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float32, float, np.complex64, complex])
@pytest.mark.parametrize("shape", [(), (0, 0), (4, 0), (2, 3, 1)], ids=str)
def test_an_array_keeps_its_dtype_and_shape(dtype, shape):
    record = ArrayRecord(np.arange(np.prod(shape)).reshape(shape).astype(dtype))
    assert_identical(decode_record(encode_record(record), ArrayRecord), record)


@pytest.mark.parametrize(
    "hint", [Any, object, dict[str, int], int | str, tuple[int, float]], ids=str
)
def test_a_field_with_no_codec_is_an_error(hint):
    with pytest.raises(TypeError, match="cannot be serialized"):
        encode_record(make_dataclass("Record", [("value", hint)])(None))


def test_a_request_of_another_schema_is_refused():
    numbers = encode_request(PublishedGradientRequest(np.eye(2), FULL_BATCH))
    with pytest.raises(ValueError, match="same version"):
        decode_request(encode_request(ScaleRequest()) + 1)
    with pytest.raises(ValueError, match="expected 1 more numbers"):
        decode_request(numbers[:-1])
    with pytest.raises(ValueError, match="1 numbers remain"):
        decode_request(np.r_[numbers, 0])


@pytest.mark.parametrize("is_complex", [False, True])
def test_the_request_fixes_the_length_of_a_reply(is_complex):
    layout = Layout(5, 4, "rows", *np.full((3, 3), 4), 4, is_complex, 1e-16)
    schema, rng = (
        ReplySchema(PublishedGradientRequest(np.eye(5, 2), FULL_BATCH), layout),
        np.random.default_rng(0),
    )
    factor = 1 + 2j if is_complex else 1
    stacks = {"gradient": factor * rng.random((3, 5, 2)), "gram": factor * rng.random((3, 2, 2))}
    stacks["loss"] = rng.random(3)
    numbers = [
        schema.encode_reply({kind: s[node] for kind, s in stacks.items()}) for node in range(3)
    ]
    assert schema.length == layout.parts * 14 + 1
    np.testing.assert_equal(schema.decode_replies(np.array(numbers)), stacks)


def test_an_error_text_is_always_one_printable_line():
    assert decode_error_text(np.array([97, 10, 98, np.nan, 1e300, -1, 27, 255])) == "a b"
