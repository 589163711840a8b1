"""The order that ops' effects impose on one block."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.analysis.resource_aliases import Resource
from workbench.ir import Op
from workbench.ops.effects import UNKNOWN_STATE, Access, State


class _Read(NamedTuple):
    """A linked list, so that histories can share thousands of reads without copying them."""

    op: Op
    earlier: "_Read | None"


class _History(NamedTuple):
    before_read: tuple[Op, ...] = ()
    """The latest writes: several after parallel branches."""
    before_write: tuple[Op, ...] = ()
    """The latest accesses that no other access of the resource follows, `reads` aside."""
    reads: _Read | None = None

    def awaited(self, writes: bool) -> tuple[Op, ...]:
        if not writes or self.reads is None:
            return self.before_write if writes else self.before_read
        reads: list[Op] = []
        read: _Read | None = self.reads
        while read:
            reads.append(read.op)
            read = read.earlier
        return (*_without(self.before_write, self.before_read), *reads)


_UNTOUCHED = _History()


@dataclass
class _Group:
    """Branches that run at the same time. Each starts from what came before the group."""

    name: str
    branch: str
    original: dict[Resource, _History] = field(default_factory=dict)
    """What the open branch has replaced."""
    outcomes: dict[Resource, list[_History]] = field(default_factory=dict)
    """What the closed branches have left."""


class EffectOrder:
    """Takes a block's ops first to last, and tells which earlier ones each has to wait for directly."""

    def __init__(self) -> None:
        self._histories: dict[Resource, _History] = {}
        self._channels: dict[Resource, _History] = {}
        self._groups: list[_Group] = []
        self._unknown_before: dict[Op, set[Op]] = {}

    def add(self, op: Op, accesses: Mapping[Resource, Access], *, is_last: bool = False) -> set[Op]:
        """The direct predecessors of `op`. The last op of a graph also waits for sends and receives."""
        unknown = accesses.get(UNKNOWN_STATE, Access.ALLOCATE)
        predecessors: set[Op] = set()
        ordered = {
            resource: Access.WRITE in access
            for resource, access in accesses.items()
            if access != Access.ALLOCATE  # Users of a new handle wait for it anyway.
            and (resource == UNKNOWN_STATE or _is_channel(resource) or not _covers(unknown, access))
        }
        for resource, writes in ordered.items():
            predecessors |= self._awaited(op, resource, writes, is_last)
        for resource, writes in ordered.items():
            self._record(op, resource, writes)
        return predecessors

    def enter(self, branches: Mapping[str, str]) -> None:
        """Say in which branch of which parallel groups the next ops are, outermost first."""
        depth = 0
        while depth < len(self._groups) and branches.get(self._groups[depth].name) == self._groups[depth].branch:
            depth += 1
        while len(self._groups) > depth:
            group = self._groups[-1]
            self._close_branch(group)
            if len(self._groups) == depth + 1 and group.name in branches:
                group.branch = branches[group.name]
                break
            self._groups.pop()
            for resource, outcomes in group.outcomes.items():
                self._set(resource, _joined(self._history(resource), outcomes))
        entered = [group.name for group in self._groups]
        self._groups += [_Group(name, branch) for name, branch in branches.items() if name not in entered]

    def _awaited(self, op: Op, resource: Resource, writes: bool, is_last: bool) -> set[Op]:
        rivals = self._known(with_channels=is_last) if resource == UNKNOWN_STATE else [resource]
        awaited = {other for rival in rivals for other in self._history(rival).awaited(writes)}
        if not _is_channel(resource) and (unknown := self._histories.get(UNKNOWN_STATE)):
            pending = set(unknown.awaited(writes))
            self._unknown_before.setdefault(op, set()).update(pending)
            awaited |= pending.difference(*[self._unknown_before.get(other, ()) for other in awaited])
        return awaited

    def _record(self, op: Op, resource: Resource, writes: bool) -> None:
        if writes:
            for superseded in self._known(with_channels=False) if resource == UNKNOWN_STATE else ():
                self._set(superseded, _UNTOUCHED)
            self._set(resource, _History((op,), (op,)))
            return
        history = self._history(resource)
        self._set(resource, history._replace(reads=_Read(op, history.reads)))

    def _known(self, *, with_channels: bool) -> list[Resource]:
        return [
            *(item for item in self._histories if item != UNKNOWN_STATE),
            *(self._channels if with_channels else ()),
        ]

    def _table(self, resource: Resource) -> dict[Resource, _History]:
        return self._channels if _is_channel(resource) else self._histories

    def _history(self, resource: Resource) -> _History:
        return self._table(resource).get(resource, _UNTOUCHED)

    def _set(self, resource: Resource, history: _History) -> None:
        if self._groups:
            self._groups[-1].original.setdefault(resource, self._history(resource))
        self._store(resource, history)

    def _store(self, resource: Resource, history: _History) -> None:
        if history == _UNTOUCHED:
            self._table(resource).pop(resource, None)
        else:
            self._table(resource)[resource] = history

    def _close_branch(self, group: _Group) -> None:
        for resource, original in group.original.items():
            group.outcomes.setdefault(resource, []).append(self._history(resource))
            self._store(resource, original)
        group.original = {}


def _is_channel(resource: Resource) -> bool:
    return isinstance(resource, State) and resource.is_channel


def _covers(unknown: Access, access: Access) -> bool:
    """Whether an op's access to unknown state already orders it as `access` to a known resource would."""
    return Access.WRITE in unknown or (Access.READ in unknown and Access.WRITE not in access)


def _without(ops: Iterable[Op], dropped: Iterable[Op]) -> tuple[Op, ...]:
    gone = set(dropped)
    return tuple([op for op in ops if op not in gone])


def _joined(start: _History, outcomes: Sequence[_History]) -> _History:
    """All that the branches added to `start`, without what any of them superseded."""
    fields = []
    for writes in (False, True):
        before, afters = start.awaited(writes), [outcome.awaited(writes) for outcome in outcomes]
        superseded = [op for after in afters for op in _without(before, after)]
        fields.append(_without(dict.fromkeys(op for after in afters for op in after), superseded))
    return _History(fields[0], fields[1])
