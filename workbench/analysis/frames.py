"""The loops of a TensorFlow 1 graph. Its `Enter` and `Exit` nodes are the borders of nested frames."""

from __future__ import annotations

from dataclasses import dataclass, field
from graphlib import CycleError

from workbench.analysis.ordering import stable_order
from workbench.dialects.tf_executor import TOKEN, Graph
from workbench.dialects.tf_executor.ops import ENTER, EXIT, MERGE, SINK, SOURCE
from workbench.ir import Op, Value


@dataclass(eq=False)
class Frame:
    """The nodes that run once in each iteration of a loop; for the outermost frame, once."""

    parent: Frame | None = None
    enters: list[Op] = field(default_factory=list)
    exits: list[Op] = field(default_factory=list)
    members: list[Op | Frame] = field(default_factory=list)
    """Its nodes, exits included, and the frames directly inside it, each after all that it waits for."""


def inputs_of(member: Op | Frame) -> list[Value]:
    """Return the data and the control tokens that a node or a whole loop waits for."""
    nodes = member.enters if isinstance(member, Frame) else [member]
    return [value for node in nodes for value in node.inputs if value.type is not TOKEN]


def sink_of(source: Op) -> Op:
    """Return the `NextIteration.Sink` whose operand becomes the value of `source` in the next iteration."""
    if (sink := next((user for user in source.results[1].users if user.name == SINK), None)) is None:
        raise source.error("has no tf_executor.NextIteration.Sink")
    return sink


def frames_of(graph: Graph, nodes: list[Op]) -> Frame:
    """Return the outermost frame of `nodes`, which are in the order of `graph` and include all that they wait for."""
    root, loops = Frame(), dict[tuple[Frame, str], Frame]()
    gives_to: dict[Op | None, Frame] = {}
    """The frame in which a node's results arrive."""
    for node in nodes:
        if node.name == SOURCE:
            continue
        sources = [value.op for value in inputs_of(node) if value.block is graph.body]
        found = {gives_to[source] for source in sources if source in gives_to}
        if len(found) > 1:
            raise node.error("has inputs from different loops; a value enters one only through tf_executor.Enter")
        frame = gives_to[node] = found.pop() if found else root
        for source in sources:
            if source is not None and source not in gives_to:
                if node.name != MERGE or frame is root:
                    raise source.error("must lead to a tf_executor.Merge inside a loop")
                gives_to[source] = frame
                frame.members.append(source)
        if node.name == ENTER:
            if (key := (frame, node.require("frame_name", str))) not in loops:
                loops[key] = Frame(frame)
                frame.members.append(loops[key])
            gives_to[node] = loops[key]
            loops[key].enters.append(node)
            continue
        frame.members.append(node)
        if node.name == EXIT:
            if frame.parent is None:
                raise node.error("is in no loop")
            gives_to[node] = frame.parent
            frame.exits.append(node)
    if inside := next((value.op for value in graph.fetch.operands if gives_to.get(value.op, root) is not root), None):
        raise inside.error("is inside a loop, so the graph cannot fetch it")
    for frame in (root, *loops.values()):
        _sort(frame, graph)
    return root


def _sort(frame: Frame, graph: Graph) -> None:
    """Keep the order written, except that a loop waits for all its `Enter` nodes."""
    position: dict[Op | None, int] = {}
    for index, member in enumerate(frame.members):
        position.update(dict.fromkeys(member.exits if isinstance(member, Frame) else [member], index))
    awaited = [[position[value.op] for value in inputs_of(member) if value.op in position] for member in frame.members]
    try:
        frame.members = [frame.members[index] for index in stable_order(dict(enumerate(awaited)))]
    except CycleError:
        raise graph.error("has a loop that is entered with one of its own results") from None
