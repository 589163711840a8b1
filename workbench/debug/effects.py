"""Ops that reach outside the program, such as those of tables, iterators, summaries and Python callbacks.

The input stage performs each call once. Every other run gets the recorded results, and what it passes to the calls
becomes part of its own results. If a program has only calls that each run undoes, every run performs them, and so the
functions of its datasets are checked too.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from workbench.debug.comparing import are_identical
from workbench.debug.explain import describe
from workbench.dialects.tf import facts, is_resource
from workbench.dialects.tf.harmless_ops import FILE_READERS, may_reach_outside
from workbench.ir import Module, Op, reachable_functions
from workbench.ops.definition import Random, definition
from workbench.ops.effects import Access, is_effect_free, own_effects
from workbench.ops.handles import ForeignValue, Variable
from workbench.ops.interfaces import CallsPython, Fails, Reports
from workbench.runtime.rules import rule_named
from workbench.runtime.scopes import Kernel


@cache
def _may_have_effects(name: str) -> bool:
    # What a dataset is made from reaches the results only through calls that may be replayed.
    has_effects = not is_effect_free(name) or CallsPython in definition(name).trait_by_class or "Dataset" in name
    return name.startswith("tf.") and not rule_named(name) and has_effects


def is_recorded(name: str) -> bool:
    """Return whether ops of this name can have an effect that is not on the program's own variables."""
    if not _may_have_effects(name):
        return False
    defined = definition(name)
    if defined.compute is None:
        return True
    if not defined.host_only or defined.family == "variables" or Reports in defined.trait_by_class:
        return False
    return facts(name) is not None or Random in defined.trait_by_class


def happens_only_once(op: Op) -> bool:
    """Return whether TensorFlow could not run `op` again to the same effect.

    It could for a table or an iterator, which each run puts back, but not for a file, for Python or for a sample.
    """
    name = op.name.removeprefix("tf.")
    return _has_tensorflows_seeds(op.name) or (
        is_recorded(op.name) and may_reach_outside(name) and name not in FILE_READERS
    )


def has_unrepeatable_input(inputs: Sequence[Any]) -> bool:
    return any(isinstance(value, ForeignValue) and not value.is_repeatable for value in inputs)


def needs_replay(module: Module, inputs: Sequence[Any]) -> bool:
    """Return whether a second run could have an effect, or be given other results by its calls."""
    calls = [op for op in module.walk() if is_recorded(op.name)]
    called = (op for function in reachable_functions(calls) for op in function.walk())
    return (
        has_unrepeatable_input(inputs)
        or not all(map(_is_undone, calls))
        or any(op.has(Random) or (op.has(Reports) and not op.has(Fails)) for op in called)
    )


def _is_undone(op: Op) -> bool:
    is_isolated = any(kind in op.name for kind in ("Dataset", "Iterator", "Table"))
    is_unordered = op.get("deterministic") == "false" or op.get("sloppy")
    return is_isolated and not (is_unordered or happens_only_once(op))


@cache
def _has_tensorflows_seeds(name: str) -> bool:
    """Return whether the op samples or shuffles in TensorFlow's kernel, where a check cannot fix its seeds."""
    defined = definition(name)
    parameters = {*defined.facts.defaults, *defined.facts.operands}
    return defined.compute is None and not parameters.isdisjoint(("seed2", "seed_generator"))


@dataclass(frozen=True, eq=False)
class Call:
    name: str
    op_name: str
    operands: Sequence[Any]
    results: Sequence[Any]
    writes_before: int
    """How many calls had written to the same resource."""
    changes: bool
    is_required: bool
    """Whether a pass that drops it changes what the program does."""
    updates: Sequence[Any]
    """The values that it left in the variables that its functions can reach; None where it wrote none."""


class Recording:
    """The calls of the input stage, by the op's identity and replica."""

    def __init__(self, is_replayed: bool) -> None:
        self.is_replayed = is_replayed
        self.calls: defaultdict[tuple[int, int], list[Call]] = defaultdict(list)
        self.is_closed = False

    def __len__(self) -> int:
        return sum(map(len, self.calls.values()))


