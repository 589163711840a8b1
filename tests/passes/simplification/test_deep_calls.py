"""Deeply nested calls cost in proportion to their number, and each op keeps its whole call stack."""

import cProfile
import pstats

import numpy as np

import workbench as wb
from tests.benchmarks.call_depth import nested_calls, to_hlo
from tests.helpers import only, transformed
from workbench.ir import FileLocation, source_position
from workbench.ir.locations import walk_location
from workbench.passes.simplification import inline
from workbench.runtime import Runner


def mixed_call(level):
    """Both kinds of call, some of which say where their functions run, and one that must stay."""
    notes = {3: 'device = "/job:worker"', 9: 'device = "/device:CPU:1"', 14: '_xla_outside_compilation = "host"'}
    note = "no_inline" if level == 20 else notes.get(level, "_other")
    if level % 3 == 1:
        return f'"func.call"(%0) {{callee = @f{level}, {note}}}'
    return f'"tf.PartitionedCall"(%0) {{f = @f{level}, {note}}}'


def stack(op):
    return [(part.line, part.column) for part in walk_location(op.location) if isinstance(part, FileLocation)]


def test_inlining_from_above_gives_what_inlining_from_below_does(monkeypatch):
    text = nested_calls(50, mixed_call)
    from_above = transformed(text, "inline")
    monkeypatch.setattr(inline, "_MOST_LEVELS_FROM_BELOW", 1000)
    from_below = transformed(text, "inline")
    assert str(from_above) == str(from_below)
    assert list(map(stack, from_above.walk())) == list(map(stack, from_below.walk()))
    assert len(from_above.text(locations=True)) < len(from_below.text(locations=True))


def test_four_times_the_depth_is_four_times_the_work_and_the_text():
    def cost(depth):
        with cProfile.Profile() as profile:
            _, text = to_hlo(nested_calls(depth))
        return pstats.Stats(profile).total_calls, len(text)

    cost(1)
    (calls, size), (more_calls, larger_size) = cost(30), cost(120)
    assert more_calls < 4.2 * calls
    assert larger_size < 4.2 * size


def test_calls_nest_deeper_than_python_does():
    depth, x = 600, np.ones(4, np.float32)
    text, expected = nested_calls(depth), x
    for _ in range(depth + 1):
        expected = np.sin(expected)
    np.testing.assert_array_equal(Runner(wb.parse(text)).run([x]).outputs[0], expected)
    innermost = only(wb.parse(transformed(text, "inline").text(locations=True)), "tf.Abs")
    assert stack(innermost) == [(10 * level, 2) for level in range(depth, -1, -1)]
    assert source_position(innermost.location) == FileLocation("model.py", 10 * depth, 2)
