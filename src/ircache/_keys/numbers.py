"""Tokens for numbers."""

import math
import struct
from typing import Any

_bits = struct.Struct("d").pack


def float_token(number: float) -> float | bytes:
    """The float itself where `==` tells it from every other, and else its bits."""
    if number != number or (number == 0 and math.copysign(1, number) < 0):
        return _bits(number)
    return number


def untyped_token(number: Any) -> int | float | bytes | None:
    """The token that all equal numbers share under `typed=False`. None if no built-in is equal."""
    real = number if type(number) in (int, float, bool) else _as_real(number)
    return float_token(real) if type(real) is float else real


def _as_real(number: Any) -> int | float | None:
    try:
        if number.imag or math.copysign(1, number.imag) < 0:
            return None
        real = number.real
        for convert in (float, int):
            if (converted := convert(real)) == real and (converted or not real):
                return converted if convert is int or abs(converted) < 2**53 else int(real)
    except (ArithmeticError, AttributeError, TypeError, ValueError):
        pass
    return None
