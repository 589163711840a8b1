"""Replicas that run together: where they meet, and what each sees of a variable."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from workbench.ir import Op
from workbench.ops.handles import Variable
from workbench.runtime.scheduling import Future, Scheduler


class PerReplica(tuple[Any, ...]):
    """What a value is in each replica, in a function whose replicas are still only annotations."""

    __slots__ = ()


def in_replica(value: Any, replica: int) -> Any:
    return value[replica] if isinstance(value, PerReplica) else value


Combine = Callable[[Mapping[int, Any]], Mapping[int, Any]]
"""From the shares of some replicas, what those get that need no others. Given all, it answers all."""


def whole_groups(
    groups: Sequence[Sequence[int]], combine: Callable[[list[Any]], Sequence[Any]], shares: Mapping[int, Any]
) -> dict[int, Any]:
    """Return what the members of each of `groups` get, if all of them have a share. `combine` takes all."""
    members = [member for group in groups if shares.keys() >= set(group) for member in group]
    if not members:
        return {}
    # What stands in for an absent replica reaches only its own group.
    results = combine([shares.get(replica, shares[members[0]]) for replica in range(sum(map(len, groups)))])
    return {member: results[member] for member in members}


class Replicas:
    def __init__(self, count: int) -> None:
        self.count = count
        self._owners: dict[Variable, int] = {}
        self._copies: dict[Variable, list[Variable]] = {}
        self._waiting_at: dict[Op, dict[int, tuple[Any, Future[Any]]]] = {}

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

    async def rendezvous(self, scheduler: Scheduler, op: Op, replica: int, share: Any, combine: Combine) -> Any:
        """Wait until every replica is at `op`, or else this one's group, and return what this replica gets."""
        waiting = self._waiting_at.setdefault(op, {})
        outcome: Future[Any] = Future()
        waiting[replica] = share, outcome

        def go_ahead() -> bool:
            results = combine({member: own for member, (own, _) in waiting.items()})
            for member, result in sorted(results.items()):
                scheduler.resolve(waiting.pop(member)[1], result)
            return bool(results)

        def absentees() -> str:
            missing = [str(index) for index in range(self.count) if index not in waiting]
            return f"replica{'s' * (len(missing) > 1)} {', '.join(missing)} of {self.count} to reach it"

        if len(waiting) == self.count:
            go_ahead()
        return await scheduler.wait(outcome, op, absentees, go_ahead)
