"""Ops that select by the data, such as `tf.Where`: whether the device can pad what they select."""

from workbench.analysis.device_support import folding_inputs, value_operands
from workbench.analysis.value_flow import flows
from workbench.ir import Op, Value, is_integer
from workbench.ops.containers import Container
from workbench.ops.control_flow import ControlFlow
from workbench.ops.interfaces import Collective, Forwards, HostTransfer, PaddedByTensorFlow
from workbench.ops.padded.rules import rule_for
from workbench.passes.outside_compilation.markers import is_marked, marked_ancestor

_FROM_DATA = "has a result whose shape depends on the data"


def selections_for_the_host(cluster: Op) -> dict[Op, str]:
    """Return those in `cluster` that should run on the host after all, each with words that follow its name."""
    on_device = [op for op in cluster.walk(*PaddedByTensorFlow.names()) if not _is_on_host(op)]
    found, movable = {}, []
    for selection in on_device:
        users = _users_of_its_sizes(selection, cluster)
        if on_host := next(filter(_is_on_host, users), None):
            found[selection] = f"{_FROM_DATA}, and {on_host.name} takes that on the host"
        elif not _others_need_sizes_from(users):
            movable += [selection] * (not any(map(Container.holds_for, users)))  # A list cannot come back.
            if refuser := next((op for op in users if not _pads(op)), None):
                found[selection] = f"{_FROM_DATA}, which {refuser.name} cannot take on the device"
    if movable and not found and (failure := _trial_failure(cluster)):
        return dict.fromkeys(movable, f"{_FROM_DATA}, and with padding its cluster {failure}")
    return found


def _is_on_host(op: Op) -> bool:
    return is_marked(op) or marked_ancestor(op) is not None


def _trial_failure(cluster: Op) -> str | None:
    """Why `cluster` does not compile; None also where a trial cannot tell."""
    from workbench.passes.clustering import trial_legalization as trial  # It imports all of legalization.

    is_static = all(value.type.is_static for value in cluster.captured_values())
    if not is_static or any(is_marked(op) or op.has(Collective) or op.has(HostTransfer) for op in cluster.walk()):
        return None
    failure = trial.legalization_failure(ops := cluster.body.ops_without_terminator, pads=True)
    return failure if failure and not trial.compiles_for_some_values(ops) else None


def _others_need_sizes_from(users: list[Op]) -> bool:
    """Whether another op is shaped by what `users` measure. A device cannot take that from the host."""
    moved, pending = set(users), [result for op in users if folding_inputs(op) == [] for result in op.results]
    seen = set(pending)
    for value in pending:
        for user, index in value.uses:
            if user not in moved and index in value_operands(user):
                return True
            new = [result for result in user.results if result not in seen and is_integer(result.type)]
            seen.update(new)
            pending += new
    return False


def _pads(op: Op) -> bool:
    if op.next is None or op.has(Forwards) or op.has(ControlFlow) or op.has(Container):
        return True
    return (rule := rule_for(op)) is not None and rule.may_cover(op)


def _users_of_its_sizes(selection: Op, cluster: Op) -> list[Op]:
    """The ops that take a result of `selection`, or something made of one, whose shape is not static."""
    targets: dict[Value, list[Value]] = {}
    for op in cluster.walk(*ControlFlow.names()):
        for source, target in flows(op):
            targets.setdefault(source, []).append(target)
    pending, users = [result for result in selection.results if not result.type.is_static], dict[Op, None]()
    seen = set(pending)
    for value in pending:
        own = [user for user in value.users if cluster.contains(user)]
        users.update(dict.fromkeys(own))
        made = [result for user in own if not user.regions for result in user.results]
        new = [next_ for next_ in (*made, *targets.get(value, ())) if not next_.type.is_static and next_ not in seen]
        seen.update(new)
        pending += new
    return list(users)
