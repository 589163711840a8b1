"""Inputs for a program that came with none."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from workbench.dialects import tf
from workbench.ir import I1, STRING, Function, TupleType, Type, Value, is_integer
from workbench.ir.limits import MAX_RANK
from workbench.stages import Compilation

UNKNOWN_SIZE = 4
MOST_DRAWN_ELEMENTS = 2**28


def inputs_for(compilation: Compilation, given: Sequence[Any] = ()) -> tuple[Sequence[Any], bool]:
    """The inputs given, else the program's own, else seeded ones; and whether they were drawn."""
    source = compilation.first.source
    own = source.sample.inputs if source.sample else None
    if given or (own is not None and all(value is not None for value in own)):
        return compilation.first.inputs_or_sample(given), False
    function = compilation.first.module.entry(source.entry)
    generator, pairs = np.random.default_rng(0), zip_longest(function.arguments, own or ())
    inputs = [_drawn(function, argument, generator) if value is None else value for argument, value in pairs]
    return inputs, bool(inputs)


def _drawn(function: Function, argument: Value, generator: np.random.Generator, member: Type | None = None) -> Any:
    type_ = member or (tf.held_type(argument.type) if tf.is_resource(argument.type) else argument.type)
    if isinstance(type_, TupleType):
        return tuple(_drawn(function, argument, generator, own) for own in type_.members)
    if type_ is None or type_.shape is None or type_.dtype is None:
        raise function.error(f"needs inputs: none can be made up for argument {argument.index}, a {argument.type}")
    shape = [UNKNOWN_SIZE if size is None else size for size in type_.shape]
    if len(shape) > MAX_RANK or math.prod(size or 1 for size in shape) > MOST_DRAWN_ELEMENTS:
        raise function.error(f"needs inputs: argument {argument.index}, a {argument.type}, is too large to make up")
    if type_.element is STRING:
        return np.asarray(generator.integers(100, size=shape)).astype(bytes)
    if type_.element is I1 or is_integer(type_):
        # Integers are mostly labels and indices, and 0 and 1 are in every range.
        return np.asarray(generator.integers(2, size=shape)).astype(type_.dtype)
    values = generator.standard_normal(shape)
    if type_.dtype.kind == "c":
        values = values + 1j * generator.standard_normal(shape)
    # Variables include variances and accumulators, whose roots get taken.
    return np.asarray(np.abs(values) / 4 if tf.is_resource(argument.type) else values).astype(type_.dtype)
