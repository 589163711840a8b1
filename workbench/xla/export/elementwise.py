"""Constants, random numbers, and ops that treat each element alone."""

import numpy as np

from workbench.dialects.stablehlo import case_of, fields_of
from workbench.ir import Dense, Op, TensorType, element_type
from workbench.xla.export.emitter import Emitter, Fields, Instruction, instruction, rule
from workbench.xla.hlo.shapes import literal_proto

_SAME_NAME = """
    abs add and atan2 bitcast_convert cbrt ceil complex cosine count_leading_zeros divide exp2 exponential
    exponential_minus_one floor fma imag is_finite log log2 log_plus_one logistic maximum minimum multiply negate not or
    popcnt power real remainder round_nearest_afz round_nearest_even rsqrt shift_left shift_right_arithmetic
    shift_right_logical sign sine sqrt subtract tan tanh xor
"""
_OPCODES = {name: name.replace("_", "-") for name in _SAME_NAME.split()} | {"chlo.erf": "erf", "chlo.tan": "tan"}


def _accuracy(op: Op) -> Fields:
    if "result_accuracy" not in op:
        return {}
    given = fields_of(op["result_accuracy"])
    if "TOLERANCE" not in given["mode"]:
        return {"result_accuracy": {"mode": "HIGHEST"}} if "HIGHEST" in given["mode"] else {}
    tolerance = {name: float(given.get(name, 0)) for name in ("atol", "rtol")} | {"ulps": given.get("ulps", 0)}
    return {"result_accuracy": {"tolerance": tolerance}}


for _name, _opcode in _OPCODES.items():
    instruction(_name, _opcode)(_accuracy)


@rule("constant", "chlo.constant")
def _constant(emit: Emitter, op: Op) -> list[Instruction]:
    value: Dense = op.require("value", Dense)
    if value.is_big:
        [made] = emit.results("constant", ())
        emit.module.big_constants[made.proto.name] = value
        return [made]
    if not (value.is_splat and value.array.size > 1):
        return emit.results("constant", (), literal=literal_proto(value.array))
    scalar = np.asarray(value.array.flat[0])
    return emit.results(
        "broadcast", [emit("constant", TensorType((), value.type.element), literal=literal_proto(scalar))]
    )


@instruction("iota")
def _iota(op: Op) -> Fields:
    return {"dimensions": [op["iota_dimension"]]}


@rule("convert")
def _convert(emit: Emitter, op: Op) -> list[Instruction]:
    (value,), source, target = emit.operands, np.dtype(op.operands[0].type.dtype), np.dtype(op.result.type.dtype)
    if source.kind == "c" and target.kind != "c":
        value = emit("real", TensorType(value.type.shape, element_type(np.finfo(source).dtype)), [value])
    return emit.results("convert", [value])


@instruction("compare")
def _compare(op: Op) -> Fields:
    order = case_of(op.get("compare_type"))
    return {
        "comparison_direction": case_of(op["comparison_direction"]),
        "comparison_type": "" if order == "NOTYPE" else order,
    }


@rule("select", "clamp")
def _with_scalar_operands(emit: Emitter, op: Op) -> list[Instruction]:
    type_ = op.result.type
    assert isinstance(type_, TensorType)

    def filled(value: Instruction) -> Instruction:
        if value.type.rank == type_.rank:
            return value
        return emit("broadcast", TensorType(type_.shape, value.type.element, type_.encoding), [value])

    return emit.results(op.name.removeprefix("stablehlo."), list(map(filled, emit.operands)))


@instruction("reduce_precision")
def _reduce_precision(op: Op) -> Fields:
    return {"exponent_bits": op["exponent_bits"], "mantissa_bits": op["mantissa_bits"]}


@rule("rng")
def _rng(emit: Emitter, op: Op) -> list[Instruction]:
    return emit.results("rng", emit.operands[:2], distribution=f"RNG_{case_of(op['rng_distribution'])}")


@instruction("rng_bit_generator")
def _rng_bit_generator(op: Op) -> Fields:
    return {"rng_algorithm": f"RNG_{case_of(op['rng_algorithm'])}"}
