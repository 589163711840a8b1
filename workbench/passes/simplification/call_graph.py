"""The order in which functions depend on each other."""

from graphlib import CycleError, TopologicalSorter

from workbench.ir import Function, Module, Op


class CallGraph:
    """Who refers to whom, among the functions that have a body."""

    def __init__(self, module: Module) -> None:
        functions = {function.symbol: function for function in module.functions}
        self.users: dict[Function, list[Op]] = {function: [] for function in functions.values()}
        self.callees: dict[Op, list[Function]] = {}
        """For each op of the module, the functions that it refers to, once for each op that does."""
        for holder in module.body.ops:
            self.callees[holder] = []
            for op in (holder, *holder.walk()):
                for symbol in op.attributes.symbols:
                    if symbol in functions:
                        self.users[functions[symbol]].append(op)
                        self.callees[holder].append(functions[symbol])
        self.recursive: list[Function] = []
        """Functions that call themselves, directly or not. Every cycle has at least one of them."""
        self.callees_first = self._sorted()

    def _sorted(self) -> list[Function]:
        edges = {function: self.callees[function] for function in self.users}
        while True:
            try:
                return list(TopologicalSorter(edges).static_order())
            except CycleError as error:
                cycle = dict.fromkeys(error.args[1])
                self.recursive += cycle
                edges = {caller: [f for f in called if f not in cycle] for caller, called in edges.items()}
