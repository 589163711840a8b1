import itertools

from workbench.ir import Module
from workbench.ir.symbols import add_private_copy, free_symbol, references_in
from workbench.passes import ModulePass, register_pass
from workbench.passes.simplification.call_graph import CallGraph

_MAX_COPIES = 100_000


@register_pass("tf-guarantee-all-funcs-one-use")
class GuaranteeOneUse(ModulePass):
    """Copy functions until each has one user, so that it can be specialized to that user's types.

    Before:
        func.func @main() {
          call @step() : () -> ()
          call @step() : () -> ()
          return
        }
        func.func private @step() {
          return
        }

    After:
        func.func @main() {
          call @step() : () -> ()
          call @step_0() : () -> ()
          return
        }
        func.func private @step() {
          return
        }
        func.func private @step_0() {
          return
        }
    """

    def run(self, module: Module) -> None:
        if not references_in(module):
            return
        graph = CallGraph(module)
        _require_finite(module, graph)
        suffixes = itertools.count()
        # A copy is one more user of what it refers to, so TensorFlow goes in rounds, which decides the copies' names.
        while shared := {function: users[1:] for function, users in graph.users.items() if len(users) > 1}:
            for function, users in shared.items():
                for user in users:
                    copy = add_private_copy(module, function, free_symbol(module, function.symbol, suffixes))
                    copy.discard("tf.entry_function")
                    copy.explain(f"@{function.symbol} has several users, and each gets a copy")
                    user.attributes = user.attributes.rename_symbols({function.symbol: copy.symbol})
            graph = CallGraph(module)


def _require_finite(module: Module, graph: CallGraph) -> None:
    if graph.recursive:
        function = graph.recursive[0]
        problem = f"cannot give each call its own function, because @{function.symbol} is recursive"
        raise module.error(problem).note("it is defined here", function)
    uses = dict.fromkeys(graph.callees_first, 0)
    for function in reversed(graph.callees_first):
        if uses[function] > _MAX_COPIES:
            raise function.error(f"would need {uses[function]} copies, one for each chain of calls that reaches it")
        for called in graph.callees[function]:
            uses[called] += max(uses[function], 1)
