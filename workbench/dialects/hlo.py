"""The `hlo` dialect: XLA's own instructions, one op for each, in generic form.

An op is named for its opcode, as in `hlo.get_tuple_element`, and keeps XLA's attributes in XLA's spelling. A fusion
holds its computation as a region; every other computation is a function, and the entry is `@main`. A layout that is
not row-major is the encoding of its tensor type. The name of an instruction is the label of its location, so a pass
that only renames it changes nothing.
"""

import re
from functools import lru_cache

from workbench.ir import Builder, Location, Op, OpRecord, TensorType, TupleType, Type, Value
from workbench.ir.locations import FusedLocation
from workbench.ir.registry import DIALECTS, OpSpec, ResultGroups

GET_TUPLE_ELEMENT, TUPLE = "hlo.get_tuple_element", "hlo.tuple"
BITCAST, CALL, CONSTANT, COPY = "hlo.bitcast", "hlo.call", "hlo.constant", "hlo.copy"
CUSTOM_CALL, FUSION, RETURN = "hlo.custom_call", "hlo.fusion", "hlo.return"
PARAMETER = "hlo.parameter"
"""Takes its function's argument. A tuple parameter of the entry takes one argument for each of its leaves."""
COMBINABLE_COLLECTIVES = ("hlo.all_gather", "hlo.all_reduce", "hlo.reduce_scatter")

MODULE_NAME = "hlo.module"
"""The attribute that marks a module as HLO."""
PARTITIONED = "hlo.is_partitioned"
"""A module's attribute: it is what SPMD partitioning made for one core."""
COUNTS = {"replica_count": "mhlo.num_replicas", "num_partitions": "mhlo.num_partitions"}
"""For a field of XLA's header, the module's attribute, which is that of StableHLO."""
LITERAL = "literal"
ELIDED = "{...}"
"""What XLA prints in place of a large constant."""

_IRREGULAR_ELEMENTS = {"pred": "i1", "c64": "complex<f32>", "c128": "complex<f64>"}
_IRREGULAR_PRIMITIVES = {text: name for name, text in _IRREGULAR_ELEMENTS.items()}
_ENCODING = re.compile(r'#hlo\.\w+<"(\[.*?\])?(\{.*\})?">')
_NAME = re.compile(r'"([A-Za-z_][\w.-]*)"', re.ASCII)


def is_hlo(module: Op | OpRecord) -> bool:
    """Return whether `module` was read from HLO."""
    return MODULE_NAME in module.attributes


def op_name(opcode: str) -> str:
    return f"hlo.{opcode.replace('-', '_')}"


def opcode(op: Op | OpRecord) -> str:
    return op.name.removeprefix("hlo.").replace("_", "-")


def named(name: str, source: Location) -> Location:
    """Return the location of the instruction `name`, which came from `source`."""
    return FusedLocation([source], f'"{name}"')


def instruction_name(op: Op | OpRecord) -> str | None:
    """Return XLA's name for the instruction, such as `add.3`; None for an op of another dialect or without one."""
    location = op.location
    if op.name.startswith("hlo.") and isinstance(location, FusedLocation) and (name := _NAME.fullmatch(location.label)):
        return name[1]
    return None


@lru_cache(maxsize=4096)
def array_type(primitive: str, dimensions: str, layout: str) -> Type:
    """Return the type of a shape such as `f32[2,<=8]{0,1}`, given as `"f32"`, `"2,<=8"` and `"{0,1}"`."""
    if primitive in ("token", "opaque"):
        return Type(f"!hlo.{primitive}")
    sizes = dimensions.split(",") if dimensions else []
    layout = "" if layout == _row_major(len(sizes)) else layout
    if "<=" in dimensions:
        encoding = f'#hlo.bounded<"[{dimensions}]{layout}">'
    else:
        encoding = layout and f'#hlo.layout<"{layout}">'
    return TensorType([int(size) if size.isdecimal() else None for size in sizes], _element(primitive), encoding)


def ones(builder: Builder, type_: Type) -> Value:
    literal = {"i1": "true"}.get(type_.element.text, "(1, 0)" if type_.element.text.startswith("complex") else "1")
    one = builder.value(CONSTANT, [], TensorType((), type_.element), {LITERAL: literal})
    return builder.value("hlo.broadcast", [one], type_, {"dimensions": "{}"}) if type_.shape else one


def leaves(type_: Type) -> list[Type]:
    """Return the arrays and tokens in a type, however deep its tuples are."""
    return [leaf for member in type_.members for leaf in leaves(member)] if isinstance(type_, TupleType) else [type_]


def layout_of(type_: Type) -> str:
    """Return XLA's spelling of an array's layout, such as `{1,0:T(8,128)}`."""
    return _encoded(type_)[1] or _row_major(type_.rank or 0)


@lru_cache(maxsize=4096)
def spell_shape(type_: Type, *, layouts: bool = True) -> str:
    """Return XLA's spelling of a type."""
    if isinstance(type_, TupleType):
        return f"({', '.join(spell_shape(member, layouts=layouts) for member in type_.members)})"
    if type_.shape is None:
        return f"{type_.text.removeprefix('!hlo.')}[]"
    dimensions = _encoded(type_)[0] or f"[{','.join('?' if size is None else str(size) for size in type_.shape)}]"
    return _primitive(type_.element) + dimensions + (layout_of(type_) if layouts and type_.shape else "")


def _encoded(type_: Type) -> tuple[str, str]:
    found = _ENCODING.fullmatch(type_.encoding) if isinstance(type_, TensorType) else None
    return (found[1] or "", found[2] or "") if found else ("", "")


def _row_major(rank: int) -> str:
    return f"{{{','.join(map(str, reversed(range(rank))))}}}"


def _element(primitive: str) -> Type:
    if primitive in _IRREGULAR_ELEMENTS:
        return Type(_IRREGULAR_ELEMENTS[primitive])
    kind, rest = primitive[0], primitive[1:]
    return Type({"s": f"i{rest}", "u": f"ui{rest}", "f": f"f{rest.upper()}"}.get(kind, primitive))


def _primitive(element: Type) -> str:
    return _IRREGULAR_PRIMITIVES.get(element.text) or re.sub("^i", "s", element.text).replace("ui", "u").lower()


def _result_names(op: OpRecord) -> ResultGroups:
    name = instruction_name(op)
    # The printer calls block arguments %arg0, %arg1, ...
    return [(name, 1)] if name and len(op.results) == 1 and not re.fullmatch("arg[0-9]+", name) else ()


def _describe(name: str) -> OpSpec:
    if name == RETURN:
        return OpSpec(is_terminator=True, parents=(FUSION,), operands=1, results=0)
    if name == FUSION:
        return OpSpec(result_groups=_result_names, results=1, terminator=RETURN, is_isolated=True)
    return OpSpec(result_groups=_result_names, results=1, regions=0)


DIALECTS["hlo"] = _describe
