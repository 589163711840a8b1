"""`builtin.module`, and the few other ops of MLIR's own dialects that turn up in TensorFlow's IR."""

from workbench.ir import (
    EMPTY,
    I1,
    Block,
    Integer,
    Location,
    Op,
    OpRecord,
    Symbol,
    TensorType,
    Type,
    is_float,
    shapes_agree,
    types_of,
)
from workbench.ir.attributes import spell_attribute
from workbench.ir.parser import Parser
from workbench.ir.printer import Printer
from workbench.ir.registry import OLD_NAMES, SPECS, OpSpec, ResultGroups
from workbench.ir.types import I64


def _parse_module(parser: Parser, name: str, location: Location) -> Op:
    named = {"sym_name": parser.symbol().name} if parser.peek("@") else {}
    attributes = parser.dictionary() if parser.accept_keyword("attributes") else EMPTY
    body = parser.region(is_isolated=True)
    block = body.blocks[0] if body.blocks else body.append(Block())
    if block.last and block.last.name == "module_terminator":
        block.last.erase()
    return parser.op(name, (), (), attributes.updated(named), location, [body])


def _print_module(printer: Printer, op: OpRecord) -> None:
    symbol = f" {Symbol(op.attributes['sym_name'])}" if "sym_name" in op.attributes else ""
    printer.write(f"{symbol}{printer.attributes(op.attributes, 'sym_name', keyword='attributes')} ")
    printer.region(op.regions[0])


def _verify_module(op: Op) -> None:
    if len(op.blocks) != 1 or op.body.arguments:
        raise op.error("must have one block, without arguments")
    defined: dict[str, Op] = {}
    for child in (op, *op.body.ops):
        if "sym_name" in child and child.require("sym_name", str) and child is not op:
            first = defined.setdefault(child["sym_name"], child)
            if first is not child:
                raise child.error(f"defines @{child['sym_name']} again").note("it is first defined here", first)


def _constant_type(value: object) -> Type | None:
    return I1 if isinstance(value, bool) else I64 if type(value) is int else getattr(value, "type", None)


def _parse_constant(parser: Parser, name: str, location: Location) -> Op:
    attributes, value = parser.optional_dictionary(), parser.attribute()
    if (type_ := _constant_type(value)) is None:
        raise parser.error("a constant's value needs a type")
    return parser.op(name, (), [type_], attributes.updated({"value": value}), location)


def _print_constant(printer: Printer, op: OpRecord) -> None:
    printer.write(f"{printer.attributes(op.attributes, 'value')} {spell_attribute(op.attributes['value'])}")


def _constant_name(op: OpRecord) -> ResultGroups:
    match value := op.attributes.get("value"):
        case bool():
            return [(spell_attribute(value), 1)]
        case int():
            type_ = value.type if isinstance(value, Integer) else I64
            return [(f"c{int(value)}" + ("" if type_.text == "index" else f"_{type_}"), 1)]
    return [("cst", 1)]


def _verify_constant(op: Op) -> None:
    if _constant_type(op["value"]) is not op.result.type:
        raise op.error(f"has a value that is not of its result type {op.result.type}")


def _parse_arithmetic(parser: Parser, name: str, location: Location) -> Op:
    names, attributes = parser.uses(), parser.optional_dictionary()
    parser.expect(":")
    type_ = parser.type()
    return parser.op(name, parser.values(names, [type_] * 2, location), [type_], attributes, location)


def _print_arithmetic(printer: Printer, op: OpRecord) -> None:
    printer.write(f" {printer.values(op.operands)}{printer.attributes(op.attributes)} : {printer.types(op.results)}")


def _verify_arithmetic(op: Op) -> None:
    if op.operand_types != (op.result.type,) * 2 or is_float(op.result.type) != op.name.endswith("f"):
        raise op.error("needs two operands of its result's type, which must suit its name")


