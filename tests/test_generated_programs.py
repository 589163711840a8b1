"""Every stage of a generated program verifies, reads back from its text, and computes what the input does.

Set WORKBENCH_TEST_SEEDS to try more programs.
"""

import os

import pytest

import workbench as wb
from tests.generated_programs import Program
from workbench.ir import verify
from workbench.stages import Stage

SEEDS = range(int(os.environ.get("WORKBENCH_TEST_SEEDS", "6")))
REPLICAS = [0, 1, 2, 0, 3]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_stage_is_valid_and_computes_the_same(seed):
    program = Program(seed, REPLICAS[seed % len(REPLICAS)])
    trace = wb.trace(wb.parse(program.text), inputs=program.inputs)
    assert trace.last.ops("tf._TPUCompileMlir")
    for stage in trace.all_stages:
        if isinstance(stage, Stage) and not stage.is_idle:
            verify(stage.module)
            assert str(wb.parse(str(stage))) == str(stage), stage.name
    report = trace.check()
    assert report.ok, report
    assert not report.notes
