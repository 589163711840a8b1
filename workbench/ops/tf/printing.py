"""Formatting tensors, printing them, and assertions."""

import time
from typing import Any

import numpy as np

from workbench.ir import from_bytes, to_bytes
from workbench.ops.arrays import Constant, require, widened
from workbench.ops.context import Context
from workbench.ops.definition import ON_STRINGS, kernel
from workbench.ops.interfaces import Fails, ReadsClock, Reports, StaysOnDevice
from workbench.ops.shape_rules import like_first, scalars

_PRINTS = "prints, an effect that only the host has"

_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)} | str.maketrans(
    {"\n": r"\n", "\r": r"\r", "\t": r"\t", '"': r"\"", "'": r"\'", "\\": "\\\\"}
)


def _spell_item(item: Any) -> str:
    if isinstance(item, bytes):
        return f'"{from_bytes(item).translate(_ESCAPES)}"'
    if item.dtype.kind == "c":
        return f"({item.real:g},{item.imag:g})"
    if item.dtype.kind != "f":
        return str(int(item))
    # As few digits as the type always holds, unless they do not read back the same.
    digits = np.finfo(item.dtype).precision
    short = f"{item:.{digits}g}"
    return short if item.dtype.type(short) == item else f"{item:.{9 if digits == 6 else 17}g}"


def _spell_tensor(x: Constant, edge: int, depth: int = 0) -> str:
    """The tensor in brackets, with `edge` entries at each end of a long dimension."""
    if not x.ndim:
        return _spell_item(x[()])
    is_cut = 0 <= 2 * edge < len(x)
    rows = [*range(edge), None, *range(len(x) - edge, len(x))] if is_cut else range(len(x))
    separator = " " if x.ndim == 1 else "\n" * (x.ndim - 1) + " " * (depth + 1)
    return f"[{separator.join('...' if row is None else _spell_tensor(x[row, ...], edge, depth + 1) for row in rows)}]"


@kernel("tf.StringFormat", shape=scalars, host_only=ON_STRINGS)
def string_format(
    inputs: list[Constant], *, template: str, placeholder: str, summarize: int, strtemplate: str = "%s"
) -> Constant:
    # MLIR renames the attribute, but the importer keeps the graph's name beside it.
    first, *rest = (strtemplate if template == "%s" else template).split(placeholder)
    require(len(rest) == len(inputs), f"the template has {len(rest)} placeholders for {len(inputs)} inputs")
    text = first + "".join(_spell_tensor(widened(x), summarize) + after for x, after in zip(inputs, rest, strict=True))
    return np.array(to_bytes(text), object)


@kernel("tf.PrintV2", host_only=_PRINTS, traits=[Reports()])
def print_text(text: Constant, *, output_stream: str, end: str, context: Context) -> None:
    require(text.ndim == 0, "the text must be a scalar")
    try:
        context.print(text.item().decode(errors="backslashreplace") + end, output_stream)
    except OSError as error:
        raise ValueError(f"cannot write to {output_stream}: {error.strerror}") from None


def _summary(data: list[Constant], summarize: int) -> list[str]:
    """The first entries of each tensor."""
    summaries = []
    for x in data:
        shown = widened(x).ravel()[: summarize if summarize >= 0 else None]
        items = [item.decode(errors="backslashreplace") if x.dtype == object else _spell_item(item) for item in shown]
        summaries.append(f"[{' '.join(items)}{'...' * (len(shown) < x.size)}]")
    return summaries


@kernel("tf.Print", shape=like_first, host_only=_PRINTS, traits=[Reports(), StaysOnDevice()])
def print_data(x: Any, data: list[Constant], *, message: str, summarize: int, context: Context) -> Any:
    context.print(f"{message}{''.join(_summary(data, summarize))}\n", "stderr")
    return x


@kernel("tf.Assert", host_only="stops the run with a message, an effect that only the host has", traits=[Fails()])
def assert_true(condition: Constant, data: list[Constant], *, summarize: int) -> None:
    require(condition.size == 1, "the condition must be a scalar")
    if not condition:
        raise ValueError(f"assertion failed: {' '.join(_summary(data, summarize))}")


@kernel("tf.Timestamp", shape=scalars, host_only="reads the clock of the host", random=True, traits=[ReadsClock()])
def timestamp() -> float:
    return time.time()
