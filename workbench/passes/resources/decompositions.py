"""Patterns that turn an op on variables into reads, pure ops and assignments."""

from workbench.dialects.tf import attribute, constant, constant_value, held_type
from workbench.dialects.tf.placement import OUTSIDE_COMPILATION
from workbench.dialects.tf.variables import read
from workbench.ir import I32, I64, Builder, Op, TensorType, Type
from workbench.ops.patterns.editing import carried_attributes
from workbench.passes.resources import optimizer_decompositions  # noqa: F401  (enters its rules)
from workbench.passes.resources.expressions import DECOMPOSITIONS, Tensor, Variable, decomposition, select, update_rule

__all__ = ["DECOMPOSITIONS"]

_UI64 = Type("ui64")
_COUNTER_WORDS = {1: 2, 2: 1, 3: 2}
"""By algorithm: Philox, ThreeFry, and the automatic choice, which is Philox. One word of key follows."""
_COUNTS_PER_SKIP = 256
_RETURNED_WORDS = 3


@update_rule("tf.AssignAddVariableOp")
def decompose_assign_add(resource: Variable, value: Tensor) -> None:
    resource.assign(resource.read() + value)


@update_rule("tf.AssignSubVariableOp")
def decompose_assign_sub(resource: Variable, value: Tensor) -> None:
    resource.assign(resource.read() - value)


@update_rule("tf.ResourceScatterAdd")
def decompose_scatter_add(resource: Variable, indices: Tensor, updates: Tensor) -> None:
    _scatter_rows("tf.TensorScatterAdd", resource, indices, updates)


@update_rule("tf.ResourceScatterUpdate")
def decompose_scatter_update(resource: Variable, indices: Tensor, updates: Tensor) -> None:
    _scatter_rows("tf.TensorScatterUpdate", resource, indices, updates)


def _scatter_rows(name: str, resource: Variable, indices: Tensor, updates: Tensor) -> None:
    old, last_axis, type_ = resource.read(), indices.scalar(-1, I32), indices.value.type
    shape = None if type_.shape is None else (*type_.shape, 1)
    positions = indices.make("tf.ExpandDims", (last_axis,), TensorType(shape, type_.element))
    resource.assign(old.make(name, (positions, updates), old.value.type, {"bad_indices_policy": ""}))


@decomposition("tf.ResourceGather")
def decompose_gather(op: Op) -> None:
    (handle, indices), batch_dims = op.operands, attribute(op, "batch_dims")
    if batch_dims < 0:
        if indices.type.rank is None:
            return
        batch_dims += indices.type.rank
    builder = Builder.before(op)
    operands = [read(builder, handle, op.result.type.element), indices, constant(builder, batch_dims, I64)]
    attributes = {"batch_dims": batch_dims, **op.attributes.only([OUTSIDE_COMPILATION])}
    op.replace_with(builder.op("tf.GatherV2", operands, op.result_types, attributes))


@decomposition("tf.VariableShape")
def decompose_variable_shape(op: Op) -> None:
    if held := held_type(op.operands[0].type):
        builder = Builder.before(op)
        op.replace_with(builder.op("tf.Shape", [read(builder, op.operands[0], held.element)], op.result_types))


@decomposition("tf.RngReadAndSkip")
def decompose_rng_read_and_skip(op: Op) -> None:
    handle, algorithm, delta = op.operands
    chosen = constant_value(algorithm)
    words = _COUNTER_WORDS.get(chosen.item()) if chosen is not None and chosen.size == 1 else None
    if words is None or held_type(handle.type) is not TensorType([words + 1], I64):
        return
    builder = Builder.before(op)
    generator, skips = Variable(builder, handle, I64), Tensor(builder, delta)
    padding = constant(builder, [[0, _RETURNED_WORDS - words - 1]], I64)
    one, zero, stride = (skips.scalar(number, _UI64) for number in (1, 0, _COUNTS_PER_SKIP))
    state = generator.read().value
    *counter, key = builder.op("tf.Unpack", [state], [TensorType((), I64)] * (words + 1), {"axis": 0}).results
    increment, advanced = skips * stride, []
    for word in counter:
        old = Tensor(builder, word).cast(_UI64)
        new = old + increment
        advanced.append(new.cast(I64).value)
        if word is not counter[-1]:
            increment = select(new < old, one, zero)  # The carry.
    generator.assign(Tensor(builder, builder.value("tf.Pack", [*advanced, key], state.type, {"axis": 0})))
    op.replace_with(builder.op("tf.Pad", [state, padding], op.result_types))


@decomposition("tf.CollectiveReduceV2")
def drop_ordering_tokens(op: Op) -> None:
    if len(op.operands) > 4:
        op.operands = op.operands[:4]
        op.discard("Nordering_token")
        op.update(carried_attributes(op.name, op))
        op.explain("it needs no ordering tokens: XLA keeps collectives in order")
