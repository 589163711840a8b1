"""Reducing a failure, and pinning it."""

import subprocess
import sys

import pytest

import workbench as wb
from tests.debug import planted
from tests.helpers import names
from tests.small_programs import chain, step_trace
from workbench.passes.pipelines import EXPORT


def test_a_divergence_in_500_ops_reduces_to_its_op():
    buggy = wb.trace(wb.parse(chain(500))).insert(planted.SwapOperands, after="tf-tpu-cluster-formation")
    reduction = buggy.reduce()
    assert reduction.ops < 6 and "tf.Sub" in names(reduction.module)
    assert not wb.trace(reduction.module, reduction.pipeline).check().ok


def test_a_crash_in_an_executor_graph_reduces():
    graph = wb.trace(wb.parse(chain(500)), EXPORT).last.module
    reduction = wb.trace(graph, [planted.Crash]).reduce()
    assert reduction.ops_before > 1500 and reduction.ops < 10
    assert "IndexError" in wb.trace(reduction.module, reduction.pipeline).error.message


@pytest.mark.parametrize("bug", [planted.DropWrite, planted.WrongReplica, planted.LossyCast])
def test_a_divergence_among_replicas_variables_and_branches_reduces(bug):
    reduction = step_trace().insert(bug, after="tf-resource-op-lifting").reduce()
    assert reduction.ops < 15
    assert not wb.trace(reduction.module, reduction.pipeline).check().ok


def test_a_users_predicate_sees_only_valid_modules():
    def has_sub(module):
        return "tf.Sub" in names(wb.parse(str(module)))

    module = wb.parse(chain(50))
    before = str(module)
    assert wb.reduce(module, has_sub).ops == 3
    assert str(module) == before


def test_nothing_to_reduce_is_an_error():
    with pytest.raises(wb.WorkbenchError, match="nothing to reduce"):
        wb.trace(wb.parse(chain(3)), "cse").reduce()


def test_a_pinned_notebook_passes_until_the_behaviour_changes(tmp_path):
    same, changed = tmp_path / "same.ipynb", tmp_path / "changed.ipynb"
    wb.trace(wb.parse(chain(3)), ["cse", planted.SwapOperands]).pin(same)
    changed.write_text(same.read_text().replace("op.operands[::-1]", "op.operands"))
    command = [sys.executable, "-m", "pytest", "--nbval", "-q", "-rf", "--tb=no", same.name, changed.name]
    failures = [
        line
        for line in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()
        if "FAILED" in line
    ]
    assert failures and all("changed.ipynb" in line for line in failures)
