"""Finding the clusters that policies allow in a block, and making `tf_device.cluster` ops of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError

from workbench.analysis.clusters_graph import Dependency, dependencies_in, group_by_stage
from workbench.analysis.constraints import ConstraintSet, spell
from workbench.analysis.ordering import stable_order
from workbench.analysis.policies import PolicySet, Refusal, propagate_constraints
from workbench.analysis.side_effects import SideEffects
from workbench.dialects import tf, tf_device
from workbench.ir import EMPTY, Block, Builder, Module, Op, Value

_LONGEST_CHAIN = 8


@dataclass
class Cluster:
    """Ops of one block, in order, and what must be known of the values that they use."""

    ops: list[Op]
    constraints: ConstraintSet = field(default_factory=ConstraintSet)


def find_clusters(
    block: Block,
    policies: PolicySet,
    *,
    where: Callable[[Op], bool] | None = None,
    connected: bool = True,
    side_effects: SideEffects | None = None,
    with_constraints: bool = True,
) -> list[Cluster]:
    """The clusters of the ops that `policies` accept and `where` lets pass. Each op left out is told why.

    No path leaves a cluster and comes back to it, through values or side effects. Unless `connected`, ops that
    could run at the same time share a cluster though they share no value. For many blocks, pass `side_effects`.
    The clusters' `constraints` take a second round of the policies, and stay empty unless `with_constraints`.
    """
    ops = block.ops_without_terminator
    if not ops:
        return []
    accepted, cuts = _consult(ops, policies, where)
    # A constant ties nothing together: any cluster can have a copy.
    constants = {op: None for op in ops if op in accepted and op.results and tf.is_constant(op.results[0])}
    others = [op for op in ops if op not in constants]
    dependencies = dependencies_in(others, side_effects or SideEffects(Module.around(ops[0])))
    groups = group_by_stage(others, accepted, dependencies, cuts, connected=connected)

    group_of: dict[Op | None, int] = {op: number for number, group in enumerate(groups) for op in group}
    for op in constants:
        homes = {group_of.get(block.ancestor_of(user)) for user in op.users}
        if len(homes) == 1 and (home := homes.pop()) is not None:
            group_of[op] = home
        else:
            op.explain("stays outside the clusters: it is a constant that no single cluster has to itself")
    clusters = [Cluster([]) for _ in groups]
    for op in ops:
        if op in group_of:
            clusters[group_of[op]].ops.append(op)
    for cluster in clusters if with_constraints else ():
        propagate_constraints(cluster.ops, policies, cluster.constraints, where=set(cluster.ops).__contains__)
    return clusters


def _consult(
    ops: Sequence[Op], policies: PolicySet, where: Callable[[Op], bool] | None
) -> tuple[set[Op], set[tuple[Op, Op]]]:
    """The ops that may be clustered, and the (producer, user) pairs that may not share a cluster."""
    accepted, cuts, constraints = set[Op](), set[tuple[Op, Op]](), ConstraintSet()
    askers: dict[Value, list[Op]] = {}
    for op in reversed(ops):
        results = constraints.on(op.results)
        verdict = policies.match(op, results) if where is None or where(op) else Refusal("does not pass the filter")
        if isinstance(verdict, Refusal) and results and (where is None or where(op)):
            # Computed by an earlier cluster, its results are known when the later one is compiled.
            refusal, verdict = verdict, policies.match(op, ConstraintSet())
            if not isinstance(verdict, Refusal):
                unmet = [v for v in results if isinstance(policies.match(op, results.on([v])), Refusal)] or [*results]
                cuts.update((op, asker) for value in unmet for asker in askers[value])
                chain = _chain(unmet[0], constraints, askers)
                op.explain(f"is outside the cluster of its user: {chain}, but this op {refusal.reason}")
        if isinstance(verdict, Refusal):
            op.explain(f"stays on the host: it {verdict.reason}")
            continue
        accepted.add(op)
        for value, need in verdict.items():
            # The strictest asker comes first.
            askers.setdefault(value, []).insert(0 if constraints.add(value, need) else len(askers[value]), op)
    return accepted, cuts


def _chain(value: Value, constraints: ConstraintSet, askers: Mapping[Value, list[Op]]) -> str:
    need, names = constraints[value], list[str]()
    source: Value | None = value
    while source is not None and len(names) < _LONGEST_CHAIN:
        asker = askers[source][0]
        names.append(asker.name)
        source = next((result for result, other in constraints.on(asker.results).items() if other >= need), None)
    path = " -> ".join([*names, *(["..."] if source else [])])
    return f"its {spell(need)} is needed at compile time by {path}"


def create_cluster(cluster: Cluster, policy: str | None = None) -> tf_device.Cluster:
    """Move the ops into a new `tf_device.cluster`, with `policy` as its attribute."""
    return create_clusters([cluster], {"policy": policy} if policy else EMPTY)[0]


def create_clusters(
    clusters: Sequence[Cluster], attributes: Mapping[str, object] = EMPTY, side_effects: SideEffects | None = None
) -> list[tf_device.Cluster]:
    """As `create_cluster` for clusters of one block, in one sweep. Ops that depend on a cluster move behind it."""
    if not clusters:
        return []
    first = clusters[0].ops[0]
    block, ops = first.block, first.block.ops_without_terminator
    dependencies = dependencies_in(ops, side_effects or SideEffects(Module.around(first)))
    anchor = block.terminator
    for op in reversed(_order_with_clusters_whole(ops, clusters, dependencies)):
        op.move_before(anchor)
        anchor = op
    return [
        tf_device.wrap(tf_device.Cluster, Builder.before(cluster.ops[-1], cluster.ops[::-1]), cluster.ops, attributes)
        for cluster in clusters
    ]


def _order_with_clusters_whole(ops: list[Op], clusters: Sequence[Cluster], dependencies: list[Dependency]) -> list[Op]:
    """A cluster takes the place of its last op, and the rest keep their order where they can."""
    position = {op: index for index, op in enumerate(ops)}
    units = {index: [op] for index, op in enumerate(ops)}
    unit_of = dict(position)
    for cluster in clusters:
        members = sorted(cluster.ops, key=position.__getitem__)
        for op in members:
            del units[position[op]]
            unit_of[op] = position[members[-1]]
        units[position[members[-1]]] = members

    awaited: dict[int, list[int]] = {unit: [] for unit in units}
    for before, after, _ in dependencies:
        if unit_of[before] != unit_of[after]:
            awaited[unit_of[after]].append(unit_of[before])
    try:
        return [op for unit in stable_order(awaited) for op in units[unit]]
    except CycleError as cycle:
        stuck = next(cluster.ops[-1] for cluster in clusters if unit_of[cluster.ops[-1]] in cycle.args[1])
        raise stuck.error("cannot be in this cluster: a path leaves the cluster and comes back to it") from None
