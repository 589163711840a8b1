"""Custom syntax of graphs and islands."""

import re
from collections.abc import Sequence

from workbench.dialects.syntax import terminated_block
from workbench.dialects.tf_executor.ops import CONTROL, FETCH, YIELD, Island
from workbench.ir import EMPTY, Block, Location, Op, OpRecord, Region, Value
from workbench.ir.parser import Parser
from workbench.ir.printer import Printer
from workbench.ir.scanner import BLANK

_WRAPS = re.compile(rf"{BLANK}wraps\b")


def parse_graph(parser: Parser, name: str, location: Location) -> Op:
    body = parser.region()
    fetched = terminated_block(body, FETCH, name, location).terminator.operand_types
    types = [type_ for type_ in fetched if type_ is not CONTROL]
    return parser.op(name, (), types, parser.optional_dictionary(), location, [body])


def print_graph(printer: Printer, op: OpRecord) -> None:
    printer.write(" ")
    printer.region(op.regions[0])
    printer.write(printer.attributes(op.attributes))


def parse_island(parser: Parser, name: str, location: Location) -> Op:
    controls: Sequence[Value] = ()
    wraps = _WRAPS.match(parser.text, parser.position)
    if not wraps and parser.peek("("):
        names = parser.parenthesized_uses()
        controls = parser.values(names, [CONTROL] * len(names), location)
        wraps = _WRAPS.match(parser.text, parser.position)
    if wraps:
        parser.position = wraps.end()
        return _wrapping(parser.generic_op(), controls)
    body = parser.region()
    yielded = terminated_block(body, YIELD, name, location).terminator.operand_types
    return parser.op(name, controls, [*yielded, CONTROL], parser.optional_dictionary(), location, [body])


def _wrapping(op: Op, controls: Sequence[Value]) -> Island:
    body, location, results = Block(), op._location, op._results
    body._link(op, None)
    body._link(Op(YIELD, results, (), EMPTY, (), location), None)
    types = (results[0]._record.type, CONTROL) if len(results) == 1 else (*op.result_types, CONTROL)
    return Island(Island.NAME, controls, types, EMPTY, (Region((body,)),), location)


def print_island(printer: Printer, op: OpRecord) -> None:
    controls = f"({printer.values(op.operands)})" if op.operands else ""
    if wrapped := wrapped_record(op):
        printer.write(f"{controls} wraps ")
        printer.generic_op(wrapped)
    else:
        printer.write(controls)
        print_graph(printer, op)


def wrapped_record(island: OpRecord) -> OpRecord | None:
    """The op that the island prints after `wraps`, if that short form would lose nothing."""
    ops = island.regions[0][0].ops
    if len(ops) != 2 or island.attributes is not EMPTY or ops[1].attributes is not EMPTY:
        return None
    op, terminator = ops
    is_lossless = op.results == terminator.operands and op.location == island.location == terminator.location
    return op if is_lossless else None


def print_terminator(printer: Printer, op: OpRecord) -> None:
    printer.write(printer.typed_values(op.operands) + printer.attributes(op.attributes))
