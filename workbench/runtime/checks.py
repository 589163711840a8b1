"""Assertions and numeric checks, which TensorFlow ignores in a function with `jit_compile=True`."""

from workbench.analysis.jit_compile import ignored_checks
from workbench.ir import Module, Op
from workbench.ops.interfaces import Checks, Fails
from workbench.runtime.rules import Values, call_kernel, rule
from workbench.runtime.scopes import Scope, Settings


@rule(Fails, Checks)
def check(op: Op, operands: Values, scope: Scope) -> Values:
    if op in scope.run.settings.prepared(_ignored, Module.around(op)):
        return operands[: len(op.results)]
    return call_kernel(op, operands, scope)


def _ignored(module: Module, settings: Settings) -> set[Op]:
    return set(ignored_checks(module))
