"""Keeping compiled replicas from waiting without end at a collective that only some of them reach.

XLA cannot be stopped from outside. So before each fork the replicas compare their decisions, in one all-reduce of two
integers. If they differ, all take the same way out, and the program returns the number of the fork with its results.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.dialects.stablehlo import constant, enum, sliced
from workbench.ir import I1, I32, I64, Block, Builder, Dense, Module, Op, TensorType, Value, WorkbenchError
from workbench.passes.legalization.state_threading import thread_state
from workbench.runtime.divergence import CASE, WHILE, Fork, Groups, decision_of

_VOTE = "workbench.vote"
_NUMBER, _FLAG = TensorType((), I32), TensorType((), I1)
NO_DISAGREEMENT = np.zeros((), np.int32)


class DisagreementError(WorkbenchError):
    """Replicas decided differently at a fork, so the results of their launch mean nothing."""

    is_decisive: bool
    """Whether the program itself is certain to be at fault."""


class Votes:
    """Rewrites a program to take `NO_DISAGREEMENT` as a last argument, and to return the outcome as a last result."""

    def __init__(self, module: Module, forks: Sequence[Fork]) -> None:
        self._forks = forks
        for number, fork in enumerate(forks, 1):
            user = decision_of(fork.op)
            choice = user.operands[0]
            user.set_operand(0, Builder.before(user, fork.op).value(_VOTE, [choice], choice.type, {"fork": number}))
        thread_state(module, _NUMBER, lambda op: op.name == _VOTE, self._vote)

    def require_agreement(self, outcomes: Sequence[Any]) -> None:
        """Raise a `DisagreementError` if the outcome of any device is one."""
        if not (forks := [self._forks[number - 1] for number in map(int, outcomes) if number]):
            return
        # One disagreement can cause another, so a doubtful one casts doubt on all.
        fork = min(forks, key=lambda fork: fork.is_decisive)
        what = "how often to run this loop" if fork.op.name == WHILE else "which branch to take here"
        error = DisagreementError(f"the replicas disagree on {what}", fork.op.location, fork.op.id)
        error.is_decisive = fork.is_decisive
        raise error.note("all replicas of a group must reach this collective together, or none", fork.collective)

    def _vote(self, op: Op, outcome: Value) -> Value:
        builder, number, (choice,) = Builder.before(op), int(op["fork"]), op.operands
        fork, is_unspoiled = self._forks[number - 1], _equal(builder, outcome, _number(builder, 0))
        if fork.op.name == WHILE:  # After a disagreement, values are meaningless, and might never end a loop.
            choice = builder.value("stablehlo.and", [choice, is_unspoiled], _FLAG)
        if fork.collective:
            agree = _all_equal(builder, _ballot(builder, fork, choice), fork.groups)
            way_out = constant(builder, Dense(0, choice.type))
            choice = _select(builder, agree, choice, way_out)
            first = _select(builder, is_unspoiled, _number(builder, number), outcome)
            outcome = _select(builder, agree, outcome, first)
        op.replace_with(choice)
        return outcome


def _ballot(builder: Builder, fork: Fork, choice: Value) -> Value:
    """Return the decision as a number. All branches that run no collective count as one."""
    if fork.op.name != CASE:
        return builder.value("stablehlo.convert", [choice], _NUMBER)
    last, quiet = len(fork.op.regions) - 1, -1
    ballot = _number(builder, last if last in fork.exchanging else quiet)  # It also serves indices out of range.
    for index in range(last):
        own = _number(builder, index if index in fork.exchanging else quiet)
        ballot = _select(builder, _equal(builder, choice, _number(builder, index)), own, ballot)
    return ballot


def _all_equal(builder: Builder, ballot: Value, groups: Groups) -> Value:
    """Return whether all of a group cast the same ballot: whether the largest is also the smallest."""
    one, two = TensorType([1], I32), TensorType([2], I32)
    signed = [ballot, builder.value("stablehlo.negate", [ballot], _NUMBER)]
    parts = [builder.value("stablehlo.reshape", [value], one) for value in signed]
    both = builder.value("stablehlo.concatenate", parts, two, {"dimension": 0})
    body = Block([_NUMBER, _NUMBER])
    inner = Builder.at_end(body, builder.origin)
    inner.op("stablehlo.return", [inner.value("stablehlo.maximum", body.arguments, _NUMBER)])
    attributes = {"replica_groups": Dense(np.array(groups), I64)}
    extremes = builder.op("stablehlo.all_reduce", [both], [two], attributes, [body]).result

    def entry(index: int) -> Value:
        return builder.value("stablehlo.reshape", [sliced(builder, extremes, one, [index])], _NUMBER)

    return _equal(builder, entry(0), builder.value("stablehlo.negate", [entry(1)], _NUMBER))


def _number(builder: Builder, number: int) -> Value:
    return constant(builder, Dense(number, _NUMBER))


def _equal(builder: Builder, x: Value, y: Value) -> Value:
    attributes = {"comparison_direction": enum("comparison_direction", "EQ")}
    return builder.value("stablehlo.compare", [x, y], _FLAG, attributes)


def _select(builder: Builder, flag: Value, if_true: Value, if_false: Value) -> Value:
    return builder.value("stablehlo.select", [flag, if_true, if_false], if_true.type)
