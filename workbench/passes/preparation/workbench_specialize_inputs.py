from dataclasses import dataclass

from workbench.dialects import tf
from workbench.dialects.tf.types import quantized_as
from workbench.dialects.tf_executor import FETCH, YIELD
from workbench.ir import Builder, Module, Type, Value, parse_type
from workbench.passes import ModulePass, register_pass
from workbench.xla.signatures import is_pure_stablehlo, refine_shapes


@register_pass("workbench-specialize-inputs")
@dataclass(frozen=True)
class SpecializeInputs(ModulePass):
    """Narrow the entry function's argument types to those of the inputs that it will be run on.

    In a StableHLO module, all other shapes then follow from those, and its shape assertions are checked.

    Before:
        // options: types=tensor<4xf32>
        func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
          return %x : tensor<?xf32>
        }

    After:
        func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
          return %x : tensor<4xf32>
        }
    """

    types: tuple[str, ...] = ()
    entry: str = ""

    def run(self, module: Module) -> None:
        function = module.entry(self.entry or None)
        if len(self.types) > len(function.arguments):
            raise function.error(f"takes {len(function.arguments)} arguments, not {len(self.types)}")
        types = list(function.signature.inputs)
        for argument, given in zip(function.arguments, map(parse_type, self.types), strict=False):
            if (refined := tf.most_refined(argument.type, quantized_as(given, argument.type))) is None:
                raise function.error(f"takes a {argument.type} as argument {argument.index}, not a {given}")
            types[argument.index] = refined
        if is_pure_stablehlo(module):
            refine_shapes(function, [type_.static_shape for type_ in types])
            return
        for argument, type_ in zip(function.arguments, types, strict=True):
            _retype(argument, type_)
        function.update_signature()


def _retype(value: Value, type_: Type) -> None:
    """tf ops take any compatible type. Islands and graphs pass the new one on, and other users get the old one."""
    old, value.type = value.type, type_
    for user, index in value.uses if old is not type_ else ():
        if user.name in (FETCH, YIELD) and user.parent:
            _retype(user.parent.results[index], type_)
        elif user.dialect not in ("tf", "tf_executor") and user.name != "func.return":
            user.set_operand(index, tf.cast(Builder.before(user), value, old))
