"""The collectives of a `MirroredStrategy` graph, which holds one copy of the step for each device.

The copies of a collective wait for each other, so no order of the ops would do. They become ordinary arithmetic.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import reduce
from graphlib import CycleError, TopologicalSorter

import numpy as np
from numpy.typing import DTypeLike

from workbench.analysis.devices import DeviceName, parse_device
from workbench.dialects.tf import constant_value
from workbench.dialects.tf_executor import Graph, Island
from workbench.ir import Builder, Dense, Module, Op, Type, Value

_GATHER, _NCCL = "tf.CollectiveGatherV2", "tf.NcclAllReduce"
_MERGING_OPS = {"add": "AddV2", "sum": "AddV2", "mul": "Mul", "prod": "Mul", "min": "Minimum", "max": "Maximum"}


def resolve_mirrored_collectives(module: Module) -> set[tuple[str | None, int | None]]:
    """Compute once each all-reduce and all-gather whose members are all in one graph. Others are left alone.

    Returns the type and the number of each device that TensorFlow would need to run those collectives.
    """
    devices: set[str] = set()
    for graph in module.walk(Graph):
        groups: defaultdict[tuple[int, Hashable], dict[str, list[Op]]] = defaultdict(dict)
        for op in graph.walk("tf.CollectiveReduceV2", _GATHER, _NCCL):
            if isinstance(op.parent, Island) and op.parent.wrapped and (group := _group_of(op)):
                groups[group].setdefault(op.get("device", ""), []).append(op)
        whole = [own for (size, _), own in groups.items() if len(own) == size > 1]
        whole = [own for own in whole if len({tuple(op.name for op in ops) for ops in own.values()}) == 1]
        for by_device in whole:
            devices.update(by_device)
            # Instance keys are known only at run time, but every device issues its collectives in the same order.
            for members in zip(*(by_device[device] for device in sorted(by_device, key=_rank)), strict=True):
                _resolve(members)
        if whole:
            _sort(graph)
    return {(name.type, name.id) for name in (parse_device(device) or DeviceName() for device in devices)}


def _group_of(op: Op) -> tuple[int, Hashable] | None:
    """Return the size of the op's group and what identifies it, if those are constants."""
    if op.name == _NCCL:
        return op["num_devices"], op["shared_name"]
    islands = [operand.op for operand in op.operands[1:3] if isinstance(operand.op, Island)]
    values = [constant_value(island.yielded[0]) for island in islands]
    match [value.item() for value in values if value is not None and value.size == 1]:
        case [size, key]:
            return size, key
    return None


def _rank(device: str) -> tuple[int, int]:
    name = parse_device(device) or DeviceName()
    return name.task or 0, name.id or 0


def _resolve(members: Sequence[Op]) -> None:
    first, shares = members[0], [member.operands[0] for member in members]
    assert first.parent is not None
    builder, type_ = Builder.before(first.parent, members), first.result.type

    def node(name: str, operands: Sequence[Value], result: Type | None = None, **attributes: object) -> Value:
        op = builder.op(name, operands, [result or type_], attributes)
        return Island.build(builder, [op], op.results).outputs[0]

    def constant(value: int, dtype: DTypeLike | None) -> Value:
        dense = Dense(np.array(value, dtype))
        return node("tf.Const", [], dense.type, value=dense)

    if first.name == _GATHER:
        combined = node("tf.ConcatV2", [*shares, constant(0, np.int32)])
    else:
        if (reduction := str(first.get("merge_op") or first.get("reduction")).lower()) not in _MERGING_OPS:
            raise first.error(f"has the unknown reduction '{reduction}'")
        combined = reduce(lambda left, right: node(f"tf.{_MERGING_OPS[reduction]}", [left, right]), shares)
        if first.get("final_op") == "Div":
            combined = node("tf.Div", [combined, constant(len(members), type_.dtype)])
    for member in members:
        placement = {"device": member.get("device", "")}
        member.replace_with(Builder.before(member).op("tf.Identity", [combined], member.result_types, placement))


def _sort(graph: Graph) -> None:
    """Put each node after those that it needs."""
    inputs = {node: node.inputs for node in graph.body.ops_without_terminator}
    needs = {node: [used.op for used in own if used.op and used.block is graph.body] for node, own in inputs.items()}
    try:
        graph.body.extend(list(TopologicalSorter(needs).static_order()), before=graph.fetch)
    except CycleError:
        raise graph.error("has devices that issue their collectives in different orders, and would never end") from None
