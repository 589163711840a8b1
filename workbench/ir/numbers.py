"""Numbers as MLIR reads and writes them."""

import math
from decimal import Decimal
from typing import Any

import numpy as np

from workbench.ir.types import I1, Type, is_float


def read_number(literal: str, type_: Type) -> int | float:
    """The value of `literal` as a scalar of `type_`. Raises ValueError if it is not one."""
    if literal in ("true", "false"):
        if type_ is not I1:
            raise ValueError(f"{literal} is not a number, as {type_} needs")
        return literal == "true"
    if is_float(type_):
        return _read_float(literal, type_)
    if "x" not in literal and not literal.lstrip("-").isdigit():
        raise ValueError(f"{literal} is not an integer, as {type_} needs")
    value = int(literal, 16 if "x" in literal else 10)
    if type_ is I1 and value in (-1, 0, 1):
        return bool(value)
    bits = int(type_.text.lstrip("sui")) if type_.text != "index" else 64
    is_unsigned = type_.text.startswith("u")
    if not (0 if is_unsigned else -(2 ** (bits - 1))) <= value < 2**bits:
        raise ValueError(f"{literal} does not fit in {type_}")
    return value - 2**bits if not is_unsigned and value >= 2 ** (bits - 1) else value


def _read_float(literal: str, type_: Type) -> float:
    dtype = np.dtype(type_.dtype)
    if "x" not in literal:
        return round_to(float(literal), dtype)
    bits = int(literal, 16)
    if not 0 <= bits < 256**dtype.itemsize:
        raise ValueError(f"{literal} is not the bit pattern of a {type_}")
    return float(np.array(bits, f"u{dtype.itemsize}").view(dtype))


def round_to(value: float, dtype: np.dtype[Any]) -> float:
    with np.errstate(over="ignore"):
        return float(dtype.type(value))


def spell_float(value: float, dtype: np.dtype[Any]) -> str:
    """Six digits if they read back as `value`, else all that the type has, else its bits in hex."""
    if math.isfinite(value):
        sign = "-" if math.copysign(1, value) < 0 else ""
        digits, exponent = _decimal_digits(abs(value), 6)
        short = f"{sign}{digits[0]}.{digits[1:]:0<6}e{exponent + len(digits) - 1:+03}"
        if round_to(float(short), dtype) == value:
            return short
        full = _spell_in_full(abs(value), 2 + _significant_bits(dtype) * 59 // 196)
        if "." in full:
            return sign + full
    bits = np.array(value, dtype).view(f"u{dtype.itemsize}")
    return f"0x{int(bits):X}"


def _significant_bits(dtype: np.dtype[Any]) -> int:
    if issubclass(dtype.type, np.floating):
        return int(np.finfo(dtype).nmant) + 1
    import ml_dtypes

    return int(ml_dtypes.finfo(dtype).nmant) + 1  # type: ignore[no-untyped-call]


def _spell_in_full(value: float, precision: int) -> str:
    digits, exponent = _decimal_digits(value, precision)
    magnitude = exponent + len(digits) - 1
    if exponent > 3 or magnitude >= precision or magnitude < -3:
        return f"{digits[0]}.{digits[1:] or '0'}E{magnitude:+}"
    return f"{Decimal(f'{digits}e{exponent}'):f}"


def _decimal_digits(value: float, precision: int) -> tuple[str, int]:
    """At most `precision` digits, and the power of ten of the last.

    LLVM cuts surplus digits off before it rounds (196/59 stands for log2 10), so the last digit is
    not always the nearest. To print what TensorFlow prints, so do we.
    """
    if value == 0:
        return "0", 0
    numerator, denominator = value.as_integer_ratio()
    exponent = 1 - denominator.bit_length()
    whole = numerator * 5**-exponent
    surplus = max(0, whole.bit_length() - (precision * 196 + 58) // 59) * 59 // 196
    whole //= 10**surplus
    rounded_off = max(0, len(str(whole)) - precision)
    digits = str((whole + 10**rounded_off // 2) // 10**rounded_off)
    significant = digits.rstrip("0")
    return significant, exponent + surplus + rounded_off + len(digits) - len(significant)
