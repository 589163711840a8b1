"""Custom syntax of graphs and islands."""

from workbench.dialects.syntax import terminated_block
from workbench.dialects.tf_executor.island_lines import read_islands
from workbench.dialects.tf_executor.ops import CONTROL, FETCH, YIELD
from workbench.ir import EMPTY, Block, Location, Op, OpRecord, Region
from workbench.ir.parser import Parser
from workbench.ir.printer import Printer


def parse_graph(parser: Parser, name: str, location: Location) -> Op:
    # Verifiers read constant operands. If there can be none, lines that end alike are equally well formed.
    body = parser.region(read_run=None if parser.has_results_in_scope() else read_islands)
    fetched = terminated_block(body, FETCH, name, location).terminator.operand_types
    types = [type_ for type_ in fetched if type_ is not CONTROL]
    return parser.op(name, (), types, parser.optional_dictionary(), location, [body])


def print_graph(printer: Printer, op: OpRecord) -> None:
    printer.write(" ")
    printer.region(op.regions[0])
    printer.write(printer.attributes(op.attributes))


def parse_island(parser: Parser, name: str, location: Location) -> Op:
    names = parser.parenthesized_uses() if parser.peek("(") else []
    if parser.accept_keyword("wraps"):
        op, block = parser.generic_op(), Block()
        block.extend([op, parser.op(YIELD, op.results, (), EMPTY, op.location)])
        controls = parser.values(names, [CONTROL] * len(names), op.location)
        return parser.op(name, controls, [*op.result_types, CONTROL], EMPTY, op.location, [Region([block])])
    controls, body = parser.values(names, [CONTROL] * len(names), location), parser.region()
    yielded = terminated_block(body, YIELD, name, location).terminator.operand_types
    return parser.op(name, controls, [*yielded, CONTROL], parser.optional_dictionary(), location, [body])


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


def wraps_flat_op(island: OpRecord) -> bool:
    return (wrapped := wrapped_record(island)) is not None and not wrapped.regions


def print_terminator(printer: Printer, op: OpRecord) -> None:
    printer.write(printer.typed_values(op.operands) + printer.attributes(op.attributes))
