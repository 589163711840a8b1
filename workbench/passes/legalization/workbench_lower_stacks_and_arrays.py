from workbench.ir import Module
from workbench.ops.stores import StackOp, StoreOp, TensorArrayOp
from workbench.passes import ModulePass, expand, register_pass
from workbench.passes.legalization.workbench_flatten_program import erase_unused_ops
from workbench.passes.resources.store_decomposition import StoreDecomposer


@register_pass("workbench-lower-stacks-and-arrays")
class LowerStacksAndArrays(ModulePass):
    """Make plain tensors of the stacks and TensorArrays of a device program.

    This runs `tf-tensor-array-ops-decomposition` and `tf-stack-ops-decomposition`, and lifts the variables that they
    leave. Shapes are inferred in between, since the items of one array may be computed from those of another.

    Before:
        !stack = tensor<!tf_type.resource>
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %limit = "tf.Const"() {value = dense<4> : tensor<i32>} : () -> tensor<i32>
          %stack = "tf.StackV2"(%limit) {elem_type = f32} : (tensor<i32>) -> !stack
          %same = "tf.StackPushV2"(%stack, %x) : (!stack, tensor<f32>) -> tensor<f32>
          return %same : tensor<f32>
        }

    After:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          return %x : tensor<f32>
        }
    """

    def run(self, module: Module) -> None:
        remaining = _count(module)
        if not remaining:
            return
        before = None
        while remaining and remaining != before:
            _apply(module, "workbench-prove-shapes", "canonicalize", "workbench-prove-shapes")
            for kind in TensorArrayOp, StackOp:
                StoreDecomposer(module, kind, defers=True).run()
            before, remaining = remaining, _count(module)
        # What is left cannot be decomposed, and these two say why.
        _apply(module, "tf-tensor-array-ops-decomposition", "tf-stack-ops-decomposition")
        _apply(module, "tf-resource-op-lifting-for-main-function", "workbench-prove-shapes")
        for cast in module.walk("tensor.cast"):
            cast.replace_with(cast.operands, "every shape of a device program is static")
        module.entry().update_signature()
        erase_unused_ops(module.entry())


def _count(module: Module) -> int:
    return sum(1 for _ in StoreOp.within(module))


def _apply(module: Module, *names: str) -> None:
    for step in expand(names):
        step.pass_.apply(module)
