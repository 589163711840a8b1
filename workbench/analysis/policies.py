"""Clustering policies: rules that say, one op at a time, what may join a cluster and at what price."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from workbench.analysis.constraints import ConstraintSet, Needs, is_statically_resolved, spell
from workbench.ir import Block, Op, Region, Value, WorkbenchError
from workbench.ops.definition import Constraint


@dataclass(frozen=True)
class Refusal:
    """Why an op cannot join, worded to follow its name: "has no device kernel"."""

    reason: str


@dataclass(frozen=True)
class UnprovenShapes(Refusal):
    """A refusal only because the types say too little. Whoever proves the shapes may take the op, with `needs`."""

    needs: Needs


Rule = Callable[[Op, ConstraintSet], Needs | Refusal | None]
"""From an op and the constraints on its results, the constraints on its inputs. None passes the op on."""


@dataclass(frozen=True)
class Policy:
    op_names: tuple[str, ...]
    rule: Rule

    def match(self, op: Op, results: ConstraintSet) -> Needs | Refusal | None:
        if self.op_names and op.name not in self.op_names:
            return None
        verdict = self.rule(op, results)
        if isinstance(verdict, Mapping):
            is_sound = all(isinstance(key, Value) and isinstance(need, Constraint) for key, need in verdict.items())
        else:
            is_sound = verdict is None or isinstance(verdict, Refusal)
        if not is_sound:
            advice = "a dict from values to RANK, SHAPE or VALUE ({} for no constraint), a Refusal or None"
            raise op.error(f"got {verdict!r} from the policy {self.rule.__name__}, which must return {advice}")
        return verdict


def policy(*op_names: str) -> Callable[[Rule], Policy]:
    """Make a function the policy for the ops of these names; without names, for every op."""
    return lambda rule: Policy(op_names, rule)


class PolicySet:
    """Policies in order. The first that accepts an op decides what it needs."""

    def __init__(self, *policies: Policy | PolicySet) -> None:
        self.policies: list[Policy] = []
        self.add(*policies)

    def add(self, *policies: Policy | PolicySet) -> PolicySet:
        for item in policies:
            if not isinstance(item, Policy | PolicySet):
                raise WorkbenchError(f"{item!r} is no policy; decorate the function with @policy(...)")
            self.policies += item.policies if isinstance(item, PolicySet) else [item]
        return self

    def match(self, op: Op, results: ConstraintSet) -> Needs | Refusal:
        refusal = None
        for candidate in self.policies:
            verdict = candidate.match(op, results)
            if isinstance(verdict, Refusal):
                refusal = refusal or verdict
            elif verdict is not None:
                return verdict
        return refusal or Refusal("is accepted by no policy")


_registered: dict[str, PolicySet] = {}


def register_policy(name: str, *policies: Policy | PolicySet) -> PolicySet:
    """Name policies for `tf-cluster-ops-by-policy{policy=name}`. Registering a name again replaces them."""
    _registered[name] = PolicySet(*policies)
    return _registered[name]


def registered_policies() -> Mapping[str, PolicySet]:
    """Return the policies that the user has named."""
    return dict(_registered)


def find_policy(name: str) -> PolicySet:
    built_in: PolicySet = importlib.import_module(f"{__package__}.policies_xla").XLA
    known = {"xla": built_in, **_registered}
    if name not in known:
        raise WorkbenchError(f"there is no clustering policy '{name}'; there are: {', '.join(known)}")
    return known[name]


def propagate_constraints(
    roots: Iterable[Op] | Region | Block,
    policies: PolicySet,
    constraints: ConstraintSet,
    *,
    where: Callable[[Op], bool] | None = None,
    resolve: bool = False,
) -> ConstraintSet:
    """Add to `constraints` what they imply, from `roots` back through the ops that `where` lets pass.

    In a region or a block every op is a root, and propagation ends at its edge. With `resolve`, it also ends
    at a value whose type satisfies its constraint. An op that cannot give what is asked of its results is an error.
    """
    inside = None
    if isinstance(roots, Region | Block):
        roots = list(roots.walk())
        inside = set(roots)

    def passes(op: Op) -> bool:
        return (inside is None or op in inside) and (where is None or where(op))

    if resolve:
        constraints.resolve()
    pending = dict.fromkeys(filter(passes, roots))
    while pending:
        op, _ = pending.popitem()
        results = constraints.on(op.results)
        verdict = policies.match(op, results)
        if isinstance(verdict, Refusal):
            if results:
                asked = ", ".join(f"the {spell(need)} of result #{value.index}" for value, need in results.items())
                raise op.error(f"cannot give {asked} at compile time: it {verdict.reason}")
            continue
        for value, need in verdict.items():
            is_stricter = not (resolve and is_statically_resolved(value, need)) and constraints.add(value, need)
            if is_stricter and value.op and passes(value.op):
                pending[value.op] = None
    return constraints
