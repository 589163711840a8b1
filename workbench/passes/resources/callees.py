"""The functions that control flow runs, and making them safe to edit."""

from collections import Counter

from workbench.dialects.calls import CALLERS, called_functions, passed_operands
from workbench.ir import Function, Module, Op, Symbol, Value


def functions_of(op: Op) -> list[Function]:
    """What `op` runs, in the order of its attributes; nothing if one of them is only declared."""
    functions = called_functions(op) or []
    for function in functions:
        if len(function.regions[0].blocks) > 1:
            raise function.error("must have a single block for its variables to be lifted")
    return functions


def set_inputs(op: Op, inputs: list[Value]) -> None:
    op.operands = [*op.operands[: len(op.operands) - len(passed_operands(op))], *inputs]


class Copier:
    """Copies a function before it is edited for one op, if other ops use it too."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.references: Counter[str] = Counter()
        self.count(module)

    def count(self, scope: Op) -> None:
        self.references.update(symbol for op in scope.walk() for symbol in op.attributes.symbols)

    def copy(self, function: Function, suffix: str) -> Function:
        copy = function.clone()
        copy.update({"sym_name": function.symbol + suffix, "sym_visibility": "private"})
        self.count(copy)
        return self.module.add(copy)

    def own_functions(self, op: Op) -> list[Function]:
        """The functions of `op`, after making sure that nothing else uses them."""
        shared, owned = functions_of(op), []
        for function in shared:
            if self.references[function.symbol] > 1 or function in owned:
                function = self.copy(function, "_lifted")
                self.references[function.symbol] = 1
            owned.append(function)
        self.references.subtract({function.symbol for function in shared if function not in owned})
        symbols = [Symbol(function.symbol) for function in owned]
        is_case = op.name == "tf.Case"
        op.update({"branches": symbols} if is_case else dict(zip(CALLERS[op.name], symbols, strict=True)))
        return owned
