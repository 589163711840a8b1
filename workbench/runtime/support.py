"""Finding, before a run, everything that cannot be evaluated."""

from workbench.dialects.tf import is_variant
from workbench.dialects.tf_executor import Graph
from workbench.ir import Function, Module, Op, UnsupportedError, reachable_functions
from workbench.ir.registry import SPECS
from workbench.ops.control_flow import ControlFlow
from workbench.ops.definition import definition
from workbench.ops.interfaces import Forwards
from workbench.ops.support import refuse_embeddings, require_kernels
from workbench.runtime.graph_order import live_nodes
from workbench.runtime.rules import find_rule
from workbench.runtime.tensorflow_kernels import TensorFlowKernels, is_declared, is_installed


def require_support(entry: Function, trust_edges: bool = False, tensorflow: TensorFlowKernels | None = None) -> None:
    """Raise if `entry` can reach an op that nothing evaluates. With `tensorflow`, its kernels count."""
    functions = dict.fromkeys([entry, *reachable_functions([entry])])
    ops = [op for function in functions for op in function.walk()]
    if jump := next((op for op in ops if op.successors), None):
        raise jump.error("jumps to another block; only functions and regions of one block can run")
    unknown = dict.fromkeys(op for op in ops if not (find_rule(op) or definition(op.name).compute or _is_structure(op)))
    if not unknown:
        return
    for graph in ops:
        if isinstance(graph, Graph):
            for node in set(graph.body.ops_without_terminator).difference(live_nodes(graph, trust_edges)):
                for op in (node, *node.walk()):
                    unknown.pop(op, None)
    refuse_embeddings(unknown)
    strangers: dict[str, list[Op]] = {}
    for op in unknown:
        if op.dialect != "tf":
            strangers.setdefault(op.name, []).append(op)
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


def whose_kernel(op: Op) -> str:
    """Return, in words, whose kernel runs `op` on the host; nothing if it needs none, or there is none."""
    if op.dialect != "tf":
        return ""
    callers = [other for other in Module.around(op).walk() if other.attributes.symbols and _has_no_kernel(other)]
    if op.enclosing(Function) in reachable_functions(callers):
        return "TensorFlow's kernel, as part of a function that one of TensorFlow's kernels calls"
    if _has_no_kernel(op):
        return "TensorFlow's kernel, since the workbench has none" if is_declared(op) else ""
    if op.has(ControlFlow) or definition(op.name).compute is None:
        return ""
    if definition(op.name).family == "tables" and op.operands:
        return "the workbench's kernel if the table is static, and otherwise in TensorFlow's"
    if any(map(is_variant, op.operand_types)) and not op.has(Forwards):
        return "the workbench's kernel, or in TensorFlow's if that made its operand"
    return "the workbench's kernel"


def _has_no_kernel(op: Op) -> bool:
    return op.dialect == "tf" and not (find_rule(op) or definition(op.name).compute or op is op.block.last)


def _is_structure(op: Op) -> bool:
    """Return whether the op around `op` evaluates it: it ends a block, or is a node of a graph."""
    return op is op.block.last or (op.dialect == "tf_executor" and op.name in SPECS)
