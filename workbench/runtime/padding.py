"""Padding maps, which say that an input is padded, and which other input holds its real size."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.ir import Op
from workbench.protos import PaddingMap, decode


class Padding(NamedTuple):
    padded: int
    dimension: int
    size: int

    @staticmethod
    def of(message: PaddingMap) -> "Padding":
        return Padding(message.arg_index, message.shape_index, message.padding_arg_index)


def padding_maps(op: Op) -> list[Padding]:
    """Those in the attribute `padding_map` of `op`."""
    messages = [decode(PaddingMap, text) if isinstance(text, str) else None for text in op.get("padding_map", ())]
    if None in messages:
        raise op.error("has a 'padding_map' that is not a list of PaddingMap protos")
    return [Padding.of(message) for message in messages if message is not None]


def unpadded(op: Op, values: Sequence[Any], paddings: Iterable[Padding]) -> Sequence[Any]:
    for padded, dimension, size in paddings:
        if not (0 <= padded < len(values) and 0 <= size < len(values)):
            raise op.error(f"has a padding map for inputs {padded} and {size}, but only {len(values)} inputs")
        values = [*values[:padded], trimmed(op, values[padded], dimension, values[size]), *values[padded + 1 :]]
    return values


def trimmed(op: Op, value: Any, dimension: int, size: Any) -> Any:
    value, size = np.asarray(value), np.asarray(size)
    is_count = size.size == 1 and size.dtype.kind in "iu"
    if not (is_count and 0 <= dimension < value.ndim and 0 <= size.item() <= value.shape[dimension]):
        raise op.error(f"cannot cut dimension {dimension} of shape {list(value.shape)} to the size {size.tolist()}")
    return value[(*[slice(None)] * dimension, slice(size.item()))]
