"""Resolving a program again, when it shows only at the end of a loop's body that a value must enter padded."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from workbench.ir import Function, Module, OpRecord, WorkbenchError, restore
from workbench.ir.core import erase_all
from workbench.ir.journal import current_journal
from workbench.ops.control_flow import Loop

Result = TypeVar("Result")
Place = tuple[int, int, int]
"""The id of a loop, the index of one of its values, and an axis."""

_MOST_GROWTHS = 6
"""A size that outgrows its bound more often has none."""


class LoopGrewError(Exception):
    """A loop gives its values sizes that need these `bounds`. `refusal` is the error for when none suffice."""

    def __init__(self, bounds: Mapping[Place, int], refusal: WorkbenchError) -> None:
        self.bounds, self.refusal = bounds, refusal


def until_bounds_hold(function: Function, resolve: Callable[[Mapping[Place, int]], Result]) -> Result:
    """Call `resolve` with bounds for loop values. If it raises `LoopGrewError`, undo its edits and give it larger ones."""
    if not any(Loop.within(function)):
        return resolve({})
    original, journal = Module.around(function).snapshot(), current_journal()
    tables: list[dict[int, Any]] = [journal.replaced_by, journal.reasons] if journal else []
    notes = [(table, dict(table)) for table in tables]
    growths: dict[Place, list[LoopGrewError]] = {}
    while True:
        try:
            return resolve({place: errors[-1].bounds[place] for place, errors in growths.items()})
        except LoopGrewError as error:
            for place in error.bounds:
                (errors := growths.setdefault(place, [])).append(error)
                if len(errors) > _MOST_GROWTHS:
                    raise errors[0].refusal from None
        _undo(function, original)
        for current, before in notes:
            current.clear()
            current.update(before)


def _undo(function: Function, original: OpRecord) -> None:
    """Put back the ops of `function` as they are in the record of its module, with their ids."""
    restored = restore(original).entry(function.symbol)
    erase_all(function.body.ops)
    for old, argument in zip(restored.arguments, function.arguments, strict=True):
        old.replace_uses(argument)
    function.body.extend(restored.body.ops)
