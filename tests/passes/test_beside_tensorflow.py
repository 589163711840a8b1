"""Both compilers on each example program, stage by stage."""

import sys
from importlib.util import find_spec

import pytest

import workbench as wb
from workbench import examples

PARTING_PASSES = {}
"""For each example that the two still compile differently, the first pass at which they part."""


@pytest.mark.skipif(not find_spec("tensorflow") or sys.platform != "linux", reason="needs TensorFlow on Linux")
@pytest.mark.parametrize("name", sorted({*examples.names(), *PARTING_PASSES}))
def test_our_passes_print_what_tensorflows_do(name):
    ours, theirs = (wb.trace(examples.load(name), compiler=compiler) for compiler in ("workbench", "tensorflow"))
    assert ours.error is None and theirs.error is None
    comparison = ours.compare(theirs, exact=True)
    assert comparison.parting_pass == PARTING_PASSES.get(name), (
        f"mend the pass, or update PARTING_PASSES:\n{comparison}"
    )
