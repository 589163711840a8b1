"""What can be said of an op's results at compile time: their types, and their values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from workbench.dialects.tf import facts, held_type, is_resource, without_ref
from workbench.dialects.tf.harmless_ops import may_reach_outside
from workbench.ir import InvalidArgumentError, Op, Shape, TensorType, Type, UnsupportedError, WorkbenchError
from workbench.ops.arrays import REFUSALS, Constant
from workbench.ops.binding import Binding, bind
from workbench.ops.definition import RANK, SHAPE, VALUE, Random, definition
from workbench.ops.evaluate import Frozen, evaluate, freeze, specialized, without_constants
from workbench.ops.interfaces import Reads
from workbench.ops.lazy_jax import jax, on_host_device
from workbench.ops.shape_rules import Partial

LARGEST_FOLD = 1 << 22
"""Folding does not make more elements than this out of smaller operands."""

_LARGEST_KEY = 64
_MOST_REMEMBERED = 20_000
_MISSING: list[Type] = []
_inferred: dict[tuple[object, ...], list[Type] | None] = {}


def infer_types(op: Op, constants: Mapping[int, Constant]) -> list[Type] | None:
    """The result types that follow from the operands' types, and from the `constants` among them by index.

    Element types are those that `op` declares. None if nothing follows, or if the operands do not fit the op, which
    running it reports. In a constant that spells a shape, a negative entry may stand for a size that is not known.
    """
    binding = _binding(op)
    if binding is None or not op.results:
        return None
    if not op.operands or binding.depends_on_op or not all(map(_is_small, constants.values())):
        return _infer(op, binding, constants)
    # A large model repeats a few hundred signatures.
    values = [(index, value.dtype, value.shape, value.tobytes()) for index, value in constants.items()]
    key = (binding.definition, op.attributes, op.operand_types, op.result_types, *values)
    if (found := _inferred.get(key, _MISSING)) is _MISSING:
        if len(_inferred) > _MOST_REMEMBERED:
            _inferred.clear()
        found = _inferred[key] = _infer(op, binding, constants)
    return found and list(found)


def _is_small(value: Constant) -> bool:
    return value.size <= _LARGEST_KEY and value.dtype != object


def _infer(op: Op, binding: Binding, constants: Mapping[int, Constant]) -> list[Type] | None:
    types = op.operand_types
    shapes: list[Shape | None] | None
    if binding.variables:
        shapes = None if binding.results else [types[index].shape for index in binding.variables]
    elif binding.definition.shape:
        try:
            shapes = apply_rule(binding, types, constants)
        except REFUSALS:
            return None
    else:
        shapes = _trace_shapes(op, binding, constants)
    if shapes is None or len(shapes) != len(op.results):
        return None
    return [
        TensorType(shape, type_.element) if isinstance(type_, TensorType) else type_
        for shape, type_ in zip(shapes, op.result_types, strict=True)
    ]


def fold(op: Op, constants: Mapping[int, Constant]) -> list[Constant] | None:
    """The results of `op`, if the `constants` among its operands, and the types of the rest, determine them.

    None also for an op with state or effects, for one that would fail, and for results that are huge.
    """
    binding = _binding(op)
    if (
        binding is None
        or binding.definition.compute is None
        or not op.results
        or any(type_.dtype is None for type_ in op.result_types)
    ):
        return None
    has_effects = binding.definition.host_only and "stateful" in binding.definition.facts.traits
    if op.has(Random) or binding.depends_on_op or has_effects:
        return None
    if facts(op.name) and may_reach_outside(op.name.removeprefix("tf.")):  # Compiling must not read files.
        return None
    operands = []
    for index, type_ in enumerate(op.operand_types):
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


def _binding(op: Op) -> Binding | None:
    try:
        return bind(op) if (defined := definition(op.name)).compute or defined.shape else None
    except WorkbenchError:
        return None


def apply_rule(
    binding: Binding, types: Sequence[Type], constants: Mapping[int, Constant], *, is_exact: bool = False
) -> list[Shape | None]:
    """The results' shapes by the shape rule, which may raise one of `REFUSALS`. `is_exact` is as in `Partial`."""
    rule = binding.definition.shape
    assert rule is not None
    reads = Reads in binding.definition.trait_by_class
    # Parsing must not wait for ml_dtypes, which the dtype of a bf16 imports, unless the rule goes by dtypes.
    typed = not is_exact or "dtype" in binding.rule_keywords
    operands = [_partial(type_, constants.get(index), reads, is_exact, typed) for index, type_ in enumerate(types)]
    shapes = rule(*binding.arguments(operands), **binding.rule_keywords)
    return shapes if isinstance(shapes, list) else [shapes]


def _partial(type_: Type, value: Constant | None, dereference: bool, is_exact: bool, typed: bool) -> Partial:
    if dereference and is_resource(type_):
        held = held_type(type_)
        return Partial(held.shape, held.dtype if typed else None) if held else Partial(None)
    dtype = without_ref(type_).dtype if typed else None
    return Partial(type_.shape if value is None else value.shape, dtype, value, is_exact)


def _trace_shapes(op: Op, binding: Binding, constants: Mapping[int, Constant]) -> list[Shape | None] | None:
    if binding.definition.host_only or any(index not in constants for index in binding.constants):
        return None
    types = tuple(without_constants(binding, op.operand_types))
    for type_ in types:
        if type_ is not None and (not type_.is_static or type_.dtype is None or type_.dtype == object):
            return None
    try:
        frozen = freeze(binding, [constants.get(index) for index in range(len(types))])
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
