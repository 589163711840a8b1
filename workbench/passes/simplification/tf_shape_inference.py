from collections.abc import Sequence
from dataclasses import dataclass

from workbench.dialects.tf import most_refined
from workbench.ir import Function, Module, TensorType, WorkbenchError
from workbench.passes import ModulePass, register_pass
from workbench.passes.shapes.inference import infer_shapes


@register_pass("tf-shape-inference")
@dataclass(frozen=True)
class InferShapes(ModulePass):
    """Refine the types of values and functions to all that follows from the arguments and the constants.

    It looks through calls, branches, loops, variables, tensor lists and optionals, and evaluates shape arithmetic
    on the way. Only types change. A value whose shape differs between iterations or branches keeps what they share.

    `input-arg-shapes` gives the entry function's argument shapes, as in `8,?:3` for two; `*` is any shape.
    `max-iterations` limits the rounds in which functions with several callers learn of their arguments.

    Before:
        func.func @main(%x: tensor<?x3xf32>, %w: tensor<3x5xf32>) -> tensor<*xf32> {
          %0 = "tf.MatMul"(%x, %w) : (tensor<?x3xf32>, tensor<3x5xf32>) -> tensor<*xf32>
          return %0 : tensor<*xf32>
        }

    After:
        func.func @main(%x: tensor<?x3xf32>, %w: tensor<3x5xf32>) -> tensor<?x5xf32> {
          %0 = "tf.MatMul"(%x, %w) : (tensor<?x3xf32>, tensor<3x5xf32>) -> tensor<?x5xf32>
          return %0 : tensor<?x5xf32>
        }
    """

    max_iterations: int = 10
    input_arg_shapes: str = ""

    def run(self, module: Module) -> None:
        if self.input_arg_shapes:
            _refine_arguments(module.entry(), self.input_arg_shapes.split(":"))
        infer_shapes(module, self.max_iterations)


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
