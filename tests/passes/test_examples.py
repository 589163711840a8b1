"""The Before and After in each pass's docstring are true."""

import pytest

from tests.helpers import assert_becomes, transformed
from workbench.ir import UNKNOWN
from workbench.passes import all_passes

BUILT_IN = {name: kind for name, kind in all_passes().items() if kind.__module__.startswith("workbench.")}
each_pass = pytest.mark.parametrize("name", BUILT_IN)


@each_pass
def test_example(name):
    example = BUILT_IN[name].example()
    assert_becomes(example.before, f"{name}{{{example.options}}}", example.after)


@each_pass
def test_locations_survive(name):
    example = BUILT_IN[name].example()
    module = transformed(example.before, f"{name}{{{example.options}}}")
    assert [op for op in module.walk() if op.location is UNKNOWN] == []
