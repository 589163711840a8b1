"""Within a pass that changed the result, the first op whose value it changed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from workbench.debug.comparing import Mismatch, Tolerance, mismatch
from workbench.debug.observing import Execution, observe
from workbench.ir import OpRecord
from workbench.stages import Stage


class Culprit(NamedTuple):
    op: OpRecord
    mismatch: Mismatch


def first_differing_op(
    before: Stage, after: Stage, inputs: Sequence[Any], tolerance: Tolerance, device: str | None
) -> Culprit | None:
    """None if every op that both stages have agrees, as when a write to a variable was dropped."""
    earlier: dict[int, list[Execution]] = {}
    for execution in observe(before.runner(device, op_by_op=True), inputs)[1]:
        earlier.setdefault(execution.op.id, []).append(execution)
    replaced = {new[0]: old for old, new in reversed(after.journal.replaced_by.items()) if len(new) == 1}
    runs: dict[tuple[int, int], int] = {}
    for execution in observe(after.runner(device, op_by_op=True), inputs)[1]:
        op, replica = execution.op, execution.replica
        run = runs[op.id, replica] = runs.get((op.id, replica), -1) + 1
        if op.id in earlier:
            candidates = [other for other in earlier[op.id] if other.replica == replica][run : run + 1]
            candidates = candidates if after.diff.moved.get(op.id) is None and candidates else earlier[op.id]
        else:
            # A copy stands for one of the runs of its original, and nothing says for which.
            copied = [other for origin in op.origins for other in earlier.get(origin, ()) if other.op.name == op.name]
            candidates = copied or earlier.get(replaced.get(op.id, 0), [])
        mismatches = [_mismatch(candidate, execution, tolerance) for candidate in candidates]
        if mismatches and all(mismatches) and mismatches[0]:
            return Culprit(op, mismatches[0])
    return None


def _mismatch(expected: Execution, actual: Execution, tolerance: Tolerance) -> Mismatch | None:
    if len(expected.values) != len(actual.values) or actual.op.regions:
        return None
    for index, (old, new) in enumerate(zip(expected.values, actual.values, strict=True)):
        what = "its value" if len(actual.values) == 1 else f"its result {index}"
        if old is not None and new is not None and (found := mismatch(what, old, new, tolerance)):
            return found
    return None
