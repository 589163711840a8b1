from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from workbench.dialects.tf import VARIANT, most_refined
from workbench.ir import Function, Module, TensorType, WorkbenchError
from workbench.passes import ModulePass, register_pass
from workbench.passes.simplification.shapes.containers import Guesses
from workbench.passes.simplification.shapes.functions import Functions
from workbench.passes.simplification.shapes.knowledge import Known, as_declared, either, only_type
from workbench.passes.simplification.shapes.retyping import retype
from workbench.passes.simplification.shapes.walk import Walk

_MAX_GUESSES = 64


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


def infer_shapes(module: Module, max_iterations: int = 10) -> None:
    functions = Functions(module)
    inputs: dict[Function, Sequence[Known]] = {}
    cache: dict[object, list[Known]] = {}
    for _ in range(max_iterations):
        walk = _proven_walk(functions, inputs, cache)
        has_changed = retype(module, {value: item.type for value, item in walk.known.items()}, walk.agreements)
        previous, inputs = inputs, _shared_inputs(walk)
        if inputs == previous and not (has_changed and walk.has_postponed):
            return


def _proven_walk(
    functions: Functions, inputs: dict[Function, Sequence[Known]], cache: dict[object, list[Known]]
) -> Walk:
    """A walk whose guesses about containers all hold; failing that, one without guesses."""
    guesses = Guesses()
    for _ in range(_MAX_GUESSES):
        walk = Walk(functions, inputs, guesses, cache)
        if not walk.containers.made or not guesses.revise(walk.containers, walk.known.values()):
            return walk
    return Walk(functions, inputs, Guesses(), cache)


def _shared_inputs(walk: Walk) -> dict[Function, Sequence[Known]]:
    """What all callers agree on, for each function whose signature says less."""
    found: dict[Function, Sequence[Known]] = {}
    for function, passed in walk.inputs.items():
        if function in walk.functions.internal:
            common = [reduce(either, choices) for choices in zip(*passed.values(), strict=True)]
            # A container's item type may be a guess that was proven without the writes in this function.
            common = [only_type(TensorType(c.type.shape, VARIANT)) if c.sources else c for c in common]
            common = list(map(as_declared, common, function.signature.inputs))
            if common != list(map(only_type, function.signature.inputs)):
                found[function] = common
    return found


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
