"""What follows for the results of an op that runs no other ops."""

from collections.abc import Sequence
from functools import reduce

from workbench.dialects.tf import facts, held_type, is_variant
from workbench.dialects.tf.constants import CONSTANT_OPS
from workbench.ir import Block, Dense, Op, Type
from workbench.ops.infer import fold, infer_types
from workbench.ops.interfaces import Forwards
from workbench.passes.simplification.folding import may_fold
from workbench.passes.simplification.shapes.knowledge import Known, either, is_worth_evaluating, known, only_type
from workbench.passes.simplification.shapes.partial_values import fold_partly, partial_shapes, shape_elements
from workbench.passes.simplification.shapes.tpu_rules import TPU_RULES

_FORWARDING = ("tf.XlaSharding", "tf.GuaranteeConst")


def infer_results(op: Op, operands: Sequence[Known]) -> Sequence[Known] | None:
    """Depends only on the op's name, attributes and result types, and on `operands`."""
    results = op.result_types
    if op.name in CONSTANT_OPS and isinstance(value := op.get("value"), Dense):
        return [known(value.type, value.array if is_worth_evaluating(value.type) else None)]
    if op.name in _FORWARDING or op.has(Forwards):
        return operands
    if op.name in ("tf.AddN", "tf.AddV2", "tf.ZerosLike") and operands and is_variant(results[0]):
        return [reduce(either, operands)]
    if op.name in ("tf.ReadVariableOp", "tf.VariableShape"):
        if (held := held_type(operands[0].type)) is None:
            return None
        return [known(results[0], shape_elements(held)) if op.name == "tf.VariableShape" else only_type(held)]
    if op.name in TPU_RULES:
        types = TPU_RULES[op.name](op, [operand.type for operand in operands])
        return [only_type(type_) for type_ in types or ()]
    return _ask_kernel(op, operands)


def _ask_kernel(op: Op, operands: Sequence[Known]) -> Sequence[Known] | None:
    probe = _with_operand_types(op, tuple([operand.type for operand in operands]))
    constants = {index: operand.constant for index, operand in enumerate(operands) if operand.constant is not None}
    types = infer_types(probe, partial_shapes(op, operands) | constants) or _by_traits(probe) or op.result_types
    arrays = None
    if may_fold(op) and all(is_worth_evaluating(type_) for type_ in types):
        arrays = fold(probe, constants) or fold_partly(probe, operands)
    return list(map(known, types, arrays)) if arrays else list(map(only_type, types))


def _with_operand_types(op: Op, types: tuple[Type, ...]) -> Op:
    """Kernels read types off the op, and the module keeps its own until inference is over."""
    if types == op.operand_types:
        return op
    return Op.create(op.name, Block(types).arguments, op.result_types, op.attributes, location=op.location)


def _by_traits(op: Op) -> list[Type] | None:
    """For an op without a kernel, TensorFlow may still declare that its results are like its operands."""
    declared = facts(op.name)
    if declared and op.operands and "same_types" in declared.traits:
        return [op.operand_types[0]] * len(op.results)
    return None
