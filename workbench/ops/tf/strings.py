"""Strings, which are arrays of `bytes` objects and stay on the host."""

import base64
from collections.abc import Callable
from typing import Any

import farmhash
import numpy as np

from workbench.ir import Shape, from_bytes, to_bytes
from workbench.ops import re2
from workbench.ops.arrays import Constant, DType, axis_of, integers, require
from workbench.ops.definition import ON_STRINGS, kernel
from workbench.ops.numerics import flushed
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import like_first
from workbench.ops.siphash import siphash
from workbench.ops.tf.reductions import reduced


def _each(function: Callable[..., Any], *operands: Constant) -> Constant:
    return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), object)


@kernel("tf.AsString", shape=like_first, host_only=ON_STRINGS, widens=True)
def as_string(x: Constant, *, precision: int, scientific: bool, shortest: bool, width: int, fill: str) -> Constant:
    require(fill in ("", " ", "+", "-", "0", "#"), f"the fill '{fill}' is not one of printf's flags")
    if x.dtype.kind == "b":
        return _each(lambda item: b"true" if item else b"false", x)
    x = np.asarray(flushed(x))
    letter = {"i": "d", "u": "d", "O": "s"}.get(x.dtype.kind, "g" if shortest else "e" if scientific else "f")
    pattern = to_bytes(f"%{fill}{width if width >= 0 else ''}{f'.{precision}' if precision >= 0 else ''}{letter}")
    if x.dtype.kind == "c":
        return _each(lambda item: b"(%s,%s)" % (pattern % item.real, pattern % item.imag), x)
    return _each(lambda item: pattern % item, x)


@kernel("tf.StringToNumber", shape=like_first, host_only=ON_STRINGS)
def string_to_number(x: Constant, *, dtype: DType) -> Constant:
    def parse(text: bytes) -> Any:
        try:
            require(b"_" not in text, "only Python reads digit groups")
            if dtype.kind in "iu":
                return dtype.type(int(text))
            return float.fromhex(text.decode()) if b"x" in text.lower() else float(text)
        except (ValueError, OverflowError):
            raise ValueError(f'the string "{from_bytes(text)}" is not a number of type {dtype}') from None

    return _each(parse, x).astype(dtype)


def _joined_shape(inputs: list[Partial]) -> Shape | None:
    shapes = [x.shape for x in inputs]
    return next(filter(None, shapes), None if None in shapes else ())


@kernel("tf.StringJoin", shape=_joined_shape, host_only=ON_STRINGS)
def string_join(inputs: list[Constant], *, separator: str) -> Constant:
    require(len({x.shape for x in inputs} - {()}) <= 1, "the inputs must be scalars or have one shape")
    return _join_last_axis(np.stack(np.broadcast_arrays(*inputs), -1), separator)


def _join_last_axis(x: Constant, separator: str) -> Constant:
    joined = [to_bytes(separator).join(x[place]) for place in np.ndindex(x.shape[:-1])]
    return np.array(joined, object).reshape(x.shape[:-1])


@kernel("tf.ReduceJoin", shape=reduced, host_only=ON_STRINGS)
def reduce_join(x: Constant, axes: Constant, *, keep_dims: bool, separator: str) -> Constant:
    gone = [axis_of(axis, x.ndim) for axis in reversed(integers(axes))]  # The first axis given varies fastest.
    kept = [axis for axis in range(x.ndim) if axis not in gone]
    rows = x.transpose(kept + gone).reshape(
        *[x.shape[axis] for axis in kept], np.prod(np.take(x.shape, gone), dtype=int)
    )
    return np.expand_dims(_join_last_axis(rows, separator), gone if keep_dims else ())


def _units(text: bytes, unit: str) -> bytes | str:
    return from_bytes(text) if unit == "UTF8_CHAR" else text


@kernel("tf.StringLength", shape=like_first, host_only=ON_STRINGS)
def string_length(x: Constant, *, unit: str) -> Constant:
    return _each(lambda text: len(_units(text, unit)), x)


@kernel("tf.Substr", host_only=ON_STRINGS)
def substr(x: Constant, positions: Constant, lengths: Constant, *, unit: str) -> Constant:
    def cut(text: bytes, position: int, length: int) -> bytes:
        units = _units(text, unit)
        require(abs(position) <= len(units), f"position {position} is outside a string of length {len(units)}")
        part = units[position:][: length if length >= 0 else None]
        return to_bytes(part) if isinstance(part, str) else part

    return _each(cut, x, positions, lengths)


