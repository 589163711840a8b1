"""What bears on a function's values in TensorFlow, but is left out of its conversion to MLIR."""

import math
from typing import Any

from workbench.dialects.tf import constant_value, facts
from workbench.dialects.tf_executor import Island, is_control
from workbench.ir import Function, Module, Op, Value, reachable_functions
from workbench.ops.xla_sampling import MUST_COMPILE, XLA_SAMPLING, decide_sampling, is_undecided
from workbench.passes.legalization.precision import HIGHEST, request_precision

_NEVER_FOLDED = ("tf.StatelessRandomGetKeyCounter", "tf.StatelessRandomGetKeyCounterAlg")
_MOST_FOLDED_BYTES = 10 << 20


def record_settings(tf: Any, module: Module, *, is_jit_compiled: bool) -> None:
    """Write into `module` the TensorFloat-32 switch, `jit_compile`, and what that means for random ops."""
    if not tf.config.experimental.tensor_float_32_execution_enabled():
        request_precision(module, HIGHEST)
    entries = [module.entry()] if is_jit_compiled else []
    for entry in entries:
        entry[f"tf.{MUST_COMPILE}"] = True
    compiled = [function for function in module.functions if function.get(f"tf.{MUST_COMPILE}")]
    for function in dict.fromkeys([*compiled, *reachable_functions(compiled)]):
        for op in _folded_samplers(function):
            op[XLA_SAMPLING] = False
    decide_sampling(entries, under_xla=True)


def _folded_samplers(function: Function) -> list[Op]:
    """Return the random ops of constants alone. TensorFlow computes those with its CPU kernels before XLA sees them."""
    makers: dict[Value, Op] = {}
    samplers = []
    for island in function.walk(Island):
        op = island.wrapped
        if op is None or op.name in _NEVER_FOLDED or op.attributes.symbols:
            continue
        known = facts(op.name)
        if known is None or "stateful" in known.traits or not all(value in makers for value in op.operands):
            continue
        makers.update({result: op for result in island.results if not is_control(result)})
        if is_undecided(op) and not _is_too_large(op, makers[op.operands[0]]):
            samplers.append(op)
    return samplers


def _is_too_large(sampler: Op, first_operand: Op) -> bool:
    sizes, dtype = constant_value(first_operand.results[0]), sampler.result.type.dtype
    if sizes is None or dtype is None or sampler.name == "tf.StatelessMultinomial":
        return False
    return bool(math.prod(sizes.ravel().tolist()) * dtype.itemsize > _MOST_FOLDED_BYTES)
