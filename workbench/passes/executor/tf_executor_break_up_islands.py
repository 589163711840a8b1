from collections.abc import Sequence

from workbench.analysis.side_effects import SideEffects
from workbench.dialects.tf_executor import Island
from workbench.ir import Module, Op, Value
from workbench.ops.control_flow import Branch, Caller, Loop
from workbench.passes import ModulePass, register_pass
from workbench.passes.executor.islands import dissolve, fill_empty, is_empty, islands_of, isolate, only_graph

_Predecessors = dict[Op, list[Op]]


@register_pass("tf-executor-break-up-islands")
class BreakUpIslands(ModulePass):
    """Give each op an island of its own, with control edges that keep every order that mattered.

    Before:
        func.func @main(%text: tensor<!tf_type.string>) {
          tf_executor.graph {
            %done = tf_executor.island {
              "tf.PrintV2"(%text) : (tensor<!tf_type.string>) -> ()
              "tf.PrintV2"(%text) : (tensor<!tf_type.string>) -> ()
              tf_executor.yield
            }
            tf_executor.fetch %done : !tf_executor.control
          }
          return
        }

    After:
        func.func @main(%text: tensor<!tf_type.string>) {
          tf_executor.graph {
            %first = tf_executor.island wraps "tf.PrintV2"(%text) : (tensor<!tf_type.string>) -> ()
            %second = tf_executor.island(%first) wraps "tf.PrintV2"(%text) : (tensor<!tf_type.string>) -> ()
            tf_executor.fetch %second : !tf_executor.control
          }
          return
        }
    """

    def run(self, module: Module) -> None:
        effects = SideEffects(module)
        graphs = [only_graph(function) for function in module.functions]
        crowded = [island for graph in graphs for island in islands_of(graph) if island.wrapped is None]
        plans = {
            island: {op: effects.predecessors(op) for op in island.body.ops_without_terminator} for island in crowded
        }
        awaited: dict[Op, list[Value]] = {}
        # Last to first, so that the readers of an island's outputs are single ops by the time that it goes.
        for island, predecessors in reversed(plans.items()):
            if is_empty(island):
                fill_empty(island)
                continue
            done = _break_up(island, predecessors)
            for output in island.outputs:
                for user in output.users:
                    awaited.setdefault(island.block.ancestor_of(user) or user, []).append(done)
            dissolve(island, island.yielded, [done])
        for graph in graphs:
            late = [island.control for island in islands_of(graph) if _may_finish_late(island.wrapped)]
            awaited[graph.fetch] = [*reversed(late), *awaited.get(graph.fetch, [])]
        for node, controls in awaited.items():
            inputs = {operand.owner for operand in node.operands}
            added = [control for control in dict.fromkeys(reversed(controls)) if control.owner not in inputs]
            node.operands = [*node.operands, *added]


def _break_up(island: Island, predecessors: _Predecessors) -> Value:
    """Move the ops out, and return the control that says that all of them have run."""
    forwarded = [value.op.results[-1] for value in island.yielded if value.op and value.block is island.block]
    start = _joined([*island.operands, *forwarded], island)
    producers = {op: [value.op for value in op.operands if value.op in predecessors] for op in predecessors}
    followed = {other for others in predecessors.values() for other in others}
    followed |= {other for others in producers.values() for other in others if other and not _may_finish_late(other)}
    controls: dict[Op, Value] = {}
    for op, earlier in predecessors.items():
        inputs = [controls[other] for other in earlier] if earlier or producers[op] else start
        controls[op] = isolate(op, island, inputs).control
    return _joined([control for op, control in controls.items() if op not in followed], island)[0]


def _may_finish_late(op: Op | None) -> bool:
    """TensorFlow's runtime may hand on the results of control flow before its effects have happened."""
    return op is not None and op.has(Caller) and (op.has(Branch) or op.has(Loop)) and not op.get("is_stateless")


def _joined(controls: Sequence[Value], before: Island) -> Sequence[Value]:
    """At most one control that stands for all of `controls`."""
    if len(controls) <= 1:
        return controls
    return [isolate(Op.create("tf.NoOp", origin=before), before, controls).control]