class Effects:
    """The calls of one run. It records them until `recording` is closed, and from then on replays them."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._made: dict[Call, tuple[Sequence[Any], int]] = {}
        self._writes: Counter[tuple[int, int]] = Counter()
        """By resource and replica: nothing orders the calls of one replica against those of another."""
        self._own_resources: set[int] = set()
        self._captured: dict[ForeignValue, list[Variable]] = {}
        """The variables that the functions of a dataset, or of an iterator's dataset, can reach."""

    def call(self, op: Op, key: tuple[int, int], operands: Sequence[Any], kernel: Kernel) -> Sequence[Any]:
        variables = [value for value in operands if isinstance(value, Variable) and _is_array(value.value)]
        if variables and not op.attributes.symbols:
            return kernel(operands)  # It works on a variable, of which each run has its own.
        if reductions := self._decomposed_into(op, key):
            self._made.update({call: (call.operands, call.writes_before) for call in reductions})
            return kernel(operands)
        holders = [value for value in operands if isinstance(value, ForeignValue)]
        variables += [variable for holder in holders for variable in self._captured.get(holder, ())]
        before = [variable.value for variable in variables]
        makes_dataset = definition(op.name).facts.results == ("handle",)  # That reads nothing yet.
        given = operands if makes_dataset else [*operands, *before]
        resources = [id(value) for value, own in zip(operands, op.operands, strict=False) if is_resource(own.type)]
        writes_before = sum(self._writes[resource, key[1]] for resource in resources)
        if self._recording.is_closed:
            call = self._recorded(op, self._recording.calls[key], given)
            results = call.results if self._recording.is_replayed else kernel(operands)
            for variable, value in zip(variables, call.updates if self._recording.is_replayed else (), strict=False):
                variable.value = variable.value if value is None else value
        else:
            results = kernel(operands)
            updates = [None if new.value is old else new.value for new, old in zip(variables, before, strict=True)]
            call = self._performed(op, given, results, updates, resources, writes_before)
            self._recording.calls[key].append(call)
        self._made.setdefault(call, (given, writes_before))
        self._writes.update((resource, key[1]) for resource in resources if call.changes)
        for holder in results or holders if variables else ():
            if isinstance(holder, ForeignValue):
                self._captured[holder] = list(dict.fromkeys(variables))
        return results

    def results(self) -> dict[str, Any]:
        """Return all that the run gave to the outside, under the names that the input stage's calls have."""
        named: dict[str, Any] = {}
        for call in (call for calls in self._recording.calls.values() for call in calls):
            if call in self._made or not call.is_required:
                operands, writes_before = self._made.get(call, (call.operands, call.writes_before))
                named[f"the number of writes before {call.name}"] = writes_before
                named |= {f"operand {i} of {call.name}": value for i, value in enumerate(operands) if _is_array(value)}
        return named

    def dropped(self) -> list[str]:
        """Return the names of the calls that the run should have made and did not."""
        calls = (call for calls in self._recording.calls.values() for call in calls)
        return [call.name for call in calls if call.is_required and call not in self._made]

    def _decomposed_into(self, op: Op, key: tuple[int, int]) -> Sequence[Call]:
        """Return the calls of a `tf.ReduceDataset` whose loop `op` is now part of. Only its results can be compared."""
        calls = self._recording.calls.get(key, ()) if self._recording.is_closed else ()
        if not calls or calls[0].op_name != "tf.ReduceDataset" or op.name == calls[0].op_name:
            return ()
        if self._recording.is_replayed:
            raise op.error("cannot be checked: it would iterate again over a dataset whose calls are made only once")
        return calls

    def _performed(
        self,
        op: Op,
        operands: Sequence[Any],
        results: Sequence[Any],
        updates: Sequence[Any],
        resources: list[int],
        writes: int,
    ) -> Call:
        changes = any(Access.WRITE in effect.access for effect in own_effects(op))
        made = [id(value) for value, own in zip(results, op.results, strict=False) if is_resource(own.type)]
        self._own_resources.update(made)
        # An unused sample may go, and so may a resource that the program makes for itself, such as a stack.
        is_optional = (
            op.has(Random)
            or _has_tensorflows_seeds(op.name)
            or bool(made)
            or not self._own_resources.isdisjoint(resources)
        )
        name = f"call {len(self._made) + 1}, to {describe(op.snapshot())}"
        return Call(name, op.name, operands, results, writes, changes, changes and not is_optional, updates)

    def _recorded(self, op: Op, calls: Sequence[Call], operands: Sequence[Any]) -> Call:
        due = [call for call in calls if call not in self._made]
        # Calls that only read are in no order, and may be repeated.
        reads = (call for call in (*due, *calls) if not call.changes and _are_alike(call.operands, operands))
        if (call := next(reads, due[0] if due else None)) is None:
            raise op.error("reaches outside the program more often than in the input stage")
        return call


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) or hasattr(value, "devices")


def _are_alike(recorded: Sequence[Any], operands: Sequence[Any]) -> bool:
    pairs = zip(recorded, operands, strict=False)
    return all(are_identical(np.asarray(old), np.asarray(new)) for old, new in pairs if _is_array(old))
