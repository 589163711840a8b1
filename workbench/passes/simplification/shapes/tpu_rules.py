"""Result types of the ops that move tensors between replicas, cores and the host. They have no kernels."""

from collections.abc import Callable, Sequence
from functools import reduce

from workbench.dialects.tf import HandleType, ShapeAttribute, held_type, is_resource, most_general, most_refined
from workbench.ir import Op, TensorType, Type, WorkbenchError, parse_module, types_of

Rule = Callable[[Op, Sequence[Type]], Sequence[Type] | None]
Resize = Callable[[int, int], int]


def _common(types: Sequence[Type]) -> Type:
    return reduce(lambda first, second: most_general(first, second) or TensorType(None, first.element), types)


def _resized(type_: Type, factors: dict[int, int], resize: Resize) -> Type:
    """`type_`, or the variable that it is a handle to, with each size in `factors` changed."""
    if is_resource(type_):
        held = held_type(type_)
        return TensorType(type_.shape, HandleType("resource", [_resized(held, factors, resize)])) if held else type_
    if type_.shape is None:
        return type_
    sizes = [size and resize(size, max(factors.get(axis, 1), 1)) for axis, size in enumerate(type_.shape)]
    return TensorType(sizes, type_.element)


def _factors(op: Op, count: int) -> dict[int, int]:
    if op.name.endswith("V2"):
        if not all(isinstance(parts, int) for parts in op.require("partition_dims", tuple)):
            raise op.error("needs integers in 'partition_dims'")
        return dict(enumerate(op["partition_dims"]))
    return {op.get("partition_dim", 0): count}


def _partitioned_input(op: Op, types: Sequence[Type]) -> list[Type]:
    if not types:
        raise op.error("needs at least one operand")
    return [_resized(_common(types), _factors(op, len(types)), lambda size, parts: size * parts)]


def _partitioned_output(op: Op, types: Sequence[Type]) -> list[Type] | None:
    factors, shape = _factors(op, len(op.results)), types[0].shape or ()
    if any((size or 0) % max(factors.get(axis, 1), 1) for axis, size in enumerate(shape)):
        return None
    return [_resized(types[0], factors, lambda size, parts: size // parts)] * len(op.results)


def _like_first(op: Op, types: Sequence[Type]) -> list[Type]:
    return [types[0]] * len(op.results)


def _stated(op: Op, types: Sequence[Type]) -> list[Type] | None:
    shapes = op.get("shapes") or op.get("output_shapes") or (op.get("shape"),)
    if not isinstance(shapes, tuple) or [type(shape) for shape in shapes] != [ShapeAttribute] * len(op.results):
        return None
    return [TensorType(stated.shape, type_.element) for stated, type_ in zip(shapes, op.result_types, strict=True)]


def _host_computed(op: Op, types: Sequence[Type]) -> Sequence[Type] | None:
    """The op holds a copy of what the host does, as a module of its own."""
    from workbench.passes.simplification.tf_shape_inference import infer_shapes

    if not op.get("host_mlir_module"):
        return None
    try:
        host = parse_module(op.require("host_mlir_module", str))
        function = host.entry("host_func")
    except WorkbenchError as error:
        raise op.error(f"has a host_mlir_module that cannot be used: {error.message}") from None
    for argument, type_ in zip(function.arguments, types, strict=False):
        argument.type = most_refined(argument.type, type_) or argument.type
    infer_shapes(host)
    return types_of(function.returned)


_WITH_STATED_SHAPES = (
    "FakeParam", "InfeedDequeue", "InfeedDequeueTuple", "IteratorGetNext", "IteratorGetNextSync", "OutfeedDequeue",
    "OutfeedDequeueTuple", "TPUDummyInput", "XlaHostCompute", "XlaRecv", "XlaRecvFromHost",
)  # fmt: skip

TPU_RULES: dict[str, Rule] = {
    "tf._XlaHostComputeMlir": _host_computed,
    "tf.TPUPartitionedInput": _partitioned_input,
    "tf.TPUPartitionedInputV2": _partitioned_input,
    "tf.TPUPartitionedOutput": _partitioned_output,
    "tf.TPUPartitionedOutputV2": _partitioned_output,
    "tf.TPUReplicatedInput": lambda op, types: [_common(types)] if types else None,
    "tf.TPUReplicatedOutput": _like_first,
    **{f"tf.{name}": _stated for name in _WITH_STATED_SHAPES},
}
