from collections.abc import Sequence
from dataclasses import dataclass

from workbench.dialects.tf import most_refined
from workbench.ir import Function, Module, TensorType, UnsupportedError, WorkbenchError
from workbench.passes import ModulePass, register_pass
from workbench.passes.shapes.refinement import Refinement


@register_pass("tf-shape-inference")
@dataclass(frozen=True)
class InferShapes(ModulePass):
    """Refine the types of values and functions as far as TensorFlow does.

    Types pass into functions that have one user, out of branches that agree, and back from the writes to a list or a
    variable. An op of another dialect gets its operand's old type through a cast, and a cast before a return goes. A
    commutative op gets its constant operand last. `workbench-prove-shapes` finds more, and changes only types.

    `input-arg-shapes` gives the argument shapes of `main`, as in `8,?:3` for two; `*` is any shape. `max-iterations`
    limits the sweeps over a function. `enable-stablehlo-propagation` is refused if there is a `tf.XlaCallModule`,
    whose module this pass never rewrites.

    Before:
        func.func @main(%x: tensor<?x3xf32>, %w: tensor<3xf32>) -> tensor<*xf32> {
          %0 = "tf.AddV2"(%x, %w) : (tensor<?x3xf32>, tensor<3xf32>) -> tensor<*xf32>
          return %0 : tensor<*xf32>
        }

    After:
        func.func @main(%x: tensor<?x3xf32>, %w: tensor<3xf32>) -> tensor<?x3xf32> {
          %0 = "tf.AddV2"(%x, %w) : (tensor<?x3xf32>, tensor<3xf32>) -> tensor<?x3xf32>
          return %0 : tensor<?x3xf32>
        }
    """

    max_iterations: int = 10
    input_arg_shapes: str = ""
    enable_stablehlo_propagation: bool = False

    def run(self, module: Module) -> None:
        if self.input_arg_shapes:
            _refine_arguments(_main(module), self.input_arg_shapes.split(":"))
        for op in module.walk("tf.XlaCallModule") if self.enable_stablehlo_propagation else ():
            raise op.error("cannot have its module refined; leave out enable-stablehlo-propagation", UnsupportedError)
        Refinement(module, self.max_iterations).run()


def _main(module: Module) -> Function:
    if not any(function.symbol == "main" or "tf.entry_function" in function for function in module.functions):
        raise module.error("has no function @main, whose arguments input-arg-shapes would describe")
    return module.entry()


def _refine_arguments(function: Function, spellings: Sequence[str]) -> None:
    if len(spellings) != len(function.arguments):
        raise function.error(f"takes {len(function.arguments)} arguments, but input-arg-shapes has {len(spellings)}")
    for argument, text in zip(function.arguments, spellings, strict=True):
        sizes = text.split(",") if text not in ("", "*") else []
        if not all(size in ("?", "-1") or size.isdecimal() for size in sizes):
            raise WorkbenchError(f"'{text}' in input-arg-shapes is not a shape such as 8,?,3")
        shape = None if text == "*" else [int(size) if size.isdecimal() else None for size in sizes]
        if (refined := most_refined(argument.type, TensorType(shape, argument.type.element))) is None:
            raise function.error(f"takes a {argument.type} as argument {argument.index}, which cannot be [{text}]")
        argument.type = refined
    function.update_signature()
