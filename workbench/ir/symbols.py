"""Who calls whom, and naming new functions."""

from collections.abc import Iterable, Iterator, Mapping

from workbench.ir.attributes import Symbol
from workbench.ir.core import Op
from workbench.ir.module import Function, Module
from workbench.ir.types import FunctionType


def resolve(op: Op, symbol: Symbol | str) -> Function:
    """The function that `op` means by `symbol`, or an error at `op`."""
    name = symbol if isinstance(symbol, str) else symbol.name
    if (function := Module.around(op).lookup(name)) is None:
        raise op.error(f"refers to @{name}, which the module does not define")
    function.require("function_type", FunctionType)  # A caller may be verified before the function is.
    return function


def callee(op: Op, attribute: str) -> Function:
    """The function that the attribute names: `callee(op, "then_branch")`."""
    return resolve(op, op.require(attribute, Symbol))


def referenced_functions(op: Op) -> list[Function]:
    """The defined functions that the attributes of `op` itself name."""
    if not op.attributes.symbols:
        return []
    return [function for function in map(Module.around(op).lookup, op.attributes.symbols) if function]


def reachable_functions(roots: Iterable[Op]) -> list[Function]:
    """The functions that `roots`, or ops nested in them, refer to, directly or not; nearest first."""
    found: dict[Function, None] = {}
    queue = list(roots)
    for holder in queue:
        for op in (holder, *holder.walk()):
            for function in referenced_functions(op):
                if function not in found:
                    found[function] = None
                    queue.append(function)
    return list(found)


def symbol_users(module: Module) -> dict[str, list[Op]]:
    """For each symbol that is referred to, the ops that do so."""
    users: dict[str, list[Op]] = {}
    for op in module.walk():
        for symbol in op.attributes.symbols:
            users.setdefault(symbol, []).append(op)
    return users


def rename_references(scope: Op, names: Mapping[str, str]) -> None:
    """Point references in `scope`, and in the ops nested in it, from old names to new ones."""
    for op in (scope, *scope.walk()):
        op.attributes = op.attributes.rename_symbols(names)


def free_symbol(module: Module, stem: str, suffixes: Iterator[int]) -> str:
    """Return `stem`, with the next of `suffixes` that makes it new if it is taken. MLIR has one sequence for a pass."""
    symbol = stem
    while symbol in module.body.symbols:
        symbol = f"{stem}_{next(suffixes)}"
    return symbol


def references_in(scope: Op) -> list[str]:
    """The symbols that the ops nested in `scope` refer to, once for each op that does."""
    return [symbol for op in scope.walk() for symbol in op.attributes.symbols]


def add_private_copy(module: Module, function: Function, symbol: str) -> Function:
    """Add to `module` a private copy of `function`, named `symbol` or, if that is taken, `symbol` and a number."""
    copy = function.clone()
    copy.update({"sym_name": symbol, "sym_visibility": "private"})
    return module.add(copy)


def rename_functions(module: Module, names: Mapping[str, str]) -> None:
    """Give the functions of `module` at the keys of `names` their new names, which they may swap."""
    rename_references(module, names)
    for function in list(filter(None, map(module.lookup, names))):
        function["sym_name"] = names[function.symbol]
