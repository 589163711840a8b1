from collections.abc import Sequence

from workbench.analysis.resource_aliases import ResourceAliases
from workbench.dialects import tf
from workbench.dialects.tf.execution import COMPILE
from workbench.dialects.tf.variables import used_handles
from workbench.dialects.tf_device import Launch, Replicate, wrap
from workbench.ir import Block, Builder, Function, Module, Op, Value
from workbench.ir.inlining import splice
from workbench.passes import FunctionPass, register_pass


@register_pass("tf-embedding-program-key")
class PassEmbeddingProgramKey(FunctionPass):
    """Give the ops that cut embedding ids into minibatches the key of the compiled program, in place of a constant.

    The key is that of the last compile op before such an op. If there is none, the op moves after the next one, with
    all that depends on it.

    Before:
        func.func @main() {
          %none = "tf.Const"() {value = dense<""> : tensor<3x!tf_type.string>} : () -> tensor<3x!tf_type.string>
          "tf.CutIds"(%none) {mini_batch_splits = ""} : (tensor<3x!tf_type.string>) -> ()
          %status, %key = "tf._TPUCompileMlir"() {metadata = "", mlir_module = ""} : () -> (tensor<!tf_type.string>, tensor<3x!tf_type.string>)
          return
        }

    After:
        func.func @main() {
          %none = "tf.Const"() {value = dense<""> : tensor<3x!tf_type.string>} : () -> tensor<3x!tf_type.string>
          %status, %key = "tf._TPUCompileMlir"() {metadata = "", mlir_module = ""} : () -> (tensor<!tf_type.string>, tensor<3x!tf_type.string>)
          "tf.CutIds"(%key) {mini_batch_splits = ""} : (tensor<3x!tf_type.string>) -> ()
          return
        }
    """

    def run(self, function: Function) -> None:
        for op in list(filter(_lacks_key, function.walk())):
            ops = [other for other in function.walk() if other is op or other.name == COMPILE]
            if len(ops) == 1:
                raise op.error(f"needs a program key, but its function has no {COMPILE}")
            place = ops.index(op)
            compile_op = ops[place - 1 if place else 1]
            block = next(outer.block for outer in (op, *op.ancestors()) if outer.block.contains(compile_op))
            if not place:
                _delay(op, compile_op, block)
            op.set_operand(0, _key_in(block, compile_op))


def _lacks_key(op: Op) -> bool:
    is_marked = "mini_batch_splits" in op or "mini_batch_in_csr" in op
    return is_marked and bool(op.operands) and tf.is_constant(op.operands[0])


def _key_in(block: Block, compile_op: Op) -> Value:
    """The program key as a value of `block`, handed out through the ops around `compile_op`."""
    if len(compile_op.results) < 2:
        raise compile_op.error("gives no program key")
    key = compile_op.results[1]
    while key.block is not block:
        holder, terminator = key.block.parent, key.block.terminator
        if not isinstance(holder, Launch | Replicate):
            raise compile_op.error("is inside a region from which its program key cannot reach the embedding ops")
        copies = holder.n if isinstance(holder, Replicate) else 1
        if key not in terminator.operands:
            terminator.operands = [*terminator.operands, key]
            holder.add_results([key.type] * copies)
        key = holder.results[terminator.operands.index(key) * copies]
    return key


def _delay(op: Op, compile_op: Op, block: Block) -> None:
    """Move `op` and its dependents after `compile_op`. Both are in `block`, at some depth."""
    if isinstance(launch := op.parent, Launch) and launch.block is block:
        _split(launch, _with_dependents(op, launch.body.ops_without_terminator))
    first, last = block.ancestor_of(op), block.ancestor_of(compile_op)
    assert first is not None and last is not None
    moved = _with_dependents(first, block.ops[: block.ops.index(last) + 1])
    if last in moved:
        raise op.error("needs the key of a program that cannot be compiled before it has run")
    block.extend(moved, before=last.next)


def _with_dependents(first: Op, ops: Sequence[Op]) -> list[Op]:
    """`first`, and those of `ops` after it that use its results or its resources, directly or not."""
    aliases = ResourceAliases(Module.around(first))
    found, handles = {first: None}, used_handles(first)
    for op in ops[ops.index(first) + 1 :]:
        shares = any(aliases.may_alias(own, other) for own in used_handles(op) for other in handles)
        if shares or any(value.op in found for value in op.inputs):
            found[op] = None
            handles += used_handles(op)
    return list(found)


def _split(launch: Launch, later: Sequence[Op]) -> None:
    """Replace `launch` by two, of which the second has the ops `later`."""
    earlier = [op for op in launch.body.ops_without_terminator if op not in later]
    if earlier:
        builder, attributes = Builder.after(launch), launch.attributes
        splice(launch, launch.body, "some of its ops have to wait for the program key")
        for ops in earlier, later:
            wrap(Launch, builder, ops, attributes)
