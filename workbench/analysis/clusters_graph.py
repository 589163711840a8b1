"""Grouping ops without making a cycle.

Each op gets a stage, which never falls along a dependency and rises wherever a path passes through the host.
A path between two ops of one stage stays on the device, so any of them can share a cluster.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from workbench.analysis.disjoint_sets import DisjointSets
from workbench.analysis.side_effects import SideEffects
from workbench.ir import Op


class Dependency(NamedTuple):
    before: Op
    after: Op
    is_side_effect: bool


def dependencies_in(ops: Sequence[Op], side_effects: SideEffects) -> list[Dependency]:
    """What orders `ops`, which share a block, sorted by the later op."""
    members, found = set(ops), []
    for op in ops:
        found += [Dependency(value.op, op, False) for value in op.inputs if value.op and value.op in members]
        found += [Dependency(other, op, True) for other in side_effects.predecessors(op) if other in members]
    return found


def group_by_stage(
    ops: Sequence[Op],
    accepted: Collection[Op],
    dependencies: Sequence[Dependency],
    cuts: Collection[tuple[Op, Op]],
    *,
    connected: bool,
) -> list[list[Op]]:
    """Groups of the `accepted` ops. No group holds both ends of a cut."""

    def rise(edge: Dependency) -> bool:
        return edge.before in accepted and (edge.after not in accepted or edge[:2] in cuts)

    groups = DisjointSets[Op]()
    inner = [edge for edge in dependencies if edge.before in accepted and edge.after in accepted]

    # As late as possible: an op joins its first users.
    late = dict.fromkeys(ops, 0)
    for edge in reversed(dependencies):
        late[edge.before] = min(late[edge.before], late[edge.after] - rise(edge))
    for before, after, _ in inner:
        if late[before] == late[after]:
            groups.join(before, after)
    if not connected:
        leaders: dict[int, Op] = {}
        for op in filter(accepted.__contains__, ops):
            groups.join(op, leaders.setdefault(late[op], op))

    # Then each group as early as possible: one that nothing holds back joins its operands.
    unit = {op: groups.find(op) for op in ops}
    early = dict.fromkeys(ops, 0)
    causes: dict[Op, Dependency] = {}
    for edge in sorted(dependencies, key=lambda edge: (late[edge.after], edge.after in accepted)):
        before, after = unit[edge.before], unit[edge.after]
        if (stage := early[before] + rise(edge)) > early[after]:
            early[after] = stage
            causes[after] = edge if rise(edge) else causes[before]
    for before, after, is_side_effect in inner:
        if early[unit[before]] == early[unit[after]]:
            groups.join(before, after)
        elif not is_side_effect and (before, after) not in cuts:
            after.explain(f"is outside the cluster of its operand {before.name}: {_cause(causes[unit[after]], cuts)}")
    return groups.groups(filter(accepted.__contains__, ops))


def _cause(edge: Dependency, cuts: Collection[tuple[Op, Op]]) -> str:
    before, after = edge.before.name, edge.after.name
    if edge[:2] in cuts:
        return f"it comes after {after}, which cannot be compiled until {before} has run"
    link = f"side effects order after {before}" if edge.is_side_effect else f"uses {before}"
    return f"its cluster waits for the host's {after}, which {link}, so one cluster could be a cycle"
