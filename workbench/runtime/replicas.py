"""Replicas that run together: where they meet, and what each sees of a variable."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from workbench.ir import Op
from workbench.ops.handles import Variable
from workbench.runtime.scheduling import Future, Scheduler


class PerReplica(tuple[Any, ...]):
    """What a value is in each replica, in a function whose replicas are still only annotations."""

    __slots__ = ()


def in_replica(value: Any, replica: int) -> Any:
    return value[replica] if isinstance(value, PerReplica) else value


class Replicas:
    def __init__(self, count: int) -> None:
        self.count = count
        self._owners: dict[Variable, int] = {}
        self._copies: dict[Variable, list[Variable]] = {}
        self._meetings: dict[Op, tuple[dict[int, Any], Future[Sequence[Any]]]] = {}

    def hand_out(self, values: Iterable[Any]) -> None:
        """Note that `values` go to one replica each, so that mirrored variables stay separate."""
        for replica, value in enumerate(values):
            if isinstance(value, Variable):
                self.adopt(value, replica)

    def adopt(self, variable: Variable, replica: int) -> None:
        self._owners.setdefault(variable, replica)

    def view(self, variable: Variable, replica: int) -> Variable:
        """`variable` itself for its owner, by default replica 0; for others, a copy from before anyone touched it."""
        if (copies := self._copies.get(variable)) is None:
            copies = self._copies[variable] = [Variable(variable.value, variable.name) for _ in range(self.count)]
            copies[self._owners.get(variable, 0)] = variable
            self.hand_out(copies)
        return copies[replica]

    async def meet(
        self, scheduler: Scheduler, op: Op, replica: int, share: Any, combine: Callable[[list[Any]], Sequence[Any]]
    ) -> Any:
        """Wait until every replica is at `op`. `combine` turns their shares into what each of them gets."""
        shares, outcome = self._meetings.setdefault(op, ({}, Future()))
        shares[replica] = share
        if len(shares) == self.count:
            del self._meetings[op]
            scheduler.resolve(outcome, combine([shares[index] for index in range(self.count)]))

        def absentees() -> str:
            missing = [str(index) for index in range(self.count) if index not in shares]
            return f"replica{'s' * (len(missing) > 1)} {', '.join(missing)} of {self.count} to reach it"

        return (await scheduler.wait(outcome, op, absentees))[replica]
