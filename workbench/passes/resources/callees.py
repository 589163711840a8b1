"""The functions that control flow runs, and making them safe to edit."""

from collections import Counter

from workbench.ir import Function, Module, Op
from workbench.ir.symbols import add_private_copy, references_in
from workbench.ops.control_flow import Caller


def functions_of(op: Op) -> list[Function]:
    """What `op` runs, in the order of its attributes; nothing if one of them is only declared."""
    functions = Caller.cast(op).functions
    for function in functions:
        if len(function.blocks) > 1:
            raise function.error("must have a single block for its variables to be lifted")
    return functions


class Copier:
    """Copies a function before it is edited for one op, if other ops use it too."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.references = Counter(references_in(module))

    def copy(self, function: Function, suffix: str) -> Function:
        self.references.update(references_in(function))
        return add_private_copy(self.module, function, function.symbol + suffix)

    def own_functions(self, op: Op) -> list[Function]:
        """The functions of `op`, after making sure that nothing else uses them."""
        shared, owned = functions_of(op), []
        for function in shared:
            if self.references[function.symbol] > 1 or function in owned:
                function = self.copy(function, "_lifted")
                self.references[function.symbol] = 1
            owned.append(function)
        self.references.subtract({function.symbol for function in shared if function not in owned})
        Caller.cast(op).callees = owned
        return owned
