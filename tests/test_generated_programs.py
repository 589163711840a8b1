"""Every stage of a generated program verifies, reads back from its text, and computes what the input does.

Set WORKBENCH_TEST_SEEDS to try more programs.
"""

import os

import pytest

import workbench as wb
from tests.generated_programs import Program
from workbench.ir import verify
from workbench.stages import HloStage

SEEDS = range(int(os.environ.get("WORKBENCH_TEST_SEEDS", "6")))
REPLICAS = [0, 1, 2, 0, 3]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_stage_is_valid_and_computes_the_same(seed):
    program = Program(seed, REPLICAS[seed % len(REPLICAS)])
    trace = wb.trace(wb.parse(program.text), inputs=program.inputs)
    assert trace.last.ops("tf._TPUCompileMlir")
    for stage in trace.all_stages:
        if not (stage.is_idle or isinstance(stage, HloStage)):  # Its text is XLA's, not MLIR.
            verify(stage.module)
            assert str(wb.parse(str(stage))) == str(stage), stage.name
    report = trace.check(every_stage=True)
    assert report.ok, report
    # Only a program in a branch or a loop body, which are functions of their own, may go unchecked.
    unchecked = {own.start.site.compile_op_id for own in trace.programs if own.hlo not in report.agreeing}
    assert unchecked.isdisjoint(op.id for op in trace.last.module.entry().walk())
    assert [note.startswith("these inputs do not reach") for note in report.notes] == [True] * bool(unchecked)
