from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from workbench.dialects import tf
from workbench.ir import Builder, Dense, Module
from workbench.ir.attribute_parser import AttributeParser
from workbench.passes import ModulePass, register_pass


@register_pass("workbench-specialize-values")
@dataclass(frozen=True)
class SpecializeValues(ModulePass):
    """Read constants in place of the arguments whose values the program is compiled for.

    Before:
        // options: arguments=0 values="dense<3> : tensor<i32>"
        func.func @main(%n: tensor<i32>) -> tensor<i32> {
          return %n : tensor<i32>
        }

    After:
        func.func @main(%n: tensor<i32>) -> tensor<i32> {
          %three = "tf.Const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
          return %three : tensor<i32>
        }
    """

    arguments: tuple[int, ...] = ()
    values: str = ""

    @staticmethod
    def of(constants: Mapping[int, NDArray[Any]]) -> SpecializeValues:
        return SpecializeValues(tuple(constants), ", ".join(Dense(array).text for array in constants.values()))

    def run(self, module: Module) -> None:
        function = module.entry()
        values = AttributeParser(f"{{values = [{self.values}]}}", "values").dictionary()["values"]
        if len(values) != len(self.arguments) or not all(isinstance(value, Dense) for value in values):
            raise function.error(f"needs a dense constant in 'values' for each of {len(self.arguments)} arguments")
        builder = Builder.at_start(function.body, function)
        for index, value in zip(self.arguments, values, strict=True):
            argument = function.arguments[index] if 0 <= index < len(function.arguments) else None
            if argument is None or not tf.are_cast_compatible(argument.type, value.type):
                raise function.error(f"has no argument {index} that could be a {value.type}")
            constant = builder.op("tf.Const", [], [value.type], {"value": value})
            constant.explain(f"it is argument {index}, whose value the program needs at compile time")
            argument.replace_uses(tf.cast(builder, constant.result, argument.type))
