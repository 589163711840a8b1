"""One op in a module of its own, and the ways to run it."""

import jax
import numpy as np

from workbench import parse
from workbench.dialects import tf
from workbench.ir import Builder, Function, TensorType, Type, element_type, type_of
from workbench.ir.core import Block
from workbench.ops.definition import VALUE
from workbench.ops.evaluate import evaluate, trace
from workbench.ops.handles import OptionalValue, TensorList, Variable
from workbench.ops.lazy_jax import on_host_device
from workbench.ops.support import needs


def type_for(value):
    if isinstance(value, Variable):
        return TensorType((), tf.RESOURCE) if value.value is None else tf.resource_of(type_of(value.value))
    return TensorType((), tf.VARIANT) if isinstance(value, TensorList | OptionalValue) else type_of(value)


def unranked(result):
    return result if isinstance(result, Type) else TensorType(None, element_type(result))


def make_op(name, operand_types, results, attributes=None, functions=""):
    """`results` are types, or the dtypes of unranked tensors. `functions` is MLIR for the op to refer to."""
    module, block = parse(f"module {{ {functions} }}"), Block(operand_types)
    builder = Builder.at_end(block, module)
    op = builder.op(name, block.arguments, map(unranked, results), attributes or {})
    builder.op("func.return", op.results)
    module.add(Function.from_body("main", block, origin=module, visibility=None))
    return op


def on_host(name, *operands, results=None, context=None, **attributes):
    op = make_op(name, list(map(type_for, operands)), _results(operands, results), attributes)
    return evaluate(op, operands, context)


def on_device(name, *operands, results=None, **attributes):
    op = make_op(name, list(map(type_for, operands)), _results(operands, results), attributes)
    return compile_together([(op, operands)])[0]


def compile_together(calls):
    """The results of each (op, operands), from one XLA program in which only what an op needs is constant."""
    constants = [
        {index: operands[index] for index, need in needs(op).items() if need is VALUE} for op, operands in calls
    ]

    def program(arguments):
        traced = zip(calls, constants, arguments, strict=True)
        return [trace(op, [known.get(i, x) for i, x in enumerate(given)]) for (op, _), known, given in traced]

    quick = {"xla_backend_optimization_level": 0}  # For LLVM only; XLA's own passes still run.
    with on_host_device():
        return jax.tree.map(
            np.asarray, jax.jit(program, compiler_options=quick)([list(operands) for _, operands in calls])
        )


def _results(operands, results):
    return [operands[0].dtype] if results is None else results
