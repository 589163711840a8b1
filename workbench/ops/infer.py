"""What can be said of an op's results at compile time: their types, and their values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce

import numpy as np

from workbench.dialects.tf import facts, held_type, is_resource
from workbench.dialects.tf.harmless_ops import may_reach_outside
from workbench.ir import InvalidArgumentError, Op, Shape, TensorType, Type, UnsupportedError, WorkbenchError
from workbench.ops.arrays import REFUSALS, Constant
from workbench.ops.binding import Binding, bind
from workbench.ops.containers import Itemwise
from workbench.ops.definition import RANK, SHAPE, VALUE, Random, definition
from workbench.ops.evaluate import Frozen, evaluate, freeze, specialized, without_constants
from workbench.ops.interfaces import Elementwise, Forwards, Reads, Rearranges
from workbench.ops.lazy_jax import jax, on_host_device
from workbench.ops.partial import UNKNOWN_SIZE, UNTYPED, Partial, either, is_worth_evaluating, may_have_gaps, only_type

LARGEST_FOLD = 1 << 22
"""Folding does not make more elements than this out of smaller operands."""


def infer(op: Op, operands: Sequence[Partial], *, folds: bool = False) -> list[Partial] | None:
    """What follows for the results of `op` from what is known of its operands, whose declared types play no part.

    None if nothing follows, or if the operands do not fit the op, which running it reports. With `folds`, results
    that could decide a shape are also computed, as far as their operands' elements are known.
    """
    if op.has(Forwards):
        return list(operands)
    if op.has(Itemwise):
        return [reduce(either, operands)]
    results = _by_definition(op, operands)
    if results is None and operands and "same_types" in definition(op.name).facts.traits:
        results = [only_type(operands[0].type)] * len(op.results)
    types = [result.type for result in results] if results else op.result_types
    if folds and all(map(is_worth_evaluating, types)) and not (results and results[0].elements is not None):
        constants = {index: operand.value for index, operand in enumerate(operands) if operand.value is not None}
        if arrays := fold(op, constants, [operand.type for operand in operands]) or _fold_partly(op, operands):
            return list(map(Partial.of, types, arrays))
    return results


def partials(op: Op, constants: Mapping[int, Constant]) -> list[Partial]:
    """What the declared types of the operands of `op` say, with the `constants` among them by index."""
    return [
        Partial(constants[index].shape, constants[index], type_) if index in constants else only_type(type_)
        for index, type_ in enumerate(op.operand_types)
    ]


def infer_types(op: Op, constants: Mapping[int, Constant]) -> list[Type] | None:
    """The result types that follow from `partials(op, constants)`, with the element types that `op` declares.

    None as for `infer`.
    """
    results = _by_definition(op, partials(op, constants))
    return list(map(_shaped, op.result_types, [result.shape for result in results])) if results else None


def _shaped(type_: Type, shape: Shape | None) -> Type:
    return TensorType(shape, type_.element) if isinstance(type_, TensorType) else type_


def _by_definition(op: Op, operands: Sequence[Partial]) -> list[Partial] | None:
    if (binding := _binding(op)) is None or not op.results:
        return None
    if binding.variables:
        shapes = [] if binding.results else [operands[index].shape for index in binding.variables]
    elif binding.definition.shape:
        try:
            return apply_rule(binding, operands) or None
        except REFUSALS:
            return None
    else:
        shapes = _trace_shapes(op, binding, operands) or []
    return _as_results(shapes, op.result_types) or None


def apply_rule(binding: Binding, operands: Sequence[Partial]) -> list[Partial]:
    """The results by the shape rule, which may raise one of `REFUSALS`; none if it gives too few or too many."""
    rule = binding.definition.shape
    assert rule is not None
    if Reads in binding.definition.trait_by_class:
        operands = [_held(operand.type) if is_resource(operand.type) else operand for operand in operands]
    given = rule(*binding.arguments(operands), **binding.rule_keywords)
    return _as_results(given if isinstance(given, list) else [given], binding.results)


def _held(handle: Type) -> Partial:
    return only_type(held) if (held := held_type(handle)) else Partial(None)


def _as_results(given: Sequence[Partial | Shape | None], declared: Sequence[Type]) -> list[Partial]:
    results = []
    for item, type_ in zip(given, declared, strict=True) if len(given) == len(declared) else ():
        if not isinstance(item, Partial) or item.type is UNTYPED:
            item = only_type(_shaped(type_, item.shape if isinstance(item, Partial) else item))
        results.append(item)
    return results


def fold(op: Op, constants: Mapping[int, Constant], types: Sequence[Type] = ()) -> list[Constant] | None:
    """The results of `op`, if the `constants` among its operands, and the types of the rest, determine them.

    None also for an op with state or effects, for one that would fail, and for results that are huge.
    `types` take the place of the operands' declared types.
    """
    binding = _binding(op)
    if binding is None or binding.definition.compute is None:
        return None
    if not op.results or any(type_.dtype is None for type_ in op.result_types):
        return None
    has_effects = binding.definition.host_only and "stateful" in binding.definition.facts.traits
    if op.has(Random) or binding.depends_on_op or has_effects:
        return None
    if facts(op.name) and may_reach_outside(op.name.removeprefix("tf.")):  # Compiling must not read files.
        return None
    operands = []
    for index, type_ in enumerate(types or op.operand_types):
        need = binding.needs.get(index, VALUE)
        if index in constants:
            operands.append(constants[index])
        elif type_.shape is not None and (need is RANK or (need is SHAPE and type_.is_static)):
            operands.append(np.broadcast_to(False, [1 if size is None else size for size in type_.shape]))
        else:
            return None
    if operands and binding.definition.shape and op.name != "tf.Fill":  # A fill is a view of one element.
        limit = max(LARGEST_FOLD, sum(np.size(operand) for operand in operands))
        if any((type_.size or 0) > limit for type_ in infer_types(op, constants) or ()):
            return None
    try:
        return evaluate(op, operands)
    except (InvalidArgumentError, UnsupportedError):
        return None


def _fold_partly(op: Op, operands: Sequence[Partial]) -> list[Constant] | None:
    """As `fold`, for shape arithmetic on vectors with gaps. Each element that depends on a gap is one too."""
    moves = Rearranges.of(op)
    if not (moves or op.has(Elementwise)) or not all(map(may_have_gaps, op.result_types)):
        return None
    data = range(len(operands))[moves.data if moves else slice(None)]
    if all(operands[index].elements is None for index in data):
        return None
    arrays = {}
    for index, operand in enumerate(operands):
        if (array := _with_gaps(operand) if index in data else operand.value) is None:
            return None
        arrays[index] = array
    if moves:
        return fold(op, arrays)
    gaps = [array == UNKNOWN_SIZE for array in arrays.values()]
    results = fold(op, {index: np.where(gaps[index], 1, array) for index, array in arrays.items()})
    return results and [np.where(reduce(np.logical_or, gaps), UNKNOWN_SIZE, results[0])]


def _with_gaps(operand: Partial) -> Constant | None:
    if not may_have_gaps(operand.type) or not is_worth_evaluating(operand.type):
        return None
    unknown = np.full(operand.type.static_shape or (), UNKNOWN_SIZE, operand.dtype)
    return unknown if operand.elements is None else operand.elements


def _binding(op: Op) -> Binding | None:
    try:
        return bind(op) if (defined := definition(op.name)).compute or defined.shape else None
    except WorkbenchError:
        return None


def _trace_shapes(op: Op, binding: Binding, operands: Sequence[Partial]) -> list[Shape | None] | None:
    if binding.definition.host_only or any(operands[index].value is None for index in binding.constants):
        return None
    types = tuple(without_constants(binding, [operand.type for operand in operands]))
    if any(not type_.is_static or type_.dtype is None or type_.dtype == object for type_ in filter(None, types)):
        return None
    try:
        frozen = freeze(binding, [operand.value for operand in operands])
        if binding.depends_on_op:
            return _abstractly_evaluate.__wrapped__(binding, types, frozen, op)
        return _abstractly_evaluate(binding, types, frozen)
    except Exception:  # Whatever the kernel objects to, running it will report.
        return None


@lru_cache(maxsize=4096)
def _abstractly_evaluate(
    binding: Binding, types: tuple[Type | None, ...], constants: tuple[Frozen, ...], op: Op | None = None
) -> list[Shape | None]:
    with on_host_device():
        operands = [type_ and jax.ShapeDtypeStruct(type_.shape, type_.dtype) for type_ in types]
        return [result.shape for result in jax.eval_shape(specialized(binding, constants, op), *operands)]
