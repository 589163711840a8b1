"""Ops that mark where tensors enter and leave replicas and cores. Cluster formation and partitioning rewrite them."""

from collections.abc import Callable, Mapping
from functools import reduce

import numpy as np

from workbench.dialects.tf import HandleType, held_type, is_resource
from workbench.ir import Shape, TensorType, Type
from workbench.ops.arrays import Array, DType, Library, assume, sizes_of, zeros
from workbench.ops.definition import define, kernel
from workbench.ops.partial import Partial, either, only_type
from workbench.ops.shape_rules import stated

Results = tuple[Type, ...]


def _common(inputs: list[Partial]) -> Partial:
    return only_type(reduce(either, inputs).type)


def _resized(type_: Type, parts: Mapping[int, int], resize: Callable[[int, int], int]) -> Type:
    """`type_`, or the variable that it is a handle to, with the size of each axis in `parts` changed."""
    if is_resource(type_):
        held = held_type(type_)
        return TensorType(type_.shape, HandleType("resource", [_resized(held, parts, resize)])) if held else type_
    if type_.shape is None:
        return type_
    sizes = [size and resize(size, max(parts.get(axis, 1), 1)) for axis, size in enumerate(type_.shape)]
    return TensorType(sizes, type_.element)


def _joined(inputs: list[Partial], *, partition_dim: int = 0, partition_dims: tuple[int, ...] | None = None) -> Partial:
    parts = {partition_dim: len(inputs)} if partition_dims is None else dict(enumerate(partition_dims))
    return only_type(_resized(_common(inputs).type, parts, lambda size, count: size * count))


def _divided(size: int, count: int) -> int:
    assume(size % count == 0, "the parts must be of one size")
    return size // count


def _split(
    x: Partial, *, results: Results, partition_dim: int = 0, partition_dims: tuple[int, ...] | None = None
) -> list[Partial]:
    parts = {partition_dim: len(results)} if partition_dims is None else dict(enumerate(partition_dims))
    return [only_type(_resized(x.type, parts, _divided))] * len(results)


define("tf.TPUReplicatedInput", shape=_common)
define("tf.TPUReplicatedOutput", shape=lambda x, *, results: [only_type(x.type)] * len(results))
define("tf.TPUPartitionedInput", "tf.TPUPartitionedInputV2", shape=_joined)
define("tf.TPUPartitionedOutput", "tf.TPUPartitionedOutputV2", shape=_split)


@kernel("tf.TPUDummyInput", shape=stated)
def dummy_input(*, shape: Shape, dtype: DType, xp: Library) -> Array:
    return zeros(sizes_of(np.array(shape, np.int64)), dtype, xp)
