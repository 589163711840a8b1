from dataclasses import dataclass

from workbench.analysis.side_effects import is_erasable
from workbench.analysis.value_flow import bodies
from workbench.dialects import tf
from workbench.dialects.calls import PLAIN_CALLS
from workbench.dialects.tf.sampling import decide_sampling
from workbench.dialects.tf_device import Cluster, Launch
from workbench.ir import UNKNOWN, Block, Builder, Function, Module, Op, erase_all, reachable_functions
from workbench.ir.locations import CallSiteLocation
from workbench.kernels import is_random
from workbench.passes import ModulePass, register_pass

_UNCHECKED = ("tf.Assert", "tf.Print", "tf.PrintV2")


@register_pass("workbench-flatten-program")
@dataclass(frozen=True)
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
        inline_calls(main)
        for op in main.walk(*_UNCHECKED):
            op.report("warning", f"'{op.name}' op does nothing on the device; use outside compilation to keep it")
            op.replace_with(op.operands[: len(op.results)], "a device can neither fail nor print")
        erase_unused_ops(main)
        erase_unused_functions(main)


def inline_calls(function: Function) -> None:
    kinds = (*PLAIN_CALLS, Launch.NAME, Cluster.NAME)
    pending: list[tuple[Op, tuple[Block, ...]]] = [(op, (function.body,)) for op in function.walk(*kinds)]
    while pending:
        call, callers = pending.pop()
        if not (blocks := bodies(call)):
            raise call.error("calls a function that has no body")
        body = block = blocks[0]
        if body in callers:
            raise call.error("is recursive, which a device program cannot be")
        if call.name in PLAIN_CALLS:
            assert body.region is not None
            block = body.region.clone().block
            pending += [(op, (*callers, body)) for op in block.walk(*kinds)]
            for op in block.walk() if call.location is not UNKNOWN else ():
                op.location = CallSiteLocation(op.location, call.location)
        splice(call, block, "its body takes its place")


def splice(op: Op, block: Block, reason: str) -> None:
    """Replace `op` by the ops of `block`, whose arguments stand for its operands."""
    builder, terminator = Builder.before(op), block.terminator
    if len(block.arguments) > len(op.operands) or len(terminator.operands) != len(op.results):
        raise op.error("does not have the operands and results of what it calls")
    for argument, operand in zip(block.arguments, op.operands, strict=False):
        argument.replace_uses(operand)
    op.block.extend(block.ops_without_terminator, before=op)
    outputs = [
        tf.cast(builder, value, result.type) if any(user.dialect != "tf" for user in result.users) else value
        for value, result in zip(terminator.operands, op.results, strict=True)
    ]
    terminator.erase()
    op.replace_with(outputs, reason)


def erase_unused_ops(function: Function) -> None:
    for op in reversed(list(function.walk())):
        if op.is_used or op is op.block.last or op.dialect not in ("tf", "arith"):
            continue
        if op.name == "tf.NoOp" or is_erasable(op) or is_random(op):
            op.erase("nothing uses it")


def erase_unused_functions(main: Function) -> None:
    kept = {main, *reachable_functions([main])}
    functions = [op for op in Module.around(main).body.ops if isinstance(op, Function)]
    erase_all([function for function in functions if function not in kept], "the program no longer refers to it")
