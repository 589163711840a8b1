"""Taking islands apart, and checking that a function is ready to become a graph of nodes."""

from collections.abc import Iterable, Sequence

from workbench.dialects.tf_executor import CONTROL, YIELD, Graph, Island
from workbench.ir import Block, Builder, Function, Module, Op, Value


def only_graph(function: Function) -> Graph:
    if (graph := Graph.of(function)) is None or len(function.blocks) > 1:
        raise function.error(
            "must hold one tf_executor.graph and nothing else; see tf-functional-to-executor-conversion"
        )
    return graph


def exportable_graphs(module: Module) -> list[Graph]:
    """The graph of each function, or an error unless each of their islands is a single op."""
    graphs = []
    for function in module.walk(Function):
        if len(function.blocks) != 1:
            raise function.error("cannot be exported: it needs a body of exactly one block")
        if not isinstance(first := function.body.first, Graph):
            raise (first or function).error("cannot be exported: it is outside a tf_executor.graph")
        graphs.append(only_graph(function))
        for island in islands_of(first):
            if island.wrapped is None:
                raise island.error("cannot be exported: it must hold one op, and yield exactly that op's results")
    return graphs


def islands_of(graph: Graph) -> list[Island]:
    return [op for op in graph.body.ops if isinstance(op, Island)]


def isolate(op: Op, before: Op, controls: Iterable[Value] = ()) -> Island:
    """Move `op` into an island of its own, whose outputs its users read from now on."""
    body = Block()
    island = Builder.before(before, op).typed(Island, controls, [*op.result_types, CONTROL], regions=[body])
    body.append(op)
    for result, output in zip(op.results, island.results, strict=False):
        for user, index in result.uses:  # Not `replace_uses`: the island does not replace the op.
            user.set_operand(index, output)
    Builder.at_end(body, op).op(YIELD, op.results)
    return island


def fill_empty(island: Island) -> None:
    """Give an island without ops the one that forwards what it yields."""
    yielded, terminator = island.yielded, island.body.terminator
    name = "tf.NoOp" if not yielded else "tf.Identity" if len(yielded) == 1 else "tf.IdentityN"
    terminator.operands = Builder.before(terminator, island).op(name, yielded, terminator.operand_types).results


def is_empty(island: Island) -> bool:
    return island.body.first is island.body.last


def dissolve(island: Island, outputs: Sequence[Value], controls: Sequence[Value]) -> None:
    """Erase `island`. Its users read `outputs`, and those that waited for it wait for `controls`."""
    for output, value in zip(island.outputs, outputs, strict=True):
        output.replace_uses(value)
    if len(controls) == 1:
        island.control.replace_uses(controls[0])
    for user in island.control.users:
        user.operands = [new for old in user.operands for new in (controls if old is island.control else [old])]
    island.erase()


def split(island: Island) -> None:
    """Make an island of each op. Only data orders them, until tf-executor-update-control-dependencies runs."""
    if is_empty(island):
        fill_empty(island)
    elif island.wrapped is None:
        pieces = [isolate(op, island, island.operands) for op in island.body.ops_without_terminator]
        dissolve(island, island.yielded, [piece.control for piece in pieces])


def set_controls(node: Op, controls: Iterable[Value]) -> None:
    """Replace the control operands of an island or a fetch."""
    node.operands = [*(operand for operand in node.operands if operand.type is not CONTROL), *controls]


def input_nodes(node: Op) -> list[Op]:
    """The other ops of its graph that `node` reads or waits for, each once."""
    block, values = node.block, node.operands
    if isinstance(node, Island) and (op := node.wrapped) and not op.regions:  # Nearly all are.
        values += op.operands
    else:
        values += tuple(node.captured_values())
    return list(dict.fromkeys([value.op for value in values if value.op and value.op.block is block]))
