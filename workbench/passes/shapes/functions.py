"""How far inference may rely on a function's callers."""

from workbench.ir import Function, Module, Op
from workbench.ops.control_flow import Caller, Loop
from workbench.passes.simplification.call_graph import CallGraph

DEEPEST_CALL = 30
"""Python's stack is short. A function that is called from deeper than this is visited by itself, later."""


class Functions:
    def __init__(self, module: Module) -> None:
        functions = module.functions
        self.with_fixed_signature = {function for function in functions if not has_plain_body(function)}
        self.internal: set[Function] = set()
        """Functions whose every use is a call in the module, so that their arguments are what is passed."""
        self.specialized: set[Function] = set()
        """Internal functions with one user. They are walked from there, as if inlined."""
        self.roots = functions
        """The others, callees first."""
        if len(functions) == 1 and not any(module.walk(*Caller.names())):
            return
        graph = CallGraph(module)
        self.with_fixed_signature.update(graph.recursive)
        depths = dict.fromkeys(functions, 0)
        for function in reversed(graph.callees_first):
            users = graph.users[function]
            is_hidden = not function.is_public and "tf.entry_function" not in function
            if is_hidden and users and all(self._is_called_by(function, user) for user in users):
                self.internal.add(function)
                if len(users) == 1 and depths[function] < DEEPEST_CALL:
                    self.specialized.add(function)
            for called in graph.callees[function]:
                depths[called] = depths[function] + 1 if function in self.specialized else 0
        self.roots = [function for function in graph.callees_first if function not in self.specialized]

    def can_enter(self, op: Op) -> bool:
        """Whether the functions of a call, a branch or a loop are there, and take and give what `op` does."""
        functions = Caller.cast(op).functions
        if not functions or not self.with_fixed_signature.isdisjoint(functions):
            return False
        counts = len(Caller.cast(op).inputs), len(op.results)
        checked = functions[1:] if op.has(Loop) else functions
        return all((len(function.arguments), len(function.returned)) == counts for function in checked)

    def _is_called_by(self, function: Function, user: Op) -> bool:
        return user.has(Caller) and self.can_enter(user) and function in Caller.cast(user).functions


def has_plain_body(function: Function) -> bool:
    """Whether `function` is one block that ends in a return."""
    return len(function.blocks) == 1 and function.body.terminator.name == "func.return"
