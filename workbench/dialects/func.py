"""The `func` dialect: functions, calls and returns."""

from workbench.dialects.syntax import parse_terminator, print_terminator
from workbench.ir import (
    EMPTY,
    UNKNOWN,
    Dictionary,
    Function,
    FunctionType,
    Location,
    Op,
    OpRecord,
    Region,
    Symbol,
    Type,
    callee,
    types_of,
)
from workbench.ir.parser import Argument, Parser
from workbench.ir.printer import Printer
from workbench.ir.registry import OLD_NAMES, SPECS, OpSpec
from workbench.ir.types import spell_types

_VISIBILITIES = ("private", "public", "nested")
_SIGNATURE_ATTRIBUTES = ("sym_name", "sym_visibility", "function_type", "arg_attrs", "res_attrs")


def _parse_function(parser: Parser, name: str, location: Location) -> Op:
    def argument() -> tuple[Argument, Dictionary]:
        declared = parser.argument() if parser.peek("%") else Argument("", parser.type(), UNKNOWN)
        attributes = parser.optional_dictionary()
        return parser.located(declared), attributes

    def result() -> tuple[Type, Dictionary]:
        return parser.type(), parser.optional_dictionary()

    visibility = next((word for word in _VISIBILITIES if parser.accept_keyword(word)), None)
    symbol = parser.symbol()
    arguments = parser.enclosed("()", argument)
    results = []
    if parser.accept("->"):
        results = parser.enclosed("()", result) if parser.peek("(") else [(parser.type(), EMPTY)]
    attributes = dict(parser.dictionary() if parser.accept_keyword("attributes") else EMPTY)
    attributes["sym_name"] = symbol.name
    attributes["function_type"] = FunctionType([a.type for a, _ in arguments], [type_ for type_, _ in results])
    if visibility:
        attributes["sym_visibility"] = visibility
    for side, dictionaries in ("arg_attrs", [d for _, d in arguments]), ("res_attrs", [d for _, d in results]):
        if any(dictionaries):
            attributes[side] = dictionaries
    has_body = parser.peek("{") and not parser.peek("{-#")
    body = parser.region([a for a, _ in arguments if a.name], is_isolated=True) if has_body else Region()
    return parser.op(name, (), (), attributes, location, [body])


def _print_function(printer: Printer, op: OpRecord) -> None:
    def annotations(side: str, count: int) -> list[str]:
        given = ["" if notes is EMPTY else f" {notes.text}" for notes in op.attributes.get(side, ())]
        return (given + [""] * count)[:count]

    signature: FunctionType = op.attributes["function_type"]
    if op.regions[0]:
        notes = annotations("arg_attrs", len(op.body.arguments))
        arguments = list(map(printer.argument, op.body.arguments, op.body.argument_locations, notes))
    else:
        notes = annotations("arg_attrs", len(signature.inputs))
        arguments = [f"{type_}{note}" for type_, note in zip(signature.inputs, notes, strict=True)]
    visibility = f" {op.attributes['sym_visibility']}" if "sym_visibility" in op.attributes else ""
    printer.write(f"{visibility} {Symbol(op.attributes['sym_name'])}({', '.join(arguments)})")

    if signature.results:
        notes = annotations("res_attrs", len(signature.results))
        results = ", ".join(f"{type_}{note}" for type_, note in zip(signature.results, notes, strict=True))
        is_bare = notes == [""] and not isinstance(signature.results[0], FunctionType)
        printer.write(f" -> {results}" if is_bare else f" -> ({results})")
    printer.write(printer.attributes(op.attributes, *_SIGNATURE_ATTRIBUTES, keyword="attributes"))
    if op.regions[0]:
        printer.write(" ")
        printer.region(op.regions[0])


def _verify_function(op: Op) -> None:
    assert isinstance(op, Function)
    op.require("sym_name", str)
    if op.get("sym_visibility", "public") not in _VISIBILITIES:
        raise op.error(f"must be {' or '.join(_VISIBILITIES)} in 'sym_visibility'")
    signature = op.require("function_type", FunctionType)
    for side, types in ("arg_attrs", signature.inputs), ("res_attrs", signature.results):
        if side in op and [type(item) for item in op.require(side, tuple)] != [Dictionary] * len(types):
            raise op.error(f"must have {len(types)} dictionaries in '{side}'")
    if op.is_declaration:
        return
    if types_of(op.arguments) != signature.inputs:
        have, want = spell_types(types_of(op.arguments)), spell_types(signature.inputs)
        raise op.error(f"has a body that takes ({have}), but its signature says ({want})")
    for block in op.blocks:
        last = block.terminator
        if last.name == "func.return":
            _verify_returned(last, op)
        elif last.dialect in ("tf", "tf_device", "tf_executor", "func") and not SPECS[last.name].is_terminator:
            raise last.error(f"cannot end the function @{op.symbol}; a return is missing")


def _verify_returned(op: Op, function: Function) -> None:
    declared = function.signature.results
    if len(op.operands) != len(declared):
        raise op.error(f"has {len(op.operands)} operands, but @{function.symbol} returns {len(declared)}")
    for index, (have, want) in enumerate(zip(op.operand_types, declared, strict=True)):
        if have is not want:
            raise op.error(f"returns a {have} as result {index}, but @{function.symbol} declares {want}")


def _parse_call(parser: Parser, name: str, location: Location) -> Op:
    symbol, names = parser.symbol(), parser.enclosed("()", parser.use)
    attributes = parser.optional_dictionary().updated({"callee": symbol})
    parser.expect(":")
    inputs, results = parser.signature()
    return parser.op(name, parser.values(names, inputs, location), results, attributes, location)


def _print_call(printer: Printer, op: OpRecord) -> None:
    attributes = printer.attributes(op.attributes, "callee")
    printer.write(f" {op.attributes['callee']}({printer.values(op.operands)}){attributes} : {printer.signature(op)}")


def _verify_call(op: Op) -> None:
    function, signature = callee(op, "callee"), FunctionType(op.operand_types, op.result_types)
    if signature is not function.signature:
        raise op.error(f"has the type {signature}, but @{function.symbol} has {function.signature}")


SPECS["func.func"] = OpSpec(
    inherent=frozenset(_SIGNATURE_ATTRIBUTES),
    parse=_parse_function,
    print=_print_function,
    verify=_verify_function,
    regions=1,
    operands=0,
    results=0,
    is_isolated=True,
)
SPECS["func.return"] = OpSpec(
    parse=parse_terminator, print=print_terminator, parents=("func.func",), regions=0, results=0, is_terminator=True
)
SPECS["func.call"] = OpSpec(
    inherent=frozenset({"callee", "no_inline", "arg_attrs", "res_attrs"}),
    parse=_parse_call,
    print=_print_call,
    verify=_verify_call,
    regions=0,
    refers_to_symbols=True,
)
OLD_NAMES.update({"func": "func.func", "builtin.func": "func.func", "func.func type": "function_type"})
OLD_NAMES.update({f"{prefix}{name}": f"func.{name}" for prefix in ("", "std.") for name in ("return", "call")})
