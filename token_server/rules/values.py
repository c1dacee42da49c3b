"""Values as text: the form in which they are compared, and the form in which they are shown."""

import math
import struct
from enum import Enum

_FLOAT32 = struct.Struct(">f")


def value_text(value: object) -> str:
    """Return the text by which `value` is counted, so that `7`, `"7"` and Java's `7L` are one value."""
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Enum):
        return value_text(value.value)
    if isinstance(value, float):
        return float.__repr__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        # Unlike "replace", this keeps different binary values apart.
        return str(value, "utf-8", "backslashreplace")
    if type(value).__str__ is object.__str__ and type(value).__repr__ is object.__repr__:
        raise ValueError(
            f"args holds a {type(value).__name__}, whose only text is its address, so each copy would "
            "have a limit of its own; pass its id, or give it a __str__"
        )
    return str(value)


def float32_text(x: float) -> str:
    """Return the shortest text that names the same 32-bit float as `x`: Java's `0.1f` is "0.1"."""
    try:
        bits = _FLOAT32.pack(x)
    except OverflowError:
        return repr(math.copysign(math.inf, x))
    (narrow,) = _FLOAT32.unpack(bits)
    for digits in range(1, 9):
        candidate = float(f"{narrow:.{digits}g}")
        try:
            if _FLOAT32.pack(candidate) == bits:
                return repr(candidate)
        except OverflowError:  # Rounding went past the largest float.
            continue
    return repr(float(f"{narrow:.9g}"))


def printable(text: str) -> str:
    """Escape whatever could move a terminal's cursor, reorder its text or forge a line in a log."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
