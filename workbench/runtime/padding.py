"""Cutting padded tensors to their real sizes: inputs by their padding maps, and results by the sizes beside them."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.ir import Function, Op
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


def at_true_sizes(op: Op, main: Function, results: Sequence[Any], declared: int) -> list[Any]:
    """Return the results of the device program `main`, with those that are padded cut to their sizes.

    A program that returns padded tensors adds a table, after its `declared` results and the new values of its
    variables. Each row holds the index of a result, an axis and a size.
    """
    cut, last = list(results), len(results) - 1
    if last < declared or any(notes.get("tf.aliasing_output") == last for notes in main.argument_attributes):
        return cut
    if cut[last].dtype == np.int32 and cut[last].shape[1:] == (3,):
        for index, axis, size in np.asarray(cut.pop()).tolist():
            cut[index] = trimmed(op, cut[index], axis, size)
    return cut
