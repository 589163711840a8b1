"""Pieces of custom syntax that several dialects share."""

from workbench.ir import Block, Location, Op, OpRecord, Region, WorkbenchError
from workbench.ir.parser import Parser
from workbench.ir.printer import Printer
from workbench.ir.registry import SPECS


def parse_terminator(parser: Parser, name: str, location: Location) -> Op:
    """`%a, %b : types`, with attributes before or after."""
    attributes = parser.optional_dictionary()
    operands = parser.typed_values(location)
    return parser.op(name, operands, (), attributes or parser.optional_dictionary(), location)


def print_terminator(printer: Printer, op: OpRecord) -> None:
    printer.write(printer.attributes(op.attributes) + printer.typed_values(op.operands))


def terminated_block(region: Region, terminator: str, owner: str, location: Location) -> Block:
    """The only block of a region in custom syntax, which may leave out a terminator that has no operands."""
    if len(region.blocks) > 1:
        raise WorkbenchError(f"{owner} must have one block, not {len(region.blocks)}", location)
    block = region.blocks[0] if region.blocks else region.append(Block())
    if block.last is None or not SPECS[block.last.name].is_terminator:
        block.append(Op.create(terminator, location=location))
    elif block.last.name != terminator:
        raise WorkbenchError(f"{owner} must end in {terminator}, not {block.last.name}", location)
    return block
