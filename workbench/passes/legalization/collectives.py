"""The StableHLO for ops that exchange values between replicas."""

from collections.abc import Sequence

import numpy as np

from workbench.dialects import tf
from workbench.dialects.stablehlo import struct
from workbench.ir import I1, I64, Block, Builder, Dense, Module, Op, TensorType, Type, Value
from workbench.kernels import Constant
from workbench.passes.legalization.sharding import core_count

Operands = tuple[Value, ...]

REPLICA_ID = TensorType((), Type("ui32"))
_COMBINERS = {"Add": "add", "Mean": "add", "Mul": "multiply", "Min": "minimum", "Max": "maximum"}
_BOOLEAN_COMBINERS = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}


def replica_id(builder: Builder, op: Op, operands: Operands) -> list[Value]:
    unsigned = builder.value("stablehlo.replica_id", [], REPLICA_ID)
    return [builder.value("stablehlo.convert", [unsigned], TensorType((), op.result.type.element))]


def assign_group(builder: Builder, op: Op, operands: Operands) -> list[Value]:
    """The key means nothing to XLA: a collective that is given it looks up the groups here."""
    return [constant(builder, Dense(_constant(op, 0).shape[-1], op.results[0].type.element)), operands[2]]


def all_reduce(builder: Builder, op: Op, operands: Operands) -> list[Value]:
    attributes: dict[str, object] = {}
    if op.get("mode") == "CrossReplicaAndPartition" and core_count(op) > 1:
        # Having a channel is what brings in the other cores. `xla-legalize-tf` numbers them.
        attributes["channel_handle"] = struct("channel_handle", handle=1, type=1)
    return [_reduce(builder, op, "all_reduce", operands[0], operands[0].type, attributes)]


def reduce_scatter(builder: Builder, op: Op, operands: Operands) -> list[Value]:
    value = operands[0]
    axis = _axis(op, value, int(_constant(op, 2).item()) if op.name == "tf.XlaReduceScatter" else 0)
    type_ = _resized(op, value.type, _groups(op).shape[1], split=axis)
    return [_reduce(builder, op, "reduce_scatter", value, type_, {"scatter_dimension": axis})]


def all_gather(builder: Builder, op: Op, operands: Operands) -> list[Value]:
    value, groups = operands[0], _groups(op)
    type_ = _resized(op, value.type, groups.shape[1], joined=_axis(op, value, 0))
    attributes = {"all_gather_dim": 0, "replica_groups": Dense(groups, I64)}
    return [builder.value("stablehlo.all_gather", [value], type_, attributes)]


def all_to_all(builder: Builder, op: Op, operands: Operands) -> list[Value]:
    value, groups = operands[0], _groups(op)
    split, joined = (_axis(op, value, op.get(name, 0)) for name in ("split_dimension", "concat_dimension"))
    if (count := op.get("split_count", groups.shape[1])) != groups.shape[1]:
        raise op.error(f"splits into {count} parts, but its groups have {groups.shape[1]} replicas")
    attributes = {
        "split_dimension": split,
        "concat_dimension": joined,
        "split_count": count,
        "replica_groups": Dense(groups, I64),
    }
    return [builder.value("stablehlo.all_to_all", [value], _resized(op, value.type, count, split, joined), attributes)]


def permute(builder: Builder, op: Op, operands: Operands) -> list[Value]:
    pairs, replicas = _constant(op, 1), _replica_count(op)
    is_sound = pairs.ndim == 2 and pairs.shape[1] == 2 and ((pairs >= 0) & (pairs < replicas)).all()
    if not is_sound or any(len(set(column)) < len(pairs) for column in pairs.T):
        rule = f"(source, target) pairs of its {replicas} replicas, with each at most once on either side"
        raise op.error(f"needs {rule}, not {pairs.tolist()}")
    attributes = {"source_target_pairs": Dense(pairs, I64)}
    return [builder.value("stablehlo.collective_permute", operands[:1], operands[0].type, attributes)]


def constant(builder: Builder, value: Dense) -> Value:
    return builder.value("stablehlo.constant", [], value.type, {"value": value})


def _reduce(builder: Builder, op: Op, name: str, value: Value, type_: Type, attributes: dict[str, object]) -> Value:
    kind, groups = op.get("reduce_op") or op.get("merge_op", "Add"), _groups(op)
    if kind not in _COMBINERS:
        raise op.error(f"cannot reduce by '{kind}'; it knows {', '.join(_COMBINERS)}")
    combiner = _BOOLEAN_COMBINERS[_COMBINERS[kind]] if type_.element is I1 else _COMBINERS[kind]
    scalar = TensorType((), type_.element)
    body = Block([scalar, scalar])
    inner = Builder.at_end(body, op)
    inner.op("stablehlo.return", [inner.value(f"stablehlo.{combiner}", body.arguments, scalar)])
    attributes = {**attributes, "replica_groups": Dense(groups, I64)}
    reduced = builder.op(f"stablehlo.{name}", [value], [type_], attributes, [body]).result
    if kind != "Mean" and op.get("final_op") != "Div":
        return reduced
    return builder.value("stablehlo.divide", [reduced, constant(builder, Dense(groups.shape[1], type_))], type_)


def _groups(op: Op) -> Constant:
    """One row of replicas for each group. XLA ends the process unless they hold each replica once."""
    replicas = _replica_count(op)
    if not op.name.endswith("V2"):
        groups = _constant(op, 1)
    elif assignment := op.operands[2].producer("tf.CollectiveAssignGroupV2"):
        groups = _constant(assignment, 0)
    else:
        groups = np.arange(min(_constant(op, 1).item(), replicas + 1))[None]
    if groups.size == 0:
        return np.arange(replicas)[None]
    if groups.ndim != 2 or sorted(groups.flat) != list(range(replicas)):
        raise op.error(f"has the replica groups {groups.tolist()}, which must hold each of {replicas} replicas once")
    return groups


def _replica_count(op: Op) -> int:
    return int(Module.around(op).get("mhlo.num_replicas", 1))


def _constant(op: Op, index: int) -> Constant:
    array = tf.constant_value(op.operands[index])
    assert array is not None
    return array


def _axis(op: Op, value: Value, axis: int) -> int:
    rank = value.type.rank or 0
    if not -rank <= axis < rank:
        raise op.error(f"works on dimension {axis}, which a {value.type} does not have")
    return axis % rank


def _resized(op: Op, type_: Type, count: int, split: int | None = None, joined: int | None = None) -> Type:
    shape: Sequence[int] = type_.static_shape or ()
    if split is not None and shape[split] % count:
        raise op.error(f"cannot split dimension {split} of a {type_} evenly among {count} replicas")
    sizes = (
        size // (count if axis == split else 1) * (count if axis == joined else 1) for axis, size in enumerate(shape)
    )
    return TensorType(sizes, type_.element)
