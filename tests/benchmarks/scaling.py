"""What ten times the ops cost in each pass, and a chain far longer than any recursion could follow."""

import gc
import time
from collections import Counter

import workbench as wb
from tests.benchmarks.measuring import Row
from tests.benchmarks.shapes import SHAPES, chain

_SMALL, _ROUNDS = 2000, 3
_LONG_CHAIN = 500_000
_NOTICEABLE_SECONDS = 0.02
"""A pass that takes less on the larger module takes about a millisecond on the smaller, which is mostly noise."""


def seconds_by_pass(text):
    gc.collect()
    trace, seconds = wb.trace(wb.parse(text)), Counter()
    assert trace.last
    for stage in trace.stages[1:]:
        seconds[stage.name] += stage.seconds
    return seconds


def least_seconds(shape):
    """Each pass's best time on the larger and on the smaller module."""
    texts = shape(10 * _SMALL), shape(_SMALL)
    rounds = [[seconds_by_pass(text) for text in texts] for _ in range(_ROUNDS)]
    return [{name: min(run[name] for run in runs) for name in runs[0]} for runs in zip(*rounds, strict=True)]


def scaling():
    for shape in SHAPES:
        large, small = least_seconds(shape)
        work = f"Ten times the ops, {shape.__name__.replace('_', ' ')}"
        noticeable = [name for name in large if large[name] >= _NOTICEABLE_SECONDS]
        worst = max(noticeable, key=lambda name: large[name] / small[name])
        yield Row(f"{work}: all passes", sum(large.values()), sum(small.values()), "s", 13)
        yield Row(f"{work}: worst pass, `{worst}`", large[worst], small[worst], "s", 13)


def long_chain():
    def seconds(count):
        text, start = chain(count), time.perf_counter()
        assert str(wb.trace(wb.parse(text)).last).count("tf.Tanh") == count
        return time.perf_counter() - start

    shorter = seconds(_LONG_CHAIN // 10)
    yield Row(
        f"Parse, compile and print a chain of {_LONG_CHAIN:,} ops, beside a tenth",
        seconds(_LONG_CHAIN),
        shorter,
        "s",
        13,
    )
