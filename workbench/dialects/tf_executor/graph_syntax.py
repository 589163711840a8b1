"""Custom syntax of graphs and islands."""

from collections.abc import Sequence

from workbench.dialects.syntax import terminated_block
from workbench.dialects.tf_executor.ops import CONTROL, FETCH, YIELD, Island
from workbench.ir import EMPTY, Block, BlockRecord, Location, Op, OpRecord, Region
from workbench.ir.parser import Parser
from workbench.ir.printer import Printer
from workbench.ir.records import new_record
from workbench.ir.values import records_of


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
    names = parser.parenthesized_uses() if parser.peek("(") else []
    if parser.accept_keyword("wraps"):
        return wrap_in_island(parser, names, parser.generic_op())
    controls, body = parser.values(names, [CONTROL] * len(names), location), parser.region()
    yielded = terminated_block(body, YIELD, name, location).terminator.operand_types
    return parser.op(name, controls, [*yielded, CONTROL], parser.optional_dictionary(), location, [body])


def wrap_in_island(parser: Parser, controls: Sequence[str], op: Op) -> Island:
    """A graph has an island for each op, so this makes their records too, which share what they can."""
    location, inner = op._location, op._record or op.snapshot()
    operands = parser.values(controls, (CONTROL,) * len(controls), location) if controls else ()
    types = [result.type for result in inner.results] if len(inner.results) != 1 else [inner.results[0].type]
    is_well_formed = op._verified is inner and CONTROL not in types
    types.append(CONTROL)

    body, last = Block(), Op(YIELD, op._results, (), EMPTY, (), location)
    body._link(op, None)
    body._link(last, None)
    island = Island(Island.NAME, operands, types, EMPTY, (Region((body,)),), location)

    last._record = new_record(OpRecord, (last.id, YIELD, inner.results, (), EMPTY, location, (), (), ()))
    regions = ((new_record(BlockRecord, (body.id, (), (), (inner, last._record))),),)
    taken, results = records_of(operands), records_of(island._results)
    island._record = new_record(OpRecord, (island.id, Island.NAME, taken, results, EMPTY, location, regions, (), ()))
    if is_well_formed:
        last._verified, island._verified = last._record, island._record
    return island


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
