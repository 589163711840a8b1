"""Ops whose results at each place depend only on their operands at that place."""

from typing import Any

from workbench.ir import Shape
from workbench.ops.arrays import require
from workbench.ops.definition import definition
from workbench.ops.interfaces import Elementwise
from workbench.ops.padded.rules import by_labels, padding_rule
from workbench.ops.padded.tensors import CannotPadError, Padded, Program, aligned, broadcast_sizes, common_size
from workbench.ops.shape_rules import like_all


@padding_rule(Elementwise)
@padding_rule("DeepCopy FakeQuantWithMinMaxVars XlaSharding")
def elementwise(program: Program, *operands: Padded) -> Padded:
    if definition(program.op.name).shape is like_all:
        return _of_one_shape(program, *operands)
    sizes = broadcast_sizes(*[x.sizes for x in operands])
    stretched = [x.stretched(sizes) for x in operands]
    if (trait := Elementwise.of(program.op)) and trait.is_partial:
        stretched = [x.masked(1) for x in stretched]
    return program.again(*stretched)[0].sized(sizes)


def _of_one_shape(program: Program, *operands: Padded) -> Padded:
    alike = aligned(*operands)
    return program.again(*alike)[0].sized(alike[0].sizes)


@padding_rule("AddN AccumulateNV2")
def add_n(program: Program, inputs: list[Padded]) -> Padded:
    return _of_one_shape(program, *inputs)


@padding_rule("Select")
def select(program: Program, condition: Padded, t: Padded, e: Padded) -> list[Padded]:
    axes = range(t.rank)
    return by_labels(program, [condition, t, e], [range(condition.rank), axes, axes], [axes])


@padding_rule("Bitcast")
def bitcast(program: Program, x: Padded) -> list[Padded]:
    dtype = program.op.result.type.dtype
    assert dtype is not None
    axes: list[Any] = list(range(x.rank - (dtype.itemsize > x.dtype.itemsize)))
    extra = [None] * (dtype.itemsize < x.dtype.itemsize)
    return by_labels(program, [x], [[*axes, None][: x.rank]], [[*axes, *extra]])


@padding_rule("BiasAdd BiasAddV1")
def bias_add(program: Program, x: Padded, bias: Padded, *, data_format: str = "NHWC") -> list[Padded]:
    channels = 1 if data_format.startswith("NC") else x.rank - 1
    return by_labels(program, [x, bias], [range(x.rank), [channels]], [range(x.rank)])


@padding_rule("DebugGradientIdentity DebugIdentity GuaranteeConst PlaceholderWithDefault XlaClusterOutput XlaSetBound")
def identity(program: Program, x: Padded, *hints: Padded) -> Padded:
    return x


@padding_rule("XlaOptimizationBarrier")
def barrier(program: Program, inputs: list[Padded]) -> list[Padded]:
    return [result.sized(x.sizes) for result, x in zip(program.again(*inputs), inputs, strict=True)]


@padding_rule("EnsureShape")
def ensure_shape(program: Program, x: Padded, *, shape: Any) -> Padded:
    """A device cannot fail, so the tensor is taken to have the shape."""
    stated: Shape | None = shape.shape
    if stated is None:
        return x
    require(len(stated) == x.rank, f"the operand does not have rank {len(stated)}")
    return x.sized(own if size is None else common_size([own, size]) for own, size in zip(x.sizes, stated, strict=True))


@padding_rule("AllToAll CollectiveGatherV2 CollectivePermute CollectiveReduceV2 CrossReplicaSum XlaAllReduce")
def exchange(program: Program, *operands: object) -> Padded:
    raise CannotPadError(
        "needs one shape in all replicas, but takes a tensor whose size is known only at run time; "
        "reduce it, or pad it with tf.pad"
    )
