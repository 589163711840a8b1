"""Following each NaN and infinity through a run, element by element.

Every such element carries the number of its origin. To learn which elements of an op's results are due to which
origin, the op is evaluated again with those of the other origins made finite.
"""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.debug.comparing import epsilon_of, is_tensor
from workbench.dialects.stablehlo import TOKEN
from workbench.ir import Function, Op, WorkbenchError
from workbench.ops.definition import Random, definition
from workbench.ops.handles import ItemStore, OptionalValue, TensorList, Variable
from workbench.ops.interfaces import Collective, Forwards, Stateful
from workbench.ops.stores import StoreOp
from workbench.runtime.divergence import COLLECTIVES
from workbench.runtime.loading import HLO_DIALECTS
from workbench.runtime.rules import Rule, Values
from workbench.runtime.scopes import Scope

Labels = NDArray[np.int32]
"""For each element of an array, the number of its origin."""
Probe = Callable[[int], list[Any] | None]
"""Evaluates an op again, keeping only the non-finite elements of one origin. None if that fails."""

NO_ORIGIN = -1


@dataclass(eq=False)
class Origin:
    """An input, or one evaluation of an op, that brought NaNs or infinities into the run."""

    number: int
    op: Op
    operands: Sequence[Any]
    results: Sequence[Any]
    is_nan: bool
    replica: int | None = None
    execution: int = 1
    """Counts the evaluations of the op in its replica, from 1."""
    input: int | None = None
    made_of: Origin | None = None
    """The given infinity that the op turned into a NaN."""
    is_uncertain: bool = False

    @property
    def is_given(self) -> bool:
        """Whether it is an input or a constant."""
        return not self.op.operands

    @property
    def may_be_deliberate(self) -> bool:
        return self.is_given and not self.is_nan

    def rank(self) -> tuple[bool, int]:
        """Return a key that sorts the most suspect first."""
        return self.may_be_deliberate, self.number


