"""One op in a module of its own, and the ways to run it."""

from unittest import mock

import numpy as np

from tests.ops.table import Quantized
from workbench import parse
from workbench.dialects import tf
from workbench.ir import Builder, Function, TensorType, Type, element_type, restore, type_of
from workbench.ir.core import Block
from workbench.ops.arrays import WIDE_TYPES
from workbench.ops.binding import needs_64_bits
from workbench.ops.definition import VALUE
from workbench.ops.evaluate import evaluate
from workbench.ops.handles import ItemStore, OptionalValue, TensorList, Variable
from workbench.ops.support import needs
from workbench.passes.legalization.xla_legalize_tf import LegalizeTensorFlow
from workbench.xla import choose_devices, jaxlib
from workbench.xla.executable import Executable


def type_for(value):
    if isinstance(value, Quantized):
        return TensorType(value.shape, Type(f"!tf_type.q{value.dtype}"))
    if isinstance(value, ItemStore):
        return TensorType(None, tf.RESOURCE)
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


def legalized(op, operands, platform="cpu"):
    """The function around `op` after `xla-legalize-tf`. Only the operands whose values it needs are constants."""
    module = restore(op.parent.parent.snapshot())
    main = module.entry("main")
    for index, need in needs(op).items():
        if need is VALUE:
            constant = tf.constant(Builder.at_start(main.body, main), np.asarray(operands[index]))
            main.arguments[index].replace_uses(constant)
    LegalizeTensorFlow(platform).apply(module)
    return main


def wide_ops(function):
    """The names of the ops that give a number of 64 bits."""
    return [op.name for op in function.walk() if any(type_.dtype in WIDE_TYPES for type_ in op.result_types)]


def compile_together(calls, quickly=False):
    """The results of each (op, operands): each op is legalized alone, and XLA compiles them as one program.

    quickly: leave out LLVM's optimizations, which can change the last bit. XLA's own passes still run.
    """
    if not calls:
        return []
    functions = [legalized(op, operands) for op, operands in calls]
    for main, (op, _) in zip(functions, calls, strict=True):
        assert needs_64_bits(op) or not wide_ops(main), f"{op.name} on {op.operand_types} has 64-bit work"
    module, block = parse("module {}"), Block([type_ for main in functions for type_ in main.signature.inputs])
    arguments, returned = iter(block.arguments), []
    for main in functions:
        values = dict(zip(main.arguments, arguments, strict=False))
        block.extend([op.clone(values) for op in main.body.ops_without_terminator])
        returned += [values[value] for value in main.returned]
    Builder.at_end(block, module).op("func.return", returned)
    module.add(Function.from_body("main", block, origin=module, visibility=None))
    given = [np.asarray(operand) for _, operands in calls for operand in operands]
    with mock.patch.dict(jaxlib.CPU_FLAGS, {"xla_backend_optimization_level": 0} if quickly else {}):
        results = iter(Executable(module, choose_devices(1, "cpu")).run([given])[0])
    return [[np.asarray(next(results)) for _ in main.returned] for main in functions]


def _results(operands, results):
    return [operands[0].dtype] if results is None else results
