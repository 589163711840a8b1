"""Bringing the scattered ops of a cluster together, without breaking a data or control dependency."""

from collections.abc import Iterable, Mapping, Sequence

from workbench.analysis.resource_aliases import Resource
from workbench.analysis.side_effects import UNKNOWN_STATE, Access, SideEffects
from workbench.dialects.tf_device import wrap
from workbench.ir import Block, Builder, Op
from workbench.ir.core import AnyOp


class Gatherer:
    """Forms clusters in one block, each at the place of its last op. Its cost is that of the ops that it moves."""

    def __init__(self, block: Block, effects: SideEffects) -> None:
        self._block, self._effects = block, effects
        self._waiting = {op: effects.successors(op) for op in block.ops}
        # An op that moves behind another extends that one's key, so nothing is ever renumbered.
        self._keys: dict[Op, tuple[int, ...]] = {op: (index,) for index, op in enumerate(self._waiting)}

    def gather(self, kind: type[AnyOp], ops: Sequence[Op], attributes: Mapping[str, object], label: str) -> AnyOp:
        """Wrap `ops`. The ops between them that depend on them go behind; `label` names them in explanations."""
        members = sorted(ops, key=self._keys.__getitem__)
        last = members[-1]
        late = self._late_ops(members, label)
        self._block.extend(late, before=last.next)
        self._keys |= {op: (*self._keys[last], index) for index, op in enumerate(late)}
        wrapper = wrap(kind, Builder.after(last), members, attributes)
        self._keys[wrapper] = self._keys[last]
        self._waiting[wrapper] = [follower for op in members for follower in self._waiting[op]]
        return wrapper

    def replace(self, new: Op, old: Op) -> None:
        """Record that `new`, with any ops that were made just before it, is now where `old` was."""
        op: Op | None = new
        distance = 0
        while op is not None and op not in self._keys:
            distance -= 1
            self._keys[op], self._waiting[op] = (*self._keys[old], distance), []
            op = op.previous
        self._waiting[new] = self._waiting[old]

    def _late_ops(self, members: Sequence[Op], label: str) -> list[Op]:
        inside, end = set(members), self._keys[members[-1]]
        followers: dict[Op, dict[Op, bool]] = {}
        reached, seen = list(members), set(members)
        for op in reached:
            followers[op] = self._followers(op)
            fresh = [other for other in followers[op] if other not in seen and self._keys[other] < end]
            seen.update(fresh)
            reached += fresh
        between = sorted(reached[len(members) :], key=self._keys.__getitem__)

        awaited = set(inside)
        for op in reversed(between):
            if not awaited.isdisjoint(followers[op]):
                awaited.add(op)
        if len(awaited) > len(inside):
            awaited -= self._surely_late(sorted(reached, key=self._keys.__getitem__), inside, followers)

        late = []
        causes: dict[Op, tuple[Op, bool]] = {}
        for op in sorted(reached, key=self._keys.__getitem__) if between else ():
            if op not in inside:
                if op not in causes:
                    continue
                if op in awaited:
                    _report_cycle(op, *causes[op], label)
                    continue
                cause, is_data = causes[op]
                relation = "uses a result of" if is_data else "has to wait for the effects of"
                place = "is in it" if cause in inside else "comes after it too"
                op.explain(f"comes after {label}: it {relation} {cause.name}, which {place}")
                late.append(op)
            for follower, is_data in followers[op].items():
                if is_data or follower not in causes:
                    causes[follower] = (op, is_data)
        return late

    def _surely_late(self, ops: Sequence[Op], inside: set[Op], followers: Mapping[Op, Mapping[Op, bool]]) -> set[Op]:
        """The ops that depend on the cluster, and that it awaits only because some op, such as a print, may do anything."""
        users = {op: [other for other, is_data in followers[op].items() if is_data] for op in ops}
        makers: dict[Op, list[Op]] = {}
        for op in ops:
            for user in users[op]:
                makers.setdefault(user, []).append(op)
        return self._tied(ops, inside, makers) - self._tied(reversed(ops), inside, users)

    def _tied(self, ops: Iterable[Op], inside: set[Op], linked: Mapping[Op, Sequence[Op]]) -> set[Op]:
        """`inside`, and each op that is linked to, or shares a written variable with, such an op before it in `ops`."""
        tied, touched = set(inside), dict[Resource, Access]()
        for op in ops:
            own = {item: access for item, access in self._effects.accesses(op).items() if item != UNKNOWN_STATE}
            conflicts = any(item in touched and Access.WRITE in access | touched[item] for item, access in own.items())
            if op in inside or conflicts or not tied.isdisjoint(linked.get(op, ())):
                tied.add(op)
                touched |= {item: access | touched.get(item, access) for item, access in own.items()}
        return tied

    def _followers(self, op: Op) -> dict[Op, bool]:
        """The ops of the block that must come after `op`, and for each whether it uses a result of `op`."""
        found = {}
        for others, is_data in (self._waiting[op], False), (op.users, True):
            for other in others:
                if (follower := self._block.ancestor_of(other)) and follower is not op:
                    found[follower] = is_data
        return found


def _report_cycle(op: Op, cause: Op, is_data: bool, label: str) -> None:
    if is_data:
        error = op.error(f"is not in {label}, but both uses a result of it and is needed by it")
        raise error.note("make it part of the cluster, or split the cluster; the result comes from here", cause)
    reason = f"its effects belong between those of ops in {label}, which run as one, so it runs before them all"
    op.report("warning", f"'{op.name}' op is in a cycle with a cluster: {reason}")
    op.explain(reason)
