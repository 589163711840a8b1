"""Computing an op at compile time, within TensorFlow's limits on the size of constants."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from workbench.dialects.tf import are_cast_compatible, facts, is_constant
from workbench.dialects.tf.facts import traits_of
from workbench.ir import I1, Dense, Op, Type, is_float, is_integer
from workbench.ops.definition import definition
from workbench.ops.effects import is_effect_free
from workbench.ops.infer import fold, infer_types
from workbench.ops.patterns.editing import dense_of, replace_by_constants
from workbench.ops.xla_sampling import is_undecided
from workbench.passes import Pattern, pattern

_SMALL_BITS = 1 << 16
"""Results up to this size are always folded; larger ones only if the operands are at least half as large."""
_LARGEST_OPERAND_BITS = 1 << 30


def may_fold(op: Op) -> bool:
    """Return whether `op` is of a kind that may be computed at compile time."""
    return _is_foldable(op.name) and not op.regions and not op.attributes.symbols and not is_undecided(op)


@cache
def _is_foldable(name: str) -> bool:
    declared = facts(name)
    return declared is not None and is_effect_free(name) and "no_constant_fold" not in declared.traits


def fold_pattern() -> Pattern:
    """Return the pattern `fold_constants`. It remembers results, since a model does the same sums in each layer."""
    results: dict[object, list[Dense] | None] = {}

    @pattern()
    def fold_constants(op: Op) -> None:
        operands = op.operands
        if not operands or not op.results:
            return
        if _is_empty(op.results[0].type) and all(map(_is_empty, op.result_types)):
            if may_fold(op) and "registered" in traits_of(op.name) and _is_worth_folding(op) and not _is_refused(op):
                empty = [Dense(np.zeros(type_.static_shape or ()), type_) for type_ in op.result_types]
                replace_by_constants(op, empty, "its results have no elements")
        elif is_constant(operands[0]) and may_fold(op):
            values = list(filter(None, map(dense_of, operands)))
            if len(values) == len(operands):
                key = (op.name, op.attributes, op.result_types, *values)
                if key not in results:
                    results[key] = _evaluate(op, values) if _is_worth_folding(op) else None
                if folded := results[key]:
                    replace_by_constants(op, folded, "its operands are constants")

    return fold_constants


def _evaluate(op: Op, operands: Sequence[Dense]) -> list[Dense] | None:
    # Their types may not show their size.
    if sum(operand.array.nbytes for operand in operands) > _LARGEST_OPERAND_BITS:
        return None
    if (arrays := fold(op, {index: operand.array for index, operand in enumerate(operands)})) is None:
        return None
    folded = [Dense(np.asarray(array), type_.element) for array, type_ in zip(arrays, op.result_types, strict=True)]
    return folded if all(map(are_cast_compatible, [dense.type for dense in folded], op.result_types)) else None


def _is_refused(op: Op) -> bool:
    """Return whether the op's shape rule objects to it. It then stays, so that running it reports why."""
    return definition(op.name).shape is not None and infer_types(op, {}) is None


def _is_worth_folding(op: Op) -> bool:
    given, made = _bits(op.operand_types), _bits(op.result_types)
    if given is None or made is None:
        return (given or 0) <= _LARGEST_OPERAND_BITS
    return given <= _LARGEST_OPERAND_BITS and made <= max(_SMALL_BITS, 2 * given)


def _bits(types: Iterable[Type]) -> int | None:
    """Return the size of the tensors of integers and real numbers among `types`; None if a shape is not static."""
    counted = [type_ for type_ in types if _width(type_.element)]
    if not all(type_.is_static for type_ in counted):
        return None
    return sum((type_.size or 0) * _width(type_.element) for type_ in counted)


def _width(element: Type) -> int:
    if element.dtype is not None and (is_float(element) or is_integer(element)):
        return 8 * element.dtype.itemsize
    return int(element is I1)


@cache
def _is_empty(type_: Type) -> bool:
    return type_.size == 0 and _width(type_.element) > 0
