"""Reading the lines of a big graph straight to records, with no editable op.

Nearly every line is `%outputs, %control = tf_executor.island(...) wraps "tf.Op"(...)` and then an ending that an
earlier line had. Such a line is well formed if that one is. Any other is left to the parser, errors included.
"""

import re

from workbench.dialects.tf_executor.ops import CONTROL, YIELD, Island
from workbench.ir import EMPTY, BlockRecord, FileLocation, Location, OpRecord, Type, ValueRecord
from workbench.ir.parser import LONGEST_ENDING, Ending, Parser
from workbench.ir.records import new_record
from workbench.ir.values import next_id

_NAME = r"%[0-9A-Za-z_]++"
_LINE = re.compile(
    rf"\n *+(?:({_NAME})(?::([1-9][0-9]{{0,3}}))?, )?({_NAME}) = tf_executor\.island(?:\(([^)]++)\))? "
    rf'wraps "([^"]++)"\(([^)]*+)\)(.{{0,{LONGEST_ENDING}}})'
)


def read_islands(parser: Parser) -> list[OpRecord]:
    """Return the islands of as many such lines as follow the cursor, and define their results."""
    islands: list[OpRecord] = []
    text, scope, endings = parser.text, parser.scope, parser.endings
    file, number = parser.file, parser.location(parser.position).line
    last_awaited: str | None = None
    controls: tuple[ValueRecord, ...] | None = ()
    while not parser.awaited and (line := _LINE.match(text, parser.position)):
        output, count, control, awaited, name, used, rest = line.groups()
        ending = endings.get((name, rest.partition(" loc(")[0] if parser.has_locations else rest))
        named = int(count) if count else 1 if output else 0
        if ending is None or CONTROL in ending.outputs or len(ending.outputs) != named:
            break
        operands = _typed_uses(scope, used, ending.inputs) if used or ending.inputs else ()
        if awaited != last_awaited:  # Most islands of a cluster wait for the same few.
            last_awaited = awaited
            controls = _typed_uses(scope, awaited, (CONTROL,) * (awaited.count(",") + 1)) if awaited else ()
        if operands is None or controls is None or output in scope or control in scope or output == control:
            break

        number += 1
        parser.position = line.start(7) + ending.length
        location: Location = new_record(FileLocation, (file, number, line.start(5) - line.start() - 1, ""))
        if parser.has_locations and (given := parser.optional_location()) is not None:
            location = given
            number += text.count("\n", line.end(), parser.position)

        island = _island(ending, operands, controls, location)
        if output:
            scope[output] = island.results[0]
            if count:
                scope.update((f"{output}#{index}", island.results[index]) for index in range(1, named))
        scope[control] = island.results[-1]
        islands.append(island)
    if islands and (given := parser.optional_location()) is not None:  # A second location is the island's alone.
        islands[-1] = islands[-1]._replace(location=given)
    return islands


def _typed_uses(scope: dict[str, ValueRecord], names: str, types: tuple[Type, ...]) -> tuple[ValueRecord, ...] | None:
    """Return the values of `%a, %b`, if they are defined and have these types."""
    values: list[ValueRecord] = []
    if len(listed := names.split(", ")) != len(types):
        return None
    for name in listed:
        value = scope.get(name) or scope.get(name.removesuffix("#0"))
        if value is None or value.type is not types[len(values)]:
            return None
        values.append(value)
    return tuple(values)


def _island(
    ending: Ending, operands: tuple[ValueRecord, ...], controls: tuple[ValueRecord, ...], location: Location
) -> OpRecord:
    inner, outer = [], []
    for type_ in ending.outputs:
        inner.append(new_record(ValueRecord, (next_id(), type_)))
        outer.append(new_record(ValueRecord, (next_id(), type_)))
    outer.append(new_record(ValueRecord, (next_id(), CONTROL)))
    yielded = tuple(inner)
    op = new_record(OpRecord, (next_id(), ending.name, operands, yielded, ending.attributes, location, (), (), ()))
    last = new_record(OpRecord, (next_id(), YIELD, yielded, (), EMPTY, location, (), (), ()))
    regions = ((new_record(BlockRecord, (next_id(), (), (), (op, last))),),)
    return new_record(OpRecord, (next_id(), Island.NAME, controls, tuple(outer), EMPTY, location, regions, (), ()))
