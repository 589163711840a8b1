"""How long the loops of a StableHLO program can run, where constants decide that."""

import math
from collections.abc import Iterator

from workbench.dialects.stablehlo import case_of
from workbench.ir import Dense, Module, Op, Value
from workbench.runtime.divergence import WHILE


def most_iterations(module: Module) -> float:
    """Return a bound for the iterations of all loops together in one launch; infinity if none is known."""
    main, total = module.entry("main"), 0.0
    for loop in module.walk(WHILE):
        count, holder = 1.0, loop
        while holder is not main:
            if holder.parent is None:  # It is in a function, which may be called any number of times.
                return math.inf
            count *= max(_trips(holder), 1) if holder.name == WHILE else 1
            holder = holder.parent
        total += count
    return total


def _trips(loop: Op) -> float:
    return min((_upper_bound(limit) - first for _, first, limit in _counters(loop)), default=math.inf)


def _counters(loop: Op) -> Iterator[tuple[int, int, Value]]:
    """Yield the index, the first value and the limit of each value that counts up by one while it is below a limit."""
    condition, body = loop.blocks
    terms = [condition.terminator.operands[0]]
    for term in terms:
        if both := term.producer("stablehlo.and"):
            terms += both.operands
        elif (test := term.producer("stablehlo.compare")) and case_of(test["comparison_direction"]) == "LT":
            counter, limit = test.operands
            if counter not in condition.arguments or (first := _integer(loop.operands[counter.index])) is None:
                continue
            step = body.terminator.operands[counter.index].producer("stablehlo.add")
            if step and step.operands[0] is body.arguments[counter.index] and _integer(step.operands[1]) == 1:
                yield counter.index, first, limit


def _upper_bound(value: Value) -> float:
    """Return a bound for a constant or a loop's final counter, which limits its gradient's loop; else infinity."""
    if (known := _integer(value)) is not None:
        return known
    loop = value.producer(WHILE)
    starts = [first for index, first, _ in _counters(loop) if index == value.index] if loop else []
    return starts[0] + max(_trips(loop), 0) if loop and starts else math.inf


def _integer(value: Value) -> int | None:
    constant = value.producer("stablehlo.constant")
    is_integer = constant and isinstance(constant["value"], Dense) and constant["value"].array.dtype.kind in "iu"
    return int(constant["value"].array.item()) if constant and is_integer else None
