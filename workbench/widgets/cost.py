"""A trace's cost, as js/cost_view.js and the graph's heat take it."""

from typing import Any

from workbench.debug.cost import Cost, Figures
from workbench.debug.units import spell_line, spell_node
from workbench.ir import OpRecord
from workbench.stages import Stage


def describe_cost(cost: Cost, stage: Stage) -> dict[str, Any]:
    """Every `op` is an id of the first stage. `owners` has that id for each op of `stage` that came from one."""
    owners = cost.owners.up_to(stage)
    lines = {row.op.id: spell_line(row.line) for row in cost.by_op}

    def place(op: OpRecord) -> dict[str, Any]:
        return {"op": op.id, "name": op.name, "node": spell_node(op), "line": lines.get(op.id, "")}

    return {
        "flops": cost.flops,
        "bytes": cost.bytes,
        "peak_bytes": cost.peak_bytes,
        "reserved": cost.memory_in_words,
        "program": cost.program,
        "target": cost.target,
        "remarks": [f"{cost.scope}.", *(f"Not counted: {what}." for what in cost.not_counted)],
        "ops": [place(row.op) | _figures(row) for row in cost.by_op],
        "lines": [
            {"op": row.ops[0].id, "ops": [op.id for op in row.ops], "line": spell_line(row.line)} | _figures(row)
            for row in cost.by_line
        ],
        "buffers": [
            place(one.op) | {"size": one.bytes, "shape": one.shape, "role": one.role} for one in cost.live_at_peak
        ],
        "collectives": [
            place(one.op) | {"kind": one.kind, "size": one.bytes, "result_size": one.result_bytes}
            for one in cost.collectives
        ],
        "steps": [(step.op.id, step.instruction, step.live_bytes) for step in cost.schedule],
        "lifetimes": [(one.op.id, one.bytes, one.first_step, one.last_step) for one in cost.buffers],
        "peak_step": cost.peak_step,
        "owners": {str(op.id): owners[op.id].id for op in stage.record.walk() if op.id in owners and _can_cost(op)},
    }


def _can_cost(op: OpRecord) -> bool:
    """A terminator descends from the entry function, but does not stand for its arguments."""
    return bool(op.results or op.regions)


def _figures(row: Figures) -> dict[str, int]:
    return {"flops": row.flops, "bytes": row.bytes, "live_bytes": row.live_bytes}
