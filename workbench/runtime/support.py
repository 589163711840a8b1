"""Finding, before a run, everything that cannot be evaluated."""

from workbench.dialects.tf_executor import Graph
from workbench.ir import Function, Op, UnsupportedError, reachable_functions
from workbench.ops.definition import definition
from workbench.ops.support import require_kernels
from workbench.runtime.graph_order import live_nodes
from workbench.runtime.rules import find_rule
from workbench.runtime.tensorflow_kernels import TensorFlowKernels, is_declared, is_installed


def require_support(entry: Function, trust_edges: bool = False, tensorflow: TensorFlowKernels | None = None) -> None:
    """Raise if `entry` can reach an op that nothing evaluates. Only the host may use `tensorflow`."""
    functions = dict.fromkeys([entry, *reachable_functions([entry])])
    ops = [op for function in functions for op in function.walk()]
    if jump := next((op for op in ops if op.successors), None):
        raise jump.error("jumps to another block; only functions and regions of one block can run")
    unknown = dict.fromkeys(
        op for op in ops if not (find_rule(op) or definition(op.name).compute or op is op.block.last)
    )
    if not unknown:
        return
    for graph in ops:
        if isinstance(graph, Graph):
            for node in set(graph.body.ops_without_terminator).difference(live_nodes(graph, trust_edges)):
                for op in (node, *node.walk()):
                    unknown.pop(op, None)
    strangers: dict[str, list[Op]] = {}
    for op in unknown:
        if op.dialect != "tf":
            strangers.setdefault(op.name, []).append(op)
    if first := next((found[0] for found in strangers.values() if found[0].dialect == "tf_executor"), None):
        raise first.error(
            "is TensorFlow 1 control flow, which can be shown but not run; "
            "call tf.compat.v1.enable_control_flow_v2() before building the graph"
        )
    if strangers:
        first = next(iter(strangers.values()))[0]
        error = UnsupportedError(f"cannot run {', '.join(strangers)}", first.location, first.id)
        for name, found in strangers.items():
            error.note(f"the first '{name}' of {len(found)} is here", found[0])
        raise error
    try:
        require_kernels(entry, lambda op: op not in unknown or (tensorflow is not None and tensorflow.has_kernel(op)))
    except UnsupportedError as error:
        if tensorflow and not is_installed() and any(map(is_declared, unknown)):
            error.note("to run host ops in TensorFlow's own kernels: pip install 'tpu-workbench[tensorflow]'")
        raise
