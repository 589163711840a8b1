"""Collectives, transfers and tokens."""

from workbench.dialects.stablehlo import TOKEN, fields_of, integers
from workbench.ir import Op, Opaque, TensorType, TupleType, Type, to_bytes
from workbench.xla.export.emitter import Emitter, Fields, Instruction, instruction, packed, rule
from workbench.xla.export.regions import promoted
from workbench.xla.export.shardings import sharding_of
from workbench.xla.shardy.tilings import mesh_groups

_CONTEXT = TensorType((), Type("ui32"))
"""What XLA keeps between the start of a transfer and its end."""

instruction("after_all")(lambda op: {})
instruction("create_token", "after-all")(lambda op: {})
instruction("partition_id")(lambda op: {})
instruction("replica_id")(lambda op: {})


def _channel(op: Op) -> int | None:
    return fields_of(op["channel_handle"])["handle"] if "channel_handle" in op else None


@instruction("collective_broadcast")
def _participants(op: Op) -> Fields:
    given = op["replica_groups"]
    rows = mesh_groups(op, given) if isinstance(given, Opaque) else integers(op, "replica_groups")
    groups = [[member for member in row if member >= 0] for row in rows]  # Short rows are padded with -1.
    return {
        "replica_groups": [{"replica_ids": group} for group in groups if group],
        "channel_id": _channel(op),
        "use_global_device_ids": "use_global_device_ids" in op,
    }


@instruction("all_gather")
def _all_gather(op: Op) -> Fields:
    return _participants(op) | {"dimensions": [op["all_gather_dim"]]}


@rule("all_reduce", "reduce_scatter")
def _reduction(emit: Emitter, op: Op) -> list[Instruction]:
    scatters = "scatter_dimension" in op
    return emit.results(
        "reduce-scatter" if scatters else "all-reduce",
        promoted(emit, emit.operands, op.body),
        dimensions=[op["scatter_dimension"]] if scatters else [],
        called_computation_ids=[emit.computation(op.body, "reducer")],
        **_participants(op),
    )


@rule("cross-replica-sum")
def _cross_replica_sum(emit: Emitter, op: Op) -> list[Instruction]:
    adder, scalar = emit.nested("sum"), TensorType((), op.result.type.element)
    called = [adder.finish(adder("add", scalar, [adder.parameter(scalar), adder.parameter(scalar)]))]
    return emit.results("all-reduce", emit.operands, called_computation_ids=called, **_participants(op))


@rule("all_to_all")
def _all_to_all(emit: Emitter, op: Op) -> list[Instruction]:
    """HLO puts the pieces back along the dimension that it split, so they are then moved to their own."""
    split, concat, count = op["split_dimension"], op["concat_dimension"], op["split_count"]

    def exchange(value: Instruction, type_: Type) -> Instruction:
        value = emit("all-to-all", value.type, [value], dimensions=[split], **_participants(op))
        if split == concat:
            return emit.annotated(value)
        shape = list(value.type.static_shape or ())
        shape[split : split + 1] = count, shape[split] // count
        order = [axis for axis in range(len(shape)) if axis != split]
        order.insert(concat, split)
        value = emit("reshape", TensorType(shape, type_.element), [value])
        value = emit("transpose", TensorType([shape[axis] for axis in order], type_.element), [value], dimensions=order)
        return emit.annotated(emit("reshape", type_, [value]))

    return list(map(exchange, emit.operands, op.result_types))


@instruction("collective_permute")
def _collective_permute(op: Op) -> Fields:
    pairs = [{"source": source, "target": target} for source, target in integers(op, "source_target_pairs")]
    return {"source_target_pairs": pairs, "channel_id": _channel(op)}


@rule("async_start")
def _async_start(emit: Emitter, op: Op) -> list[Instruction]:
    """A future is the collective's result. XLA overlaps collectives with other work by itself."""
    return emit.inline(op.body, emit.operands)


@rule("async_done")
def _async_done(emit: Emitter, op: Op) -> list[Instruction]:
    return emit.operands


def _transfer(emit: Emitter, opcode: str, data: Type, operands: list[Instruction], done: Type) -> Instruction:
    op, sharding = emit.op, sharding_of(emit.op)
    fields: Fields = {"channel_id": _channel(op), "is_host_transfer": op.get("is_host_transfer")}
    if pairs := integers(op, "source_target_pairs", []):
        listed = ",".join(f"{{{source},{target}}}" for source, target in pairs)
        fields["frontend_attributes"] = {"map": {"_xla_send_recv_source_target_pairs": f"{{{listed}}}"}}
    # One core makes the transfer, whatever its parts are.
    core = sharding.tuple_shardings[0] if sharding and sharding.tuple_shardings else sharding
    start = emit.annotated(emit(opcode, TupleType([data, _CONTEXT, TOKEN]), operands, **fields), core)
    return emit.annotated(emit(f"{opcode}-done", done, [start], **fields), core)


@rule("send")
def _send(emit: Emitter, op: Op) -> list[Instruction]:
    *values, token = emit.operands
    data = emit.pack(values)
    return [_transfer(emit, "send", data.type, [data, token], TOKEN)]


@rule("recv")
def _recv(emit: Emitter, op: Op) -> list[Instruction]:
    type_ = packed(op.result_types[:-1])
    data, token = emit.members(_transfer(emit, "recv", type_, emit.operands, TupleType([type_, TOKEN])))
    return [*([data] if len(op.results) == 2 else emit.members(data)), token]


@rule("infeed")
def _infeed(emit: Emitter, op: Op) -> list[Instruction]:
    type_, config = TupleType([TupleType(op.result_types[:-1]), TOKEN]), to_bytes(op.get("infeed_config", ""))
    data, token = emit.members(emit.annotated(emit("infeed", type_, emit.operands, infeed_config=config)))
    return [*emit.members(data), token]


@rule("outfeed")
def _outfeed(emit: Emitter, op: Op) -> list[Instruction]:
    *values, token = emit.operands
    data, config = emit.tuple(values), to_bytes(op.get("outfeed_config", ""))
    return emit.results("outfeed", [data, token], outfeed_config=config, outfeed_shape=data.proto.shape)
