"""Faults that a compiler might have. Each takes an op, a size and a generator, and returns the ops to blame.

It returns None if it does not apply to the op, and no ops if only a variable or an output goes wrong.
"""

import numpy as np

from workbench.dialects import tf
from workbench.ir import BF16, F16, F32, Builder, Dense, Op, TensorType, is_float

MARK = "_planted"
SIZES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)

_LOOKALIKES = """tf.AddV2:tf.Sub tf.Sub:tf.AddV2 tf.Mul:tf.AddV2 tf.RealDiv:tf.Mul tf.Relu:tf.Abs tf.Relu6:tf.Softplus
    tf.Rsqrt:tf.Sqrt tf.Sqrt:tf.Rsqrt tf.Tanh:tf.Softsign tf.Sigmoid:tf.Softplus tf.Exp:tf.Expm1 tf.Mean:tf.Sum
    tf.Sum:tf.Mean tf.Max:tf.Min tf.Maximum:tf.Minimum tf.MaxPool:tf.AvgPool tf.AvgPool:tf.MaxPool tf.Elu:tf.Selu
    tf.Softmax:tf.LogSoftmax tf.Square:tf.Abs tf.Neg:tf.Abs tf.Erf:tf.Tanh tf.Erfc:tf.Erf tf.GreaterEqual:tf.Less
    tf.ReluGrad:tf.Mul stablehlo.add:stablehlo.subtract stablehlo.subtract:stablehlo.add stablehlo.rsqrt:stablehlo.sqrt
    stablehlo.multiply:stablehlo.add stablehlo.divide:stablehlo.multiply stablehlo.maximum:stablehlo.minimum
    stablehlo.exponential:stablehlo.exponential_minus_one stablehlo.tanh:stablehlo.sine"""
LOOKALIKES = dict(pair.split(":") for pair in _LOOKALIKES.split())
OPPOSITE_UPDATES = {
    "tf.AssignSubVariableOp": "tf.AssignAddVariableOp",
    "tf.AssignAddVariableOp": "tf.AssignSubVariableOp",
}
ORDERED = ("tf.Sub", "tf.RealDiv", "tf.Pow", "tf.ReluGrad", "tf.SelectV2", "stablehlo.subtract", "stablehlo.divide")


def wrong_op(op, size, random):
    return [_renamed(op, LOOKALIKES[op.name])] if op.name in LOOKALIKES else None


def swapped_operands(op, size, random):
    if op.name not in ORDERED:
        return None
    op.operands = [*op.operands[:-2], op.operands[-1], op.operands[-2]]
    return [op]


def wrong_constant(op, size, random):
    if op.name not in ("tf.Const", "stablehlo.constant") or not is_float(op.result.type):
        return None
    value = op["value"].array
    op["value"] = Dense((value.astype(float) * (1 + size)).astype(value.dtype))
    return [op]


def scaled_operand(op, size, random):
    return _with_operand(op, random, lambda builder, x: _combined(builder, "tf.Mul", x, 1 + size))


def shifted_operand(op, size, random):
    return _with_operand(op, random, lambda builder, x: _combined(builder, "tf.AddV2", x, size))


def one_wrong_element(op, size, random):
    def spoil(builder, x):
        factors = np.ones(x.type.static_shape or ())
        factors.flat[random.integers(factors.size)] += size
        return _combined(builder, "tf.Mul", x, factors)

    return _with_operand(op, random, spoil, lambda type_: type_.is_static and type_.rank)


def lost_sign(op, size, random):
    return _with_operand(op, random, lambda builder, x: builder.value("tf.Neg", [x], x.type))


def lost_precision(op, size, random):
    def narrowed(builder, x):
        narrow = TensorType(x.type.shape, BF16 if size > 1e-2 else F16)
        return tf.cast(builder, tf.cast(builder, x, narrow), x.type)

    return _with_operand(op, random, narrowed, lambda type_: type_.element is F32)


def reversed_axis(op, size, random):
    def reverse(builder, x):
        axis = tf.constant(builder, np.int32([random.integers(x.type.rank)]))
        return builder.value("tf.ReverseV2", [x, axis], x.type)

    return _with_operand(op, random, reverse, lambda type_: type_.rank)


def wrong_operand(op, size, random):
    earlier = [result for other in op.block.ops[: op.block.ops.index(op)] for result in other.results]

    def alike(builder, x):
        others = [value for value in earlier if value.type is x.type and value is not x]
        return others[-1] if others else x

    return _with_operand(op, random, alike, lambda type_: type_.is_static and any(v.type is type_ for v in earlier))


def skipped_op(op, size, random):
    if op.name not in LOOKALIKES or op.operands[0].type is not op.result.type:
        return None
    op.replace_with([op.operands[0]])
    return []


def dropped_write(op, size, random):
    if op.name not in ("tf.AssignVariableOp", *OPPOSITE_UPDATES):
        return None
    op.erase()
    return []


def opposite_update(op, size, random):
    if op.name not in OPPOSITE_UPDATES:
        return None
    _renamed(op, OPPOSITE_UPDATES[op.name])
    return []


FAULTS = (
    *(wrong_op, swapped_operands, wrong_constant, scaled_operand, shifted_operand, one_wrong_element, lost_sign),
    *(lost_precision, reversed_axis, wrong_operand, skipped_op, dropped_write, opposite_update),
)


def plant(module, random):
    """Plant a fault of a random kind and size. Return its description, and whether an op bears `MARK`; or None."""
    ops = [op for function in module.functions for op in function.walk()]
    for kind in random.permutation(len(FAULTS)):
        fault, size = FAULTS[kind], SIZES[random.integers(len(SIZES))]
        for op in (ops[index] for index in random.permutation(len(ops))):
            name = op.name
            if (guilty := fault(op, size, random)) is not None:
                for own in guilty:
                    own[MARK] = True
                return fault.__name__, f"{name}, size {size:g}", bool(guilty)
    return None


def _renamed(op, name):
    new = Builder.before(op).op(name, op.operands, op.result_types, op.attributes)
    op.replace_with(new)
    return new


def _combined(builder, name, x, numbers):
    return builder.value(name, [x, tf.constant(builder, np.asarray(numbers, x.type.dtype))], x.type)


def _with_operand(op: Op, random, change, accepts=lambda type_: True):
    """Change one float operand of a tf op that computes a tensor."""
    computes = op.dialect == "tf" and not op.regions and op.results and all(map(is_float, op.result_types))
    indices = [index for index, type_ in enumerate(op.operand_types) if is_float(type_) and accepts(type_)]
    if not (computes and indices) or op.name.startswith("tf.TPU"):
        return None
    index, before = indices[random.integers(len(indices))], set(op.block.ops)
    op.set_operand(index, change(Builder.before(op), op.operands[index]))
    return [op, *(new for new in op.block.ops if new not in before)]
