"""Ops with regions or callees: control flow, reductions, scatters and sorts."""

from collections.abc import Sequence

from workbench.dialects.stablehlo import fields_of, integers
from workbench.ir import EMPTY, Block, Op, Region, TupleType, Value, callee
from workbench.protos import OpSharding
from workbench.xla.export.emitter import Emitter, Instruction, rule
from workbench.xla.export.linear_algebra import window
from workbench.xla.export.shardings import sharding_of, tuple_sharding


@rule("func.call")
def _call(emit: Emitter, op: Op) -> list[Instruction]:
    return emit.results("call", emit.operands, called_computation_ids=[emit.module.functions[callee(op, "callee")]])


@rule("composite")
def _composite(emit: Emitter, op: Op) -> list[Instruction]:
    described = {
        "composite.name": op["name"],
        "composite.attributes": op.get("composite_attributes", EMPTY).text,
        "composite.version": str(int(op.get("version", 0))),
    }
    called = [emit.module.functions[callee(op, "decomposition")]]
    return emit.results(
        "call", emit.operands, called_computation_ids=called, is_composite=True, frontend_attributes={"map": described}
    )


# An HLO computation sees nothing around it, so what a region captures travels in its argument.


def _captured(scope: Op | Region) -> list[Value]:
    return [value for value in scope.captured_values() if not value.producer("stablehlo.constant")]


def _enter(inner: Emitter, block: Block, captured: Sequence[Value]) -> tuple[list[Instruction], list[Instruction]]:
    """Write `block` as a computation of one tuple. Returns what it returns, and the captured values in there."""
    members = inner.members(inner.parameter(TupleType(value.type for value in (*block.arguments, *captured))))
    count = len(block.arguments)
    inner.values.update(zip(captured, members[count:], strict=True))
    return inner.inline(block, members[:count]), members[count:]


@rule("while")
def _while(emit: Emitter, op: Op) -> list[Instruction]:
    captured, condition, body = _captured(op), emit.nested("while_condition"), emit.nested("while_body")
    (goes_on,), _ = _enter(condition, op.regions[0].block, captured)
    carried, invariant = _enter(body, op.regions[1].block, captured)
    called = [body.finish(body.tuple(carried + invariant)), condition.finish(goes_on)]
    state = emit.tuple([emit[value] for value in (*op.operands, *captured)])
    if sharding := sharding_of(op):
        members = sharding.tuple_shardings or [sharding] * len(op.results)
        sharding = tuple_sharding([*members, *[OpSharding(type="UNKNOWN")] * len(captured)])
    loop = emit.annotated(emit("while", state.type, [state], called_computation_ids=called), sharding)
    return emit.members(loop, len(op.results))


@rule("if", "case")
def _conditional(emit: Emitter, op: Op) -> list[Instruction]:
    operands, called = emit.operands, []
    for index, region in enumerate(op.regions):
        captured, branch = _captured(region), emit.nested(f"branch_{index}")
        called.append(branch.finish(branch.pack(_enter(branch, region.block, captured)[0])))
        operands.append(emit.tuple([emit[value] for value in captured]))
    return emit.results("conditional", operands, called_computation_ids=called)


def promoted(emit: Emitter, values: Sequence[Instruction], reducer: Block) -> list[Instruction]:
    """StableHLO lets a reducer take wider elements than its operands have; HLO does not."""
    types = [argument.type.element for argument in reducer.arguments]
    return [emit.convert(value, types[index % len(types)]) for index, value in enumerate(values)]


@rule("reduce")
def _reduce(emit: Emitter, op: Op) -> list[Instruction]:
    return emit.results(
        "reduce",
        promoted(emit, emit.operands, op.body),
        dimensions=integers(op, "dimensions"),
        called_computation_ids=[emit.computation(op.body, "reducer")],
    )


@rule("reduce_window")
def _reduce_window(emit: Emitter, op: Op) -> list[Instruction]:
    return emit.results(
        "reduce-window",
        promoted(emit, emit.operands, op.body),
        window=window(op, integers(op, "window_dimensions"), "base_dilations", "window_dilations"),
        called_computation_ids=[emit.computation(op.body, "reducer")],
    )


@rule("select_and_scatter")
def _select_and_scatter(emit: Emitter, op: Op) -> list[Instruction]:
    select, scatter = op.blocks
    return emit.results(
        "select-and-scatter",
        emit.operands,
        window=window(op, integers(op, "window_dimensions", [1] * (op.result.type.rank or 0))),
        called_computation_ids=[emit.computation(select, "select"), emit.computation(scatter, "scatter")],
    )


@rule("scatter")
def _scatter(emit: Emitter, op: Op) -> list[Instruction]:
    operands, count = emit.operands, len(op.results)
    inputs, updates = (promoted(emit, part, op.body) for part in (operands[:count], operands[count + 1 :]))
    return emit.results(
        "scatter",
        [*inputs, operands[count], *updates],
        scatter_dimension_numbers=fields_of(op["scatter_dimension_numbers"]),
        indices_are_sorted=op.get("indices_are_sorted"),
        unique_indices=op.get("unique_indices"),
        called_computation_ids=[emit.computation(op.body, "update")],
    )


@rule("sort")
def _sort(emit: Emitter, op: Op) -> list[Instruction]:
    return emit.results(
        "sort",
        emit.operands,
        dimensions=[op.get("dimension", -1) % (op.operands[0].type.rank or 1)],
        is_stable=op.get("is_stable"),
        called_computation_ids=[emit.computation(op.body, "comparator")],
    )


@rule("map")
def _map(emit: Emitter, op: Op) -> list[Instruction]:
    called = [emit.computation(op.body, "mapper")]
    return emit.results("map", emit.operands, dimensions=integers(op, "dimensions"), called_computation_ids=called)


@rule("chlo.scan")
def _scan(emit: Emitter, op: Op) -> list[Instruction]:
    associativity = {True: "TRI_STATE_TRUE", False: "TRI_STATE_FALSE", None: None}[op.get("is_associative")]
    return emit.results(
        "scan",
        emit.operands,
        dimensions=[op["dimension"]],
        num_carries=op["operandSegmentSizes"][1],
        is_reverse=op.get("is_reverse"),
        is_associative=associativity,
        called_computation_ids=[emit.computation(op.body, "scanner")],
    )