class Tainter:
    """Labels the values of one run, whose runner must be intercepted by `intercept`."""

    def __init__(self) -> None:
        self._origins: list[Origin] = []
        # Holding each array keeps its id from being reused.
        self._by_identity: dict[int, tuple[Any, Labels | None]] = {}
        self._by_content: dict[bytes, Labels] = {}
        self._latest = NO_ORIGIN
        self._started = 0
        self._executions: Counter[tuple[Op, int]] = Counter()
        self._shares: dict[tuple[Op, int], list[Any]] = {}
        """The operands that all replicas have brought to one evaluation of a collective."""

    def add_inputs(self, function: Function, arguments: Values) -> None:
        for index, argument in enumerate(arguments):
            for array in _arrays(argument):
                labels = np.full(array.shape, NO_ORIGIN, np.int32)
                for is_nan, found in (True, _is_nan(array)), (False, _is_non_finite(array) & ~_is_nan(array)):
                    if found.any():
                        labels[found] = len(self._origins)
                        self._origins.append(Origin(len(self._origins), function, (), [array], is_nan, input=index))
                self._keep(array, labels)

    def origins_in(self, value: Any) -> list[Origin]:
        """Return the origins of the non-finite elements of `value`, the most suspect first."""
        labelled = [labels for array in _arrays(value) if (labels := self._labels(array)) is not None]
        numbers = {number for labels in labelled for number in np.unique(labels).tolist()} - {NO_ORIGIN}
        return sorted((self._origins[number] for number in numbers), key=Origin.rank)

    def intercept(self, rule: Rule) -> Rule:
        """Return a rule that gives what `rule` does, and labels it."""

        def computing(op: Op, operands: Values, scope: Scope) -> Values:
            own = operands if op.has(Forwards) else scope.variables_for(op, operands)
            variables = {index: value for index, value in enumerate(own) if isinstance(value, Variable)}
            before = [variables[index].value if index in variables else value for index, value in enumerate(own)]
            execution = self._start(op, scope)
            results: Values = rule(op, operands, scope)
            assigned = [index for index, held in variables.items() if held.value is not before[index]]

            def probe(kept: int) -> list[Any] | None:
                given = [self._keeping(kept, value) for value in before]
                given = [Variable(value) if index in variables else value for index, value in enumerate(given)]
                again = _evaluated(rule, op, given, scope)
                return None if again is None else _arrays([_tensors(again), [given[index] for index in assigned]])

            made = _arrays([_tensors(results), [variables[index] for index in assigned]])
            self._label(op, _arrays(before), made, scope, execution, probe if _is_repeatable(op) else None)
            return results

        async def waiting(op: Op, operands: Values, scope: Scope) -> Values:
            execution = self._start(op, scope)
            started, given = self._started, _arrays([scope.frame[value] for value in op.captured_values()])
            given = [*_arrays(_tensors(operands)), *given]
            if is_collective := op.has(Collective) or op.name in COLLECTIVES:
                self._shares.setdefault((op, execution), []).extend(given)
            results: Values = await rule(op, operands, scope)

            def probe(kept: int) -> list[Any] | None:
                again = _evaluated(rule, op, [self._keeping(kept, value) for value in operands], scope)
                return None if again is None else _arrays(again)

            # Any other op that may wait only passes on what the ops inside it, or across a channel, have computed.
            if is_collective:
                self._label(op, self._shares[op, execution], _arrays(results), scope, execution, None)
            elif op.dialect in HLO_DIALECTS and started == self._started and TOKEN not in op.result_types:
                self._label(op, given, _arrays(results), scope, execution, probe)
            return results

        return waiting if inspect.iscoroutinefunction(rule) else computing

    def _start(self, op: Op, scope: Scope) -> int:
        self._started += 1
        self._executions[op, scope.replica] += 1
        return self._executions[op, scope.replica]

    def _label(
        self, op: Op, operands: list[Any], results: list[Any], scope: Scope, execution: int, probe: Probe | None
    ) -> None:
        """Give each non-finite element of `results` an origin: one of those in `operands`, or else `op`."""
        replica = scope.replica if scope.replicas is not None or scope.exported_from else None
        suspects = self.origins_in(operands)
        for origin in suspects:
            if origin.input is not None and origin.replica is None:
                origin.replica = replica
        new = {index: array for index, array in enumerate(results) if id(array) not in self._by_identity}
        probed: dict[int, list[Any] | None] = {}
        born: dict[Origin | None, Origin] = {}

        def result_with(kept: int, index: int) -> Any:
            if kept not in probed:
                probed[kept] = probe(kept) if probe else None
            again = probed[kept]
            return again[index] if again and len(again) == len(results) else None

        def birth(is_nan: bool, made_of: Origin | None = None) -> int:
            if made_of not in born:
                born[made_of] = Origin(len(self._origins), op, operands, results, False, replica, execution)
                self._origins.append(born[made_of])
            born[made_of].is_nan |= is_nan
            born[made_of].made_of = made_of
            return born[made_of].number

        for index, array in new.items():
            if not (pending := _is_non_finite(array)).any():
                self._by_identity[id(array)] = array, None
                continue
            labels, is_nan = np.full(array.shape, NO_ORIGIN, np.int32), _is_nan(array)
            clean = result_with(NO_ORIGIN, index) if suspects else array
            is_probed = clean is not None and clean.shape == array.shape
            # What is just as bad with finite operands is the op's own doing.
            if is_probed and (own := pending & _is_non_finite(clean) & (_is_nan(clean) == is_nan)).any():
                labels[own] = birth(bool(is_nan[own].any()))
            for origin in suspects if len(suspects) > 1 else ():
                if not (unexplained := pending & (labels == NO_ORIGIN)).any():
                    break
                alone = result_with(origin.number, index) if is_probed else None
                if alone is not None and alone.shape == array.shape:
                    due = _is_non_finite(alone)
                else:
                    due = self._in_line_with(origin, operands, array.shape)
                labels[unexplained & due] = origin.number
            if suspects:
                labels[pending & (labels == NO_ORIGIN)] = suspects[0].number
            for origin in suspects:
                if origin.may_be_deliberate and (spoiled := is_nan & (labels == origin.number)).any():
                    labels[spoiled] = birth(True, origin)
            self._keep(array, labels)

    def _in_line_with(self, origin: Origin, operands: list[Any], shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """Return the elements that `origin` reaches, taking an op that cannot be probed for an elementwise one."""
        due = np.zeros(shape, bool)
        for operand in operands:
            if (labels := self._labels(operand)) is not None:
                due |= labels == origin.number if labels.shape == shape else (labels == origin.number).any()
        return due

    def _keeping(self, kept: int, value: Any) -> Any:
        """Return `value` with 1 in place of each non-finite element whose origin is not `kept`."""
        if isinstance(value, TensorList):
            return replace(value, items=self._keeping(kept, value.items))
        if isinstance(value, OptionalValue):
            return OptionalValue(self._keeping(kept, value.components))
        if isinstance(value, tuple):
            return type(value)(self._keeping(kept, item) for item in value)
        if not is_tensor(value) or (labels := self._labels(value)) is None:
            return value
        array = np.array(value)
        array[(labels != NO_ORIGIN) & (labels != kept)] = 1
        return array

    def _labels(self, array: Any) -> Labels | None:
        """Return None for an array that is finite."""
        if id(array) not in self._by_identity:  # The runtime itself has copied, cut or joined it.
            if not (found := _is_non_finite(array)).any():
                return None
            labels = self._by_content.get(np.asarray(array).tobytes())
            if labels is None:
                if self._latest == NO_ORIGIN:
                    raise WorkbenchError("a NaN or an infinity came from outside the ops that were evaluated")
                labels = np.where(found, self._latest, NO_ORIGIN).astype(np.int32)
                self._origins[self._latest].is_uncertain |= len(self._origins) > 1
            self._by_identity[id(array)] = array, labels.reshape(array.shape)
        return self._by_identity[id(array)][1]

    def _keep(self, array: Any, labels: Labels) -> None:
        is_finite = (labels == NO_ORIGIN).all()
        self._by_identity[id(array)] = array, None if is_finite else labels
        if not is_finite:
            self._by_content[np.asarray(array).tobytes()] = labels
            self._latest = self.origins_in(array)[0].number


def _is_repeatable(op: Op) -> bool:
    """Whether evaluating `op` again, on variables of its own, leaves no mark on the run or the world."""
    defined = definition(op.name)
    has_state = op.has(Random) or op.has(Stateful) or op.has(StoreOp)
    return defined.compute is not None and not (defined.host_only or has_state)


def _evaluated(rule: Rule, op: Op, operands: Values, scope: Scope) -> Values | None:
    """Return the results of an op that waits for no other; None if it refuses the operands."""
    try:
        results = rule(op, operands, replace(scope, replicas=None))
        if inspect.iscoroutine(results):
            results.send(None)
            results.close()
            return None
    except StopIteration as finished:
        results = finished.value
    except WorkbenchError:
        return None
    return list(results)


def _tensors(values: Values) -> list[Any]:
    return [value for value in values if not isinstance(value, Variable)]


def _arrays(value: Any) -> list[Any]:
    """Return the arrays in a value of any kind, or in a sequence of values."""

    def leaves(value: Any) -> Iterator[Any]:
        match value:
            case Variable(value=inner) | TensorList(items=inner) | OptionalValue(components=inner):
                yield from leaves(inner)
            case ItemStore(contents=inner):
                yield from leaves(inner)
            case list() | tuple():
                for item in value:
                    yield from leaves(item)
            case np.ndarray() if value.dtype == object and value.shape == () and not isinstance(value.item(), bytes):
                yield from leaves(value.item())
            case _ if is_tensor(value):
                yield value

    return list(leaves(value))


def _is_non_finite(array: Any) -> NDArray[np.bool_]:
    return np.asarray(~np.isfinite(np.asarray(array))) if epsilon_of(array.dtype) else np.zeros(array.shape, bool)


def _is_nan(array: Any) -> NDArray[np.bool_]:
    return np.asarray(np.isnan(np.asarray(array))) if epsilon_of(array.dtype) else np.zeros(array.shape, bool)
