"""The functions that TensorFlow compiles whole, because they were made with `jit_compile=True`."""

from workbench.ir import Function, Module, Op, reachable_functions, referenced_functions
from workbench.ops.interfaces import Checks, Fails
from workbench.ops.xla_sampling import MUST_COMPILE


def is_jit_compiled(function: Op) -> bool:
    return bool(function.get(f"tf.{MUST_COMPILE}"))


def ignored_checks(module: Module) -> list[Op]:
    """Return the assertions and numeric checks that only such functions reach. XLA leaves them out."""
    compiled: list[Function] = [function for function in module.functions if is_jit_compiled(function)]
    if not compiled:
        return []
    on_host = [function for function in module.functions if function.is_public and function not in compiled]
    seen = {*on_host, *compiled}
    for function in on_host:
        called = {callee: None for op in function.walk() for callee in referenced_functions(op) if callee not in seen}
        on_host += called
        seen.update(called)
    functions = dict.fromkeys([*compiled, *reachable_functions(compiled)]).keys() - on_host
    names = (*Fails.names(), *Checks.names())
    return [op for function in module.functions if function in functions for op in function.walk(*names)]
