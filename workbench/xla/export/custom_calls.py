"""Custom calls, among them those that stand for an instruction which StableHLO lacks."""

from workbench.dialects.stablehlo import fields_of
from workbench.ir import EMPTY, Dense, Dictionary, Op, TupleType, resolve, to_bytes
from workbench.xla.export.emitter import Emitter, Fields, Instruction, packed, rule
from workbench.xla.hlo.shapes import literal_proto, set_layout

_TYPED_FFI = 4
_WRAPPED = {
    f"mhlo.{opcode}": opcode
    for opcode in ("acos", "acosh", "asin", "asinh", "atanh", "cosh", "erf", "sinh", "tan", "topk")
}


@rule("custom_call")
def _custom_call(emit: Emitter, op: Op) -> list[Instruction]:
    target = op["call_target_name"]
    called = [emit.module.functions[resolve(op, symbol)] for symbol in op.get("called_computations", ())]
    if target == "ApproxTopK":
        return _exact_top_k(emit, op, called)
    if target in _WRAPPED:
        given = op.get("mhlo.attributes", EMPTY)
        fields = {"k": given.get("k"), "largest": given.get("largest", True)} if target == "mhlo.topk" else {}
        return emit.results(_WRAPPED[target], emit.operands, **fields)

    call = emit("custom-call", packed(op.result_types), emit.operands, called_computation_ids=called, **_fields(op))
    if "operand_layouts" in op:
        _constrain_layouts(call, emit.operands, op)
    emit.annotated(call)
    return [call] if len(op.results) == 1 else emit.members(call)


def _fields(op: Op) -> Fields:
    config = op.get("mhlo.backend_config", op.get("backend_config", ""))
    is_typed = isinstance(config, Dictionary)
    aliases = [
        {
            "output_shape_index": alias["output_tuple_indices"],
            "operand_index": alias["operand_index"],
            "operand_shape_index": alias["operand_tuple_indices"],
        }
        for alias in map(fields_of, op.get("output_operand_aliases", ()))
    ]
    return {
        "custom_call_target": op["call_target_name"],
        "custom_call_has_side_effect": op.get("has_side_effect"),
        "custom_call_api_version": _TYPED_FFI if is_typed else int(op.get("api_version", 1)),
        "backend_config": to_bytes(config.text if is_typed else config),
        "output_operand_aliasing": aliases,
        "literal": literal_proto(op.require("mhlo.literal", Dense).array) if "mhlo.literal" in op else None,
    }


def _constrain_layouts(call: Instruction, operands: list[Instruction], op: Op) -> None:
    proto = call.proto
    proto.constrain_layout = True
    proto.operand_shapes_with_layout.extend(operand.proto.shape for operand in operands)
    results = proto.shape.tuple_shapes if isinstance(call.type, TupleType) else [proto.shape]
    layouts = (*op["operand_layouts"], *op["result_layouts"])
    for shape, layout in zip((*proto.operand_shapes_with_layout, *results), layouts, strict=True):
        set_layout(shape, layout.array.tolist())


def _exact_top_k(emit: Emitter, op: Op, comparator: list[int]) -> list[Instruction]:
    """A sort meets any target for recall."""
    values = emit.operands[: len(op.results)]
    axis = op.require("mhlo.backend_config", Dictionary).get("reduction_dim", 0)
    types = TupleType(value.type for value in values)
    ordered = emit.members(emit("sort", types, values, dimensions=[axis], called_computation_ids=comparator))
    bounds = [{"limit": size, "stride": 1} for size in op.results[0].type.shape or ()]
    return [
        emit("slice", type_, [value], slice_dimensions=bounds)
        for value, type_ in zip(ordered, op.result_types, strict=True)
    ]