@kernel("tf.StringLower", shape=like_first, host_only=ON_STRINGS)
def string_lower(x: Constant, *, encoding: str) -> Constant:
    return _each(lambda text: to_bytes(from_bytes(text).lower()) if encoding else text.lower(), x)


@kernel("tf.StringUpper", shape=like_first, host_only=ON_STRINGS)
def string_upper(x: Constant, *, encoding: str) -> Constant:
    return _each(lambda text: to_bytes(from_bytes(text).upper()) if encoding else text.upper(), x)


@kernel("tf.StringStrip", shape=like_first, host_only=ON_STRINGS)
def string_strip(x: Constant) -> Constant:
    return _each(bytes.strip, x)


def _words(text: bytes, separator: bytes, maxsplit: int) -> list[bytes]:
    words = text.split(separator or None, maxsplit) if maxsplit else [text]
    # After the last split at white space, TensorFlow keeps the rest even if it is empty.
    return [*words, b""] if not separator and len(words) == maxsplit else words


@kernel("tf.StringSplitV2", shape=lambda x, separator: [(None, 2), (None,), (2,)], host_only=ON_STRINGS)
def string_split(x: Constant, separator: Constant, *, maxsplit: int) -> list[Constant]:
    require(x.ndim == 1, "the strings must be a vector")
    rows = [_words(text, separator.item(), maxsplit) for text in x]
    places = [(row, column) for row, words in enumerate(rows) for column in range(len(words))]
    words = np.array([word for words in rows for word in words], object)
    return [np.reshape(places, (-1, 2)), words, np.array([len(rows), max(map(len, rows), default=0)])]


@kernel("tf.StaticRegexFullMatch", shape=like_first, host_only=ON_STRINGS)
def static_full_match(x: Constant, *, pattern: str) -> Constant:
    return _each(lambda text: re2.translated(pattern).fullmatch(from_bytes(text)) is not None, x)


@kernel("tf.RegexFullMatch", shape=like_first, host_only=ON_STRINGS)
def full_match(x: Constant, pattern: Constant) -> Constant:
    return static_full_match(x, pattern=from_bytes(pattern.item()))


@kernel("tf.StaticRegexReplace", shape=like_first, host_only=ON_STRINGS)
def static_replace(x: Constant, *, pattern: str, rewrite: str, replace_global: bool) -> Constant:
    regex, most = re2.translated(pattern), None if replace_global else 1
    return _each(lambda text: to_bytes(re2.replaced(from_bytes(text), regex, rewrite, most)), x)


@kernel("tf.RegexReplace", shape=like_first, host_only=ON_STRINGS)
def replace(x: Constant, pattern: Constant, rewrite: Constant, *, replace_global: bool) -> Constant:
    return static_replace(
        x, pattern=from_bytes(pattern.item()), rewrite=from_bytes(rewrite.item()), replace_global=replace_global
    )


@kernel("tf.StringToHashBucketFast", shape=like_first, host_only=ON_STRINGS)
def hash_bucket(x: Constant, *, num_buckets: int) -> Constant:
    return _each(lambda text: farmhash.fingerprint64(text) % num_buckets, x)


@kernel("tf.StringToHashBucketStrong", shape=like_first, host_only=ON_STRINGS)
def keyed_hash_bucket(x: Constant, *, num_buckets: int, key: tuple[int, int]) -> Constant:
    require(len(key) == 2, "the key must have two numbers")
    return _each(lambda text: siphash(key, text) % num_buckets, x)


@kernel("tf.EncodeBase64", shape=like_first, host_only=ON_STRINGS)
def encode_base64(x: Constant, *, pad: bool) -> Constant:
    return _each(lambda data: base64.urlsafe_b64encode(data).rstrip(b"" if pad else b"="), x)


@kernel("tf.DecodeBase64", shape=like_first, host_only=ON_STRINGS)
def decode_base64(x: Constant) -> Constant:
    return _each(lambda text: base64.b64decode(text + b"=" * (-len(text) % 4), b"-_", validate=True), x)


@kernel("tf.DecodeRaw", host_only=ON_STRINGS)
def decode_raw(x: Constant, *, little_endian: bool, dtype: DType) -> Constant:
    require(len(set(map(len, x.flat))) <= 1, "the strings must have one length")
    numbers = np.frombuffer(b"".join(x.flat), dtype)
    return (numbers if little_endian else numbers.byteswap()).reshape(*x.shape, numbers.size // max(x.size, 1))
