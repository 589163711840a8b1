"""Ops that select by the data, such as `tf.Where`: whether the device can pad what they select."""

from workbench.analysis.value_flow import flows
from workbench.ir import Op, Value
from workbench.ops.containers import Container
from workbench.ops.control_flow import ControlFlow
from workbench.ops.interfaces import Forwards, Measures
from workbench.ops.padded.rules import rule_for
from workbench.passes.outside_compilation.markers import is_marked, marked_ancestor


def why_not_padded(selection: Op, cluster: Op) -> str | None:
    """Why `selection` should run on the host after all, as words that follow its name; None if it need not."""
    users = _users_of_its_sizes(selection, cluster)
    if on_host := next((op for op in users if is_marked(op) or marked_ancestor(op)), None):
        return f"has a result whose shape depends on the data, and {on_host.name} takes that on the host"
    # A shape that the host measures cannot be compiled with. And the types may only lack the size of a batch.
    if not any(map(Measures.holds_for, users)) and (refuser := next((op for op in users if not _pads(op)), None)):
        return f"has a result whose shape depends on the data, which {refuser.name} cannot take on the device"
    return None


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