def _parse_cast(parser: Parser, name: str, location: Location) -> Op:
    operands = parser.typed_values(location)
    parser.expect("to")
    return parser.op(name, operands, parser.separated(parser.type), parser.optional_dictionary(), location)


def _print_cast(printer: Printer, op: OpRecord) -> None:
    results = printer.types(op.results)
    printer.write(f"{printer.typed_values(op.operands)} to {results}{printer.attributes(op.attributes)}")


def _verify_cast(op: Op) -> None:
    if not op.results:
        raise op.error("needs a result")


def _parse_tensor_cast(parser: Parser, name: str, location: Location) -> Op:
    source, attributes = parser.use(), parser.optional_dictionary()
    parser.expect(":")
    operands = parser.values([source], [parser.type()], location)
    parser.expect("to")
    return parser.op(name, operands, [parser.type()], attributes, location)


def _print_tensor_cast(printer: Printer, op: OpRecord) -> None:
    types = f"{printer.types(op.operands)} to {printer.types(op.results)}"
    printer.write(f" {printer.values(op.operands)}{printer.attributes(op.attributes)} : {types}")


def _verify_tensor_cast(op: Op) -> None:
    source, result = op.operands[0].type, op.result.type
    if not (isinstance(source, TensorType) and isinstance(result, TensorType) and source.element is result.element):
        raise op.error(f"needs two tensors of one element type, not {source} and {result}")
    if not shapes_agree(source.shape, result.shape):
        raise op.error(f"cannot cast {source} to {result}: no tensor has both shapes")


def _parse_branch(parser: Parser, name: str, location: Location) -> Op:
    target, operands = parser.successor(), []
    if parser.accept("("):
        operands = parser.typed_values(location)
        parser.expect(")")
    op = parser.op(name, operands, (), parser.optional_dictionary(), location)
    op.successors = (target,)
    return op


def _print_branch(printer: Printer, op: OpRecord) -> None:
    operands = f"({printer.typed_values(op.operands).lstrip()})" if op.operands else ""
    printer.write(f" {printer.names.blocks[op.successors[0]]}{operands}{printer.attributes(op.attributes)}")


def _verify_branch(op: Op) -> None:
    if [types_of(block.arguments) for block in op.successors] != [op.operand_types]:
        raise op.error("must pass one block the arguments that it takes")


SPECS["builtin.module"] = OpSpec(
    inherent=frozenset({"sym_name", "sym_visibility"}),
    parse=_parse_module,
    print=_print_module,
    verify=_verify_module,
    regions=1,
    operands=0,
    results=0,
    is_isolated=True,
)
SPECS["builtin.unrealized_conversion_cast"] = OpSpec(
    parse=_parse_cast, print=_print_cast, regions=0, verify=_verify_cast
)
SPECS["tensor.cast"] = OpSpec(
    parse=_parse_tensor_cast, print=_print_tensor_cast, verify=_verify_tensor_cast, regions=0, operands=1, results=1
)
SPECS["arith.constant"] = OpSpec(
    inherent=frozenset({"value"}),
    parse=_parse_constant,
    print=_print_constant,
    verify=_verify_constant,
    result_groups=_constant_name,
    regions=0,
    operands=0,
)
for _name in ("addf", "subf", "mulf", "divf", "addi", "subi", "muli"):
    SPECS[f"arith.{_name}"] = OpSpec(
        parse=_parse_arithmetic, print=_print_arithmetic, verify=_verify_arithmetic, regions=0
    )
SPECS["cf.br"] = OpSpec(
    parse=_parse_branch,
    print=_print_branch,
    verify=_verify_branch,
    regions=0,
    results=0,
    is_terminator=True,
    is_branch=True,
)

OLD_NAMES.update({"module": "builtin.module", "unrealized_conversion_cast": "builtin.unrealized_conversion_cast"})
OLD_NAMES.update({"constant": "arith.constant", "std.constant": "arith.constant", "br": "cf.br"})
