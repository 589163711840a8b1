"""Custom syntax of TensorFlow 1's control flow: Switch, Merge, Enter, Exit and their kin.

Each has a short form that gives one type, from which the others follow, and some have a long form
with a whole signature.
"""

import re
from collections.abc import Callable, Mapping, Sequence

from workbench.dialects.tf_executor.ops import CONTROL, TOKEN
from workbench.ir import I1, I32, FunctionType, Location, Op, OpRecord, TensorType, Type, WorkbenchError
from workbench.ir.limits import MAX_RESULTS
from workbench.ir.parser import Parser
from workbench.ir.printer import Printer
from workbench.ir.strings import quote

PREDICATE, INDEX = TensorType((), I1), TensorType((), I32)
DEFAULT_PARALLEL_ITERATIONS = 10
_OPERAND_ON_THIS_LINE = re.compile(r"[ \t]*%")

_Implied = Callable[[Type], tuple[Sequence[Type], Sequence[Type]]]
"""From the short form's type, the types of the data operands and data results."""

_IMPLIED: dict[str, _Implied] = {
    "tf_executor.Switch": lambda type_: ([type_, PREDICATE], [type_, type_]),
    "tf_executor.Merge": lambda type_: ([type_, type_], [type_, INDEX]),
    "tf_executor.Enter": lambda type_: ([type_], [type_]),
    "tf_executor.Exit": lambda type_: ([type_], [type_]),
    "tf_executor.LoopCond": lambda type_: ([type_], [type_]),
}


def _finish(
    parser: Parser, name: str, location: Location, names: list[str], implied: _Implied, given: Mapping[str, object]
) -> Op:
    """Read `: type {attributes}`. Operands beyond those that have a type are control inputs."""
    parser.expect(":")
    type_, *more = parser.separated(parser.type)
    if more:
        raise WorkbenchError(f"{name} takes one type, not {1 + len(more)}", location)
    inputs, outputs = (type_.inputs, type_.results[:-1]) if isinstance(type_, FunctionType) else implied(type_)
    operands = parser.values(names, [*inputs, *[CONTROL] * (len(names) - len(inputs))], location)
    return parser.op(name, operands, [*outputs, CONTROL], parser.optional_dictionary().updated(given), location)


def _type_suffix(printer: Printer, op: OpRecord) -> str:
    type_ = op.results[0].type
    data = [[value.type for value in values if value.type is not CONTROL] for values in (op.operands, op.results)]
    return f" : {type_ if data == list(_IMPLIED[op.name](type_)) else printer.signature(op)}"


def parse_plain(parser: Parser, name: str, location: Location) -> Op:
    return _finish(parser, name, location, parser.uses(), _IMPLIED[name], {})


def print_plain(printer: Printer, op: OpRecord) -> None:
    printer.write(f" {printer.values(op.operands)}{_type_suffix(printer, op)}{printer.attributes(op.attributes)}")


def parse_enter(parser: Parser, name: str, location: Location) -> Op:
    names = parser.uses()
    parser.expect("frame")
    frame = parser.string()
    iterations = parser.integer() if parser.accept_keyword("parallel_iterations") else DEFAULT_PARALLEL_ITERATIONS
    given = {"frame_name": frame, "parallel_iterations": iterations, "is_constant": parser.accept_keyword("constant")}
    return _finish(parser, name, location, names, _IMPLIED[name], given)


def print_enter(printer: Printer, op: OpRecord) -> None:
    printer.write(f" {printer.values(op.operands)} frame {quote(op.attributes['frame_name'])}")
    if (count := op.attributes.get("parallel_iterations", DEFAULT_PARALLEL_ITERATIONS)) != DEFAULT_PARALLEL_ITERATIONS:
        printer.write(f" parallel_iterations {count}")
    if op.attributes.get("is_constant"):
        printer.write(" constant ")
    attributes = printer.attributes(op.attributes, "frame_name", "parallel_iterations", "is_constant")
    printer.write(_type_suffix(printer, op) + attributes)


def parse_switch_n(parser: Parser, name: str, location: Location) -> Op:
    names = parser.uses()
    parser.expect("of")
    if not 0 < (count := parser.integer()) <= MAX_RESULTS:
        raise WorkbenchError(f"{name} has between 1 and {MAX_RESULTS} outputs", location)
    names += parser.enclosed("()", parser.use) if parser.peek("(") else []

    def implied(type_: Type) -> tuple[list[Type], list[Type]]:
        return [type_, INDEX], parser.implied_results([type_], count, location)

    return _finish(parser, name, location, names, implied, {"num_outs": count})


def print_switch_n(printer: Printer, op: OpRecord) -> None:
    controls = f" ({printer.values(op.operands[2:])})" if op.operands[2:] else ""
    is_uniform = {value.type for value in op.results[:-1]} == {op.operands[0].type} and op.operands[1].type is INDEX
    type_ = op.operands[0].type if is_uniform else printer.signature(op)
    attributes = printer.attributes(op.attributes, "num_outs")
    printer.write(f" {printer.values(op.operands[:2])} of {len(op.results) - 1}{controls} : {type_}{attributes}")


def parse_source(parser: Parser, name: str, location: Location) -> Op:
    return _finish(parser, name, location, [], lambda type_: ([], [type_, TOKEN]), {})


def print_source(printer: Printer, op: OpRecord) -> None:
    printer.write(f" : {op.results[0].type}{printer.attributes(op.attributes)}")


def parse_sink(parser: Parser, name: str, location: Location) -> Op:
    names = parser.enclosed("[]", parser.use) + parser.uses()
    parser.expect(":")
    operands = parser.values(names, [TOKEN, parser.type(), *[CONTROL] * (len(names) - 2)], location)
    return parser.op(name, operands, (), parser.optional_dictionary(), location)


def print_sink(printer: Printer, op: OpRecord) -> None:
    token, inputs = printer.values(op.operands[:1]), printer.values(op.operands[1:])
    printer.write(f"[{token}] {inputs} : {op.operands[1].type}{printer.attributes(op.attributes)}")


def parse_trigger(parser: Parser, name: str, location: Location) -> Op:
    # A value on the next line is the next op's result.
    names = parser.uses() if _OPERAND_ON_THIS_LINE.match(parser.text, parser.position) else []
    controls = parser.values(names, [CONTROL] * len(names), location)
    return parser.op(name, controls, [CONTROL], parser.optional_dictionary(), location)


def print_trigger(printer: Printer, op: OpRecord) -> None:
    printer.write(f" {printer.values(op.operands)}{printer.attributes(op.attributes)}")
