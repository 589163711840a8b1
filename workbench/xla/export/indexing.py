"""Ops that move elements without computing on them."""

from collections.abc import Sequence

from workbench.dialects.stablehlo import fields_of, integers
from workbench.ir import Op, TensorType, Type
from workbench.xla.export.emitter import Emitter, Fields, Instruction, instruction, rule


@instruction("concatenate")
@instruction("get_dimension_size")
@instruction("set_dimension_size")
def _along_one_dimension(op: Op) -> Fields:
    return {"dimensions": [op["dimension"]]}


instruction("reverse")(lambda op: {"dimensions": integers(op, "dimensions")})
instruction("transpose")(lambda op: {"dimensions": integers(op, "permutation")})
for _name in ("reshape", "dynamic_update_slice", "tuple"):
    instruction(_name)(lambda op: {})


@instruction("get_tuple_element")
def _get_tuple_element(op: Op) -> Fields:
    return {"tuple_index": op["index"]}


@rule("optimization_barrier")
def _optimization_barrier(emit: Emitter, op: Op) -> list[Instruction]:
    return emit.results("opt-barrier", [emit.pack(emit.operands)])


@instruction("broadcast")
def _broadcast(op: Op) -> Fields:
    return {"dimensions": range(len(integers(op, "broadcast_sizes")), op.result.type.rank or 0)}


def broadcast(emit: Emitter, value: Instruction, type_: Type, dimensions: Sequence[int]) -> Instruction:
    """HLO's broadcast only adds dimensions: it neither stretches those of size 1 nor reorders any."""
    axes, shape = zip(dimensions, value.type.shape or (), strict=True), type_.shape or ()
    kept = {axis: size for axis, size in axes if size != 1 or shape[axis] == 1}
    if len(kept) != value.type.rank:
        value = emit("reshape", TensorType(kept.values(), type_.element), [value])
    if (order := sorted(kept)) != list(kept):
        ordered = TensorType([kept[axis] for axis in order], type_.element)
        value = emit("transpose", ordered, [value], dimensions=map(list(kept).index, order))
    return emit("broadcast", type_, [value], dimensions=order)


@rule("broadcast_in_dim", "dynamic_broadcast_in_dim")
def _broadcast_in_dim(emit: Emitter, op: Op) -> list[Instruction]:
    return [emit.annotated(broadcast(emit, emit[op.operands[0]], op.result.type, integers(op, "broadcast_dimensions")))]


@instruction("slice")
def _slice(op: Op) -> Fields:
    bounds = zip(*(integers(op, name) for name in ("start_indices", "limit_indices", "strides")), strict=True)
    return {"slice_dimensions": [{"start": start, "limit": limit, "stride": step} for start, limit, step in bounds]}


@instruction("dynamic_slice")
def _dynamic_slice(op: Op) -> Fields:
    return {"dynamic_slice_sizes": integers(op, "slice_sizes")}


@instruction("pad")
def _pad(op: Op) -> Fields:
    names = ("edge_padding_low", "edge_padding_high", "interior_padding")
    rows = zip(*(integers(op, name) for name in names), strict=True)
    return {"padding_config": {"dimensions": [dict(zip(names, row, strict=True)) for row in rows]}}


@instruction("gather")
def _gather(op: Op) -> Fields:
    return {
        "gather_dimension_numbers": fields_of(op["dimension_numbers"]),
        "gather_slice_sizes": integers(op, "slice_sizes"),
        "indices_are_sorted": op.get("indices_are_sorted"),
    }


@instruction("torch_index_select", "gather")
def _torch_index_select(op: Op) -> Fields:
    shape, index_rank = op.operands[0].type.shape or (), op.operands[1].type.rank or 0
    axis, batch = op["dim"] % len(shape), range(op["batch_dims"] + index_rank * (op["batch_dims"] < 0))
    numbers = {
        "offset_dims": [*range(len(batch), axis), *range(axis + index_rank - len(batch), op.result.type.rank or 0)],
        "collapsed_slice_dims": [axis],
        "start_index_map": [axis],
        "index_vector_dim": index_rank,
        "operand_batching_dims": batch,
        "start_indices_batching_dims": batch,
    }
    sizes = [1 if index == axis or index in batch else size for index, size in enumerate(shape)]
    return {"gather_dimension_numbers": numbers, "gather_slice_sizes": sizes}


@instruction("chlo.top_k", "topk")
def _top_k(op: Op) -> Fields:
    return {"k": op["k"], "largest": True}


# A result's type says all that the operand with its shape does.


@rule("dynamic_reshape")
def _dynamic_reshape(emit: Emitter, op: Op) -> list[Instruction]:
    if not op.result.type.is_static:
        raise op.error("cannot be lowered to HLO: its result has no static shape")
    return emit.results("reshape", emit.operands[:1])


@rule("dynamic_iota")
def _dynamic_iota(emit: Emitter, op: Op) -> list[Instruction]:
    return emit.results("iota", (), dimensions=[op["iota_dimension"]])
