from workbench.analysis.side_effects import is_erasable
from workbench.dialects.tf.constants import cast_if_needed
from workbench.dialects.tf_device import Cluster, Launch
from workbench.ir import Function, Module
from workbench.ir.inlining import erase_unused_functions, inline_all, splice
from workbench.ops.control_flow import Call
from workbench.ops.definition import Random
from workbench.ops.interfaces import Reports
from workbench.ops.xla_sampling import decide_sampling
from workbench.passes import ModulePass, register_pass


@register_pass("workbench-flatten-program")
class FlattenProgram(ModulePass):
    """Make a device program one function, and drop what a device does not do.

    Every call is inlined, `tf._noinline` or not, since each may see other shapes. Asserts and prints are dropped
    with a warning: put them under outside compilation to keep them.

    Before:
        func.func @main(%ok: tensor<i1>, %x: tensor<f32>) -> tensor<f32> {
          "tf.Assert"(%ok, %x) : (tensor<i1>, tensor<f32>) -> ()
          %0 = func.call @root(%x) : (tensor<f32>) -> tensor<f32>
          return %0 : tensor<f32>
        }
        func.func private @root(%x: tensor<f32>) -> tensor<f32> attributes {tf._noinline = true} {
          %0 = "tf.Sqrt"(%x) : (tensor<f32>) -> tensor<f32>
          return %0 : tensor<f32>
        }

    After:
        func.func @main(%ok: tensor<i1>, %x: tensor<f32>) -> tensor<f32> {
          %0 = "tf.Sqrt"(%x) : (tensor<f32>) -> tensor<f32>
          return %0 : tensor<f32>
        }
    """

    def run(self, module: Module) -> None:
        main = module.entry()
        decide_sampling([main])
        inline_all(main, lambda op: call.callee if (call := Call.of(op)) else None, cast_if_needed)
        for wrapper in main.walk(Launch, Cluster):
            splice(wrapper, wrapper.body, "its body takes its place", cast_if_needed)
        for op in main.walk(*Reports.names()):
            op.report("warning", f"'{op.name}' op does nothing on the device; use outside compilation to keep it")
            op.replace_with(op.operands[: len(op.results)], "a device can neither fail nor print")
        erase_unused_ops(main)
        erase_unused_functions(main)


def erase_unused_ops(function: Function) -> None:
    for op in reversed(list(function.walk())):
        if op.is_used or op is op.block.last or op.dialect not in ("tf", "arith"):
            continue
        if op.name == "tf.NoOp" or is_erasable(op) or op.has(Random):
            op.erase("nothing uses it")
