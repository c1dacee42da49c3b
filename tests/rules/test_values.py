"""The text by which a value is counted, and the text in which it is shown."""

import enum
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from token_server.rules.models import Grade
from token_server.rules.values import float32_text, printable, value_text


class Plan(enum.Enum):
    PAID = "paid"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("7", "7"),
        (7, "7"),
        (b"7", "7"),
        (False, "false"),
        (0.1, "0.1"),
        (Plan.PAID, "paid"),
        (Grade.RATE, "1"),
    ],
)
def test_values_compare_by_their_text(value, text):
    assert value_text(value) == text


def test_different_binary_values_stay_different():
    assert value_text(b"\xfe") != value_text(b"\xff")


@pytest.mark.parametrize("text", ["0.1", "16777216.0", "3.4028235e+38", "1e-45", "-0.0", "inf", "nan"])
def test_a_java_float_is_written_at_its_own_width(text):
    (widened,) = struct.unpack("f", struct.pack("f", float(text)))
    assert float32_text(widened) == text


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(width=32, allow_nan=False))
def test_a_java_floats_text_names_that_float(x):
    assert struct.pack("f", float(float32_text(x))) == struct.pack("f", x)


def test_printable_text_cannot_steer_a_terminal():
    assert printable("a\x1b[2J\nb\u202e\ud800 订单") == "a\\x1b[2J\\nb\\u202e\\ud800 订单"


def test_an_object_with_no_text_of_its_own_is_not_a_value():
    class User:
        pass

    with pytest.raises(ValueError, match="holds a User"):
        value_text(User())
