"""What TensorFlow's inference learns from one op: the shape rules, held to the values that TensorFlow would know."""

from collections.abc import Sequence
from functools import lru_cache, reduce

import numpy as np

from workbench.dialects.tf import constant_value, is_constant, without_ref
from workbench.dialects.tf.facts import traits_of
from workbench.ir import Op, TensorType, Type, Value
from workbench.ops import inference_limits as limits
from workbench.ops.arrays import Constant
from workbench.ops.containers import Container, OptionalOp, holding
from workbench.ops.infer import fold
from workbench.ops.interfaces import Forwards
from workbench.ops.partial import Partial, is_worth_evaluating, only_type
from workbench.passes.shapes.editing import Editor, can_be_refined, meet
from workbench.passes.shapes.inference import infer_results
from workbench.passes.simplification.folding import may_fold

_SMALL_RESULT_BYTES = 1 << 13
"""TensorFlow computes a result that is this small, or at most twice the size of the operands."""
_MOST_OPS_COMPUTED = 32
_EVALUATED_FROM_TYPES = limits.KNOWN_BY_ELEMENT | limits.FOLDS_FROM_TYPES


class Evaluator:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._elements: dict[Value, Partial] = {}
        self._constants: dict[Value, Value] = {}
        """What TensorFlow would have computed, and the result that each is a copy of. `_elements` has only those
        that could decide a shape."""
        self._cache: dict[object, list[Partial]] = {}

    def forward(self, source: Value, target: Value) -> bool:
        """Note that `target` is `source`, which counts only if all of it is known. Return whether that is news."""
        is_known = source in self._constants
        elements = self._elements.get(source) if is_known else None
        is_news = is_known != (target in self._constants) or elements is not self._elements.get(target)
        self._record(target, elements, is_known)
        if is_known:
            self._constants[target] = self._constants[source]
        return is_news

    def visit_cast(self, op: Op) -> None:
        """Evaluate a cast of a constant. Any other cast keeps its type."""
        if self._folds(op):
            self._apply_rule(op)
        else:
            self._record(op.result, None, False)

    def visit(self, op: Op) -> None:
        operands, constants = op.operands, self._constants
        is_settled = not _is_open(op.result_types) and op.name not in _EVALUATED_FROM_TYPES
        if is_settled and operands and constants.keys().isdisjoint(operands):  # Most ops of a typed program.
            for result in op.results:
                if result in constants:
                    self._record(result, None, False)
        elif op.has(Forwards):
            for source, target in zip(op.operands, op.results, strict=False):
                self._editor.refine(target, source.type)
                self.forward(source, target)
        elif limits.has_type_of_operands(op.name) and op.operands:
            common = reduce(meet, map(without_ref, op.operand_types))
            for result in op.results:
                if can_be_refined(result.type) and without_ref(result.type) is result.type:
                    self._editor.retype(result, common)  # Even if the result was declared with more.
        elif op.results:
            self._apply_rule(op)

    def _apply_rule(self, op: Op) -> None:
        is_known = self._folds(op)
        if not is_known and "commutative" in traits_of(op.name):
            self._move_constant_last(op)
        has_elements = is_known or op.name in limits.KNOWN_BY_ELEMENT or self._folds_from_types(op)
        types = op.result_types
        is_open = _is_open(types) and (is_known or not limits.lacks_attribute(op))
        is_needed = is_open or (has_elements and any(map(is_worth_evaluating, types)))
        operands = [self._elements.get(value) or only_type(value.type) for value in op.operands] if is_needed else []
        inferred = self._infer(op, operands) if is_needed else []
        for result in op.results:
            item = inferred[result.index] if inferred else None
            if item and is_open and is_known:
                self._editor.refine(result, item.type)
            elif item and is_open:
                self._editor.refine(result, limits.as_tensorflow_infers(op, operands, result.index, item.type))
            if item and has_elements and item.elements is not None:
                self._record(result, item, item.value is not None)
            else:
                self._record(result, None, is_known and _is_worth_folding(op))
        if is_open and (access := Container.of(op)) and access.writes:
            # An optional of several tensors gets no types. A list holds at least the element type that is written.
            written = [item.type for item in access.writes(*operands)]
            held = written if isinstance(access, OptionalOp) else [TensorType(None, written[0].element)]
            held = held if len(held) == 1 else []
            self._editor.refine(op.results[0], holding(TensorType((), op.results[0].type.element), held))

    def _infer(self, op: Op, operands: Sequence[Partial]) -> Sequence[Partial]:
        key = (op.name, op.attributes, op.result_types, *operands)
        if (results := self._cache.get(key)) is None:
            results = self._cache[key] = infer_results(op, operands) or []
        return results if len(results) == len(op.results) else []

    def _record(self, value: Value, elements: Partial | None, is_known: bool) -> None:
        if elements:
            self._elements[value] = elements
        else:
            self._elements.pop(value, None)
        if is_known:
            self._constants[value] = value
        else:
            self._constants.pop(value, None)

    def _folds(self, op: Op) -> bool:
        if not op.operands:
            return is_constant(op.results[0])
        is_known = all(map(self._constants.__contains__, op.operands))
        return is_known and may_fold(op) and not limits.is_never_evaluated(op.name)

    def _folds_from_types(self, op: Op) -> bool:
        if op.name == "tf.StridedSlice":
            return op.operands[0].producer("tf.Shape") is not None
        return op.name in limits.FOLDS_FROM_TYPES

    def _move_constant_last(self, op: Op) -> None:
        """MLIR's attempt to fold a commutative op has this effect, even when it fails."""
        ordered = tuple(sorted(op.operands, key=self._constants.__contains__))
        if ordered != op.operands and not self._is_neutral(op):
            op.operands = ordered

    def _is_neutral(self, op: Op) -> bool:
        """Whether the first operand leaves the second as it is."""
        if (neutral := limits.NEUTRAL_ELEMENTS.get(op.name)) is None:
            return False
        (first, second), type_ = op.operands, op.result.type
        if second.type is not type_ or not (first.type.rank == 0 or (first.type is type_ and type_.is_static)):
            return False
        elements = self._computed(first, {})
        return elements is not None and bool(np.all(elements == neutral))

    def _computed(self, value: Value, seen: dict[Value, Constant | None]) -> Constant | None:
        """The elements of one of the constants, unless that takes many ops."""
        if value in self._elements:
            return self._elements[value].value
        source = self._constants.get(value)
        if source is None or source.op is None or is_constant(source):
            return constant_value(source) if source else None
        if source not in seen and len(seen) < _MOST_OPS_COMPUTED:
            seen[source] = None
            operands = [self._computed(operand, seen) for operand in source.op.operands]
            results = fold(source.op, {index: array for index, array in enumerate(operands) if array is not None})
            seen[source] = results[source.index] if results else None
        return seen.get(source)


@lru_cache(maxsize=4096)
def _is_open(types: tuple[Type, ...]) -> bool:
    return any(map(can_be_refined, types))


def _is_worth_folding(op: Op) -> bool:
    if not op.operands:
        return True
    if any(type_.dtype is None for type_ in op.result_types):
        return False
    return sum(map(_bytes, op.result_types)) <= max(_SMALL_RESULT_BYTES, 2 * sum(map(_bytes, op.operand_types)))


def _bytes(type_: Type) -> int:
    return 0 if type_.dtype is None else (type_.size or 0) * type_.dtype.itemsize
