"""Ways to make a module smaller. Each takes the ids of some targets; the verifier judges what comes out."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from workbench.analysis.side_effects import is_pure
from workbench.dialects import hlo, tf
from workbench.dialects.tf_device import Cluster, Launch
from workbench.dialects.tf_executor import Graph, Island, is_control
from workbench.ir import STRING, Builder, Function, Module, Op, Value, WorkbenchError, omit
from workbench.ir.inlining import erase_unused_functions, splice
from workbench.ops.control_flow import ControlFlow, Loop


class Cut(NamedTuple):
    targets: Callable[[Module, Function], list[int]]
    apply: Callable[[Collection[int], Module, Function], None]


def _is_structural(op: Op) -> bool:
    """Terminators go with their blocks, and an island's only op with its island."""
    parent = op.parent
    is_wrapped = isinstance(parent, Island) and parent.wrapped is op
    return op.next is None or is_wrapped or isinstance(op, Function | Graph)


def _op_ids(module: Module, entry: Function) -> list[int]:
    return [op.id for op in module.walk() if not _is_structural(op)]


def _removing(substitute: Callable[[Op, Value], Value]) -> Cut:
    def apply(ids: Collection[int], module: Module, entry: Function) -> None:
        for op in reversed([op for op in module.walk() if op.id in ids]):
            for result in op.results:
                if is_control(result):
                    for user in result.users:
                        user.operands = [operand for operand in user.operands if operand is not result]
                elif result.is_used:
                    result.replace_uses(substitute(op, result))
            op.erase()

    return Cut(_op_ids, apply)


def _available_value(op: Op, result: Value) -> Value:
    """One of the op's own inputs or of its function's arguments, so that data keeps flowing; else a constant."""
    function = op.enclosing(Function)
    nearby = [*op.inputs, *op.block.arguments, *(function.arguments if function else ())]
    alike = sorted((value for value in nearby if value.type is result.type), key=tf.is_constant)
    return alike[0] if alike else _constant(op, result)


def _last_input(op: Op, result: Value) -> Value:
    alike = [value for value in op.inputs if value.type is result.type]
    return alike[-1] if alike else _available_value(op, result)


def _constant(op: Op, result: Value) -> Value:
    type_ = result.type
    if type_.dtype is None:
        raise WorkbenchError(f"no constant can stand for a {type_}")
    if op.dialect == "hlo":
        return hlo.ones(Builder.before(op), type_)
    shape = [1 if size is None else size for size in type_.shape or ()]
    builder = Builder.before(op)
    value = tf.constant(builder, np.full(shape, b"" if type_.element is STRING else 1, type_.dtype))
    value.type = type_
    assert value.op is not None
    return Island.build(builder, [value.op], [value]).outputs[0] if isinstance(op, Island) else value


def _wrapper_ids(module: Module, entry: Function) -> list[int]:
    return [op.id for op in module.walk(Cluster, Launch, hlo.FUSION, *ControlFlow.names()) if op.regions]


def _unwrap(ids: Collection[int], module: Module, entry: Function) -> None:
    """Put the body of a cluster, a fusion, a loop or a first branch in its op's place."""
    for op in [op for op in module.walk() if op.id in ids]:
        splice(op, loop.body if (loop := Loop.of(op)) else op.body)


def _drop_outputs(indices: Collection[int], module: Module, entry: Function) -> None:
    graph = Graph.of(entry)
    entry.erase_returned(indices)
    if graph is not None:
        unused = [result.index for result in graph.results if not result.is_used]
        graph.fetch.operands = omit(graph.fetch.operands, unused)
        graph.erase_results(unused)


def _return_early(ids: Collection[int], module: Module, entry: Function) -> None:
    """Return the result of the first of these ops and nothing else, which cuts off all that follows."""
    op = next(op for op in entry.body.ops if op.id in ids)
    entry.body.terminator.operands = op.results[:1]
    entry.update_signature()


def sweep(module: Module, entry: Function) -> None:
    """Erase what nothing needs any more."""
    for op in reversed(list(module.walk())):
        is_dead = op.is_attached and not op.is_used and not _is_structural(op)
        parts = op.body.ops_without_terminator if is_dead and isinstance(op, Island) else [op]
        if is_dead and (op.dialect == "hlo" or all(map(is_pure, parts))):
            op.erase()
    erase_unused_functions(entry)


CUTS: Sequence[Cut] = (
    Cut(lambda module, entry: list(range(len(entry.returned))), _drop_outputs),
    _removing(_available_value),
    Cut(lambda module, entry: [op.id for op in entry.body.ops if op.results and op.next], _return_early),
    Cut(_wrapper_ids, _unwrap),
    _removing(_last_input),
    _removing(_constant),
)
