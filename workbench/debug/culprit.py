"""Judging a pass op by op: whether it changed more than rounding, and the first op whose value it changed.

The later version runs beside a log of the earlier one. Wherever an op gives its counterpart's value up to rounding, the
run goes on with the counterpart's. So each op is judged on the operands that its counterpart had, errors do not add
up, and nothing downstream magnifies them.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from workbench.debug.comparing import Mismatch, Spread, Tolerance, are_identical, is_tensor, mismatch
from workbench.debug.pairing import counterparts
from workbench.debug.perturbing import Perturbation
from workbench.debug.trials import Outcome, Trials
from workbench.debug.versions import Version
from workbench.ir import Op, OpRecord

_MOST_CANDIDATES = 32


class Culprit(NamedTuple):
    op: OpRecord
    mismatch: Mismatch


class Judgement(NamedTuple):
    is_rounding: bool
    """Whether rounding in the ops that the pass changed explains all that differs in the results."""
    mismatches: Sequence[Mismatch] = ()
    """The results that it does not explain."""
    culprit: Culprit | None = None
    """None if every op that both versions have agrees, as when a write to a variable was dropped."""


@dataclass(eq=False)
class _Execution:
    values: Sequence[Any]
    spreads: Sequence[Spread | None]
    """None for a result that is no tensor."""


def judge(
    trials: Trials,
    before: Version,
    after: Version,
    samples: int,
    tolerance: Tolerance,
    paired: Mapping[int, Sequence[int]] | None = None,
) -> Judgement:
    """Judge `after` by the noise of `samples` perturbed runs of `before`, or else by a tolerance that is given.

    `paired` stands in for the `counterparts` of the two.
    """
    before, after = (replace(own, is_compiled=False) if own.is_compiled else own for own in (before, after))
    log = _Log(counterparts(before, after) if paired is None else paired)
    expected = trials.run(before, revise=log.record)
    spreads = {name: Spread(value) for name, value in expected.values.items()}
    for seed in range(0 if tolerance.is_given else samples):
        sample = trials.run(before, Perturbation(seed), log.noise_meter())
        for name in sample.values.keys() & spreads.keys():
            spreads[name].add(sample.values[name])
    follower = _Follower(log, tolerance)
    actual = trials.run(after, revise=follower.revise)
    if not _have_the_same_results(expected, actual):
        return Judgement(False, (), follower.culprit)
    found = [one for name, value in actual.values.items() if (one := _compared(name, spreads[name], value, tolerance))]
    return Judgement(not found, found, follower.culprit)


def _have_the_same_results(expected: Outcome, actual: Outcome) -> bool:
    return not (expected.error or actual.error) and expected.values.keys() == actual.values.keys()


def _compared(what: str, spread: Spread, actual: Any, tolerance: Tolerance) -> Mismatch | None:
    return mismatch(what, spread.expected, actual, tolerance) if tolerance.is_given else spread.mismatch(what, actual)


class _Log:
    """The values of those ops of the earlier version that have a counterpart, by op and then by replica."""

    def __init__(self, paired: Mapping[int, Sequence[int]]) -> None:
        self.counterparts = paired
        self.executions: dict[int, defaultdict[int, list[_Execution]]] = {
            old: defaultdict(list) for olds in paired.values() for old in olds
        }

    def record(self, op: Op, replica: int, values: Sequence[Any]) -> Sequence[Any]:
        if op.id in self.executions:
            spreads = [Spread(np.asarray(value)) if is_tensor(value) else None for value in values]
            self.executions[op.id][replica].append(_Execution(values, spreads))
        return values

    def noise_meter(self) -> Callable[[Op, int, Sequence[Any]], Sequence[Any]]:
        """Return a reviser for a perturbed run, which notes the noise at each logged op and lets none past it."""
        counts: Counter[tuple[int, int]] = Counter()

        def revise(op: Op, replica: int, values: Sequence[Any]) -> Sequence[Any]:
            logged = self.executions[op.id][replica] if op.id in self.executions else ()
            if (count := counts[op.id, replica]) >= len(logged):
                return values
            counts[op.id, replica] += 1
            for spread, value in zip(logged[count].spreads, values, strict=True):
                if spread and is_tensor(value):
                    spread.add(np.asarray(value))
            return _continued_from(logged[count], values)

        return revise


class _Follower:
    def __init__(self, log: _Log, tolerance: Tolerance) -> None:
        self._log, self._tolerance = log, tolerance
        self._counts: Counter[tuple[int, int]] = Counter()
        self.culprit: Culprit | None = None

    def revise(self, op: Op, replica: int, values: Sequence[Any]) -> Sequence[Any]:
        candidates = [own for own in self._candidates(op, replica) if len(own.values) == len(values)]
        if any(self._is_identical(candidate, values) for candidate in candidates):
            return values
        first = None
        for candidate in candidates:
            if (found := self._mismatch(candidate, values)) is None:
                return values if self._tolerance.is_given else _continued_from(candidate, values)
            first = first or found
        if first and self.culprit is None and not op.regions:
            self.culprit = Culprit(op.snapshot(), first)
        return values

    def _candidates(self, op: Op, replica: int) -> list[_Execution]:
        """The likeliest first. A copy stands for one of the runs of its original, and nothing says for which."""
        olds = self._log.counterparts.get(op.id, ())
        if not olds:
            return []
        count = self._counts[op.id, replica]
        self._counts[op.id, replica] += 1
        by_op = [self._log.executions[old] for old in olds]
        runs = [own[replica] for own in by_op if own.get(replica)] or [run for own in by_op for run in own.values()]
        likeliest = [run[count] for run in runs if count < len(run)]
        return [*likeliest, *(own for run in runs for own in run[:_MOST_CANDIDATES] if own not in likeliest)]

    def _is_identical(self, candidate: _Execution, values: Sequence[Any]) -> bool:
        pairs = zip(candidate.spreads, values, strict=True)
        return all(are_identical(old.expected, np.asarray(new)) for old, new in pairs if old and is_tensor(new))

    def _mismatch(self, candidate: _Execution, values: Sequence[Any]) -> Mismatch | None:
        for index, (spread, value) in enumerate(zip(candidate.spreads, values, strict=True)):
            what = "its value" if len(values) == 1 else f"its result {index}"
            if spread and is_tensor(value) and (found := _compared(what, spread, np.asarray(value), self._tolerance)):
                return found
        return None


def _continued_from(logged: _Execution, values: Sequence[Any]) -> list[Any]:
    pairs = zip(logged.values, values, strict=True)
    return [old if is_tensor(old) and is_tensor(new) else new for old, new in pairs]
