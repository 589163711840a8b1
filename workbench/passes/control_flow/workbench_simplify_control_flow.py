from workbench.analysis.side_effects import is_erasable, is_pure
from workbench.ir import Function, Op, Value
from workbench.ops.control_flow import Branch, Loop
from workbench.ops.rewiring import erase_carried, erase_unused_yields
from workbench.passes import FunctionPass, Pattern, apply_patterns, pattern, register_pass
from workbench.passes.control_flow.list_folding import fold_fixed_length, fold_popped_constant


@register_pass("workbench-simplify-control-flow")
class SimplifyControlFlow(FunctionPass):
    """Drop what branches and loops compute for nothing, and fold the lengths and items of lists that never change.

    TensorFlow's `canonicalize` leaves these. A gradient's loops are full of them, and XLA could not size their lists.

    Before:
        func.func @main(%p: tensor<i1>, %x: tensor<f32>) -> tensor<f32> {
          %0:2 = "tf.IfRegion"(%p) ({
            %sine = "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
            %cosine = "tf.Cos"(%x) : (tensor<f32>) -> tensor<f32>
            "tf.Yield"(%sine, %cosine) : (tensor<f32>, tensor<f32>) -> ()
          }, {
            "tf.Yield"(%x, %x) : (tensor<f32>, tensor<f32>) -> ()
          }) {is_stateless = true} : (tensor<i1>) -> (tensor<f32>, tensor<f32>)
          return %0#0 : tensor<f32>
        }

    After:
        func.func @main(%p: tensor<i1>, %x: tensor<f32>) -> tensor<f32> {
          %0 = "tf.IfRegion"(%p) ({
            %sine = "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
            "tf.Yield"(%sine) : (tensor<f32>) -> ()
          }, {
            "tf.Yield"(%x) : (tensor<f32>) -> ()
          }) {is_stateless = true} : (tensor<i1>) -> tensor<f32>
          return %0 : tensor<f32>
        }
    """

    def run(self, function: Function) -> None:
        patterns = [
            Pattern(Branch.names(), drop_unused_branch_results),
            Pattern(Loop.names(), drop_unused_loop_values),
            fold_fixed_length,
            fold_popped_constant,
        ]
        if any(function.walk(*(name for each in patterns for name in each.op_names))):
            apply_patterns(function, [erase_needless_op, *patterns])


def _is_removable(op: Op) -> bool:
    """Return whether `op` may go once its results are unused."""
    return op.next is not None and (is_pure(op) if op.has(Branch) or op.has(Loop) else is_erasable(op))


@pattern()
def erase_needless_op(op: Op) -> None:
    if not op.is_used and _is_removable(op):
        op.erase("nothing uses it, and it has no effect")


def drop_unused_branch_results(op: Op) -> None:
    if op.regions:
        erase_unused_yields(op)


def drop_unused_loop_values(op: Op) -> None:
    """A value may be used in the loop, and yet serve nothing but its own next value."""
    loop = Loop.cast(op)
    if not op.regions or all(result.is_used for result in op.results) or loop.forwarded != loop.condition.arguments:
        return
    blocks, following = loop.blocks, loop.body.terminator.operands
    ops = [inner for block in blocks for inner in block.ops_without_terminator]
    needed: set[Op | int] = set()
    pending: list[Op | int] = [result.index for result in op.results if result.is_used]
    pending += [inner for inner in ops if not _is_removable(inner)]

    def require(*values: Value) -> None:
        pending.extend(value.op or value.index for value in values if value.block in blocks)

    require(loop.condition.terminator.operands[0])
    for item in pending:
        if item not in needed:
            needed.add(item)
            if isinstance(item, int):
                require(following[item])
            else:
                require(*item.inputs)
    unused = [index for index in range(len(following)) if index not in needed]
    erase_carried(op, unused, [inner for inner in ops if inner not in needed])
