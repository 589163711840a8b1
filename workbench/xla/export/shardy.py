"""Shardy's ops, as the custom calls that XLA's own partitioner reads."""

from workbench.ir import Op, Type
from workbench.protos import OpSharding
from workbench.xla.export.emitter import Emitter, Instruction, rule
from workbench.xla.shardy.tilings import from_shardy


@rule("sdy.sharding_constraint", "sdy.reshard")
def _constraint(emit: Emitter, op: Op) -> list[Instruction]:
    return [_mark(emit, "Sharding", op.result.type, emit.operands[0], from_shardy(op, op["sharding"])[0])]


@rule("sdy.sharding_group", "sdy.propagation_barrier")
def _hint(emit: Emitter, op: Op) -> list[Instruction]:
    """These steer Shardy's propagation, and change no value."""
    return emit.operands[: len(op.results)]


@rule("sdy.manual_computation")
def _manual_computation(emit: Emitter, op: Op) -> list[Instruction]:
    def cross(target: str, values: list[Instruction], types: list[Type], side: str) -> list[Instruction]:
        before, after = (from_shardy(op, op[side], is_inside=inside == (side == "in_shardings")) for inside in (0, 1))
        return [
            _mark(emit, target, type_, _mark(emit, "Sharding", value.type, value, old), new)
            for value, type_, old, new in zip(values, types, before, after, strict=True)
        ]

    shards = cross("SPMDFullToShardShape", emit.operands, [item.type for item in op.body.arguments], "in_shardings")
    return cross("SPMDShardToFullShape", emit.inline(op.body, shards), list(op.result_types), "out_shardings")


def _mark(emit: Emitter, target: str, type_: Type, value: Instruction, sharding: OpSharding) -> Instruction:
    fields = {"custom_call_target": target, "custom_call_api_version": "API_VERSION_ORIGINAL", "sharding": sharding}
    return emit("custom-call", type_, [value], **fields)
