"""Calls of code that is registered with XLA under a name. They have a meaning only in a device program."""

from workbench.dialects.stablehlo import row_major_layout
from workbench.ir import Builder, Integer, Op, TensorType, Type, Value
from workbench.ops.definition import define
from workbench.ops.shape_rules import stated

_STATUS_RETURNING_UNIFIED = Integer(3)


def _result_types(op: Op, shapes: tuple[object, ...]) -> list[Type]:
    types: list[Type] = [
        TensorType(getattr(shape, "shape", None), type_.element)
        for shape, type_ in zip(shapes, op.result_types, strict=False)
    ]
    if len(shapes) != len(op.results) or not all(type_.is_static for type_ in types):
        raise op.error("must state a static shape for each of its results")
    return types


def _lower_call(builder: Builder, op: Op, operands: tuple[Value, ...]) -> tuple[Value, ...]:
    attributes = {"call_target_name": op.require("target_name", str), "backend_config": op.get("backend_config", "")}
    return builder.op("stablehlo.custom_call", operands, _result_types(op, (op["shape"],)), attributes).results


def _lower_call_v2(builder: Builder, op: Op, operands: tuple[Value, ...]) -> tuple[Value, ...]:
    types = _result_types(op, op.require("result_shapes", tuple))
    attributes = {
        **{name: op[name] for name in ("call_target_name", "backend_config", "has_side_effect")},
        "api_version": _STATUS_RETURNING_UNIFIED,
        "operand_layouts": [row_major_layout(operand.type) for operand in operands],
        "result_layouts": list(map(row_major_layout, types)),
    }
    return builder.op("stablehlo.custom_call", operands, types, attributes).results


define("tf.XlaCustomCall", shape=stated, lower=_lower_call)
define("tf.XlaCustomCallV2", shape=lambda operands, *, result_shapes: list(result_shapes), lower=_lower_call_v2)
