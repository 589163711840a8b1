"""`xla_hlo` and `mhlo`, StableHLO's ancestors: the part of their custom syntax that has never changed."""

from workbench.dialects.syntax import parse_terminator
from workbench.ir import Dense, FunctionType, Location, Op
from workbench.ir.parser import Parser
from workbench.ir.registry import SPECS, OpSpec

EARLY_DIALECTS = ("xla_hlo", "mhlo")

OLD_OP_NAMES = {
    "conv": "convolution",
    "cos": "cosine",
    "div": "divide",
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "log1p": "log_plus_one",
    "max": "maximum",
    "min": "minimum",
    "mul": "multiply",
    "neg": "negate",
    "pow": "power",
    "rem": "remainder",
    "sin": "sine",
    "sub": "subtract",
    "conditional": "if",
    "dynamic-slice": "dynamic_slice",
    "dynamic-update-slice": "dynamic_update_slice",
}
"""StableHLO's names for the ops that were renamed on the way."""

BINARY = [
    "add",
    "and",
    "atan2",
    "divide",
    "maximum",
    "minimum",
    "multiply",
    "or",
    "power",
    "remainder",
    "shift_left",
    "shift_right_arithmetic",
    "shift_right_logical",
    "subtract",
    "xor",
]
_UNARY = [
    "abs",
    "ceil",
    "convert",
    "cosine",
    "exponential",
    "floor",
    "log",
    "negate",
    "not",
    "reshape",
    "rsqrt",
    "sign",
    "sine",
    "sqrt",
    "tanh",
]


def _parse_plain(parser: Parser, name: str, location: Location) -> Op:
    names = parser.parenthesized_uses() if parser.peek("(") else parser.uses()
    attributes = parser.optional_dictionary()
    parser.expect(":")
    type_ = parser.type()
    signature = type_ if isinstance(type_, FunctionType) else FunctionType([type_] * len(names), [type_])
    return parser.op(name, parser.values(names, signature.inputs, location), signature.results, attributes, location)


def _parse_constant(parser: Parser, name: str, location: Location) -> Op:
    attributes = parser.optional_dictionary()
    if "value" in attributes:
        parser.expect(":")
        return parser.op(name, (), [parser.type()], attributes, location)
    start, value = parser.skip_blanks(), parser.attribute()
    if not isinstance(value, Dense):
        raise parser.error("expected a dense<...> constant", start)
    return parser.op(name, (), [value.type], attributes.updated({"value": value}), location)


for _dialect in EARLY_DIALECTS:
    for _name in (*BINARY, *_UNARY, *OLD_OP_NAMES):
        SPECS[f"{_dialect}.{_name}"] = OpSpec(parse=_parse_plain)
    SPECS[f"{_dialect}.constant"] = OpSpec(parse=_parse_constant)
    SPECS[f"{_dialect}.return"] = OpSpec(parse=parse_terminator, is_terminator=True)
