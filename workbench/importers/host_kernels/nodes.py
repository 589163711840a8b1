"""An op of the IR as the node that TensorFlow would have in its graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from workbench.dialects.tf import FunctionAttribute, ShapeAttribute, without_ref
from workbench.importers.tensorflow_package import op_definition
from workbench.ir import Dense, Op, Symbol, Type, UnsupportedError, Value, to_bytes
from workbench.ops.interfaces import TakesReference
from workbench.protos import data_type


class Node(NamedTuple):
    definition: Any
    """TensorFlow's `OpDef`."""
    attributes: dict[str, Any]
    """As Python values: a type is its number, a shape a list or None, and a function the name that it has there."""
    result_counts: list[int]
    """How many results each of the definition's outputs stands for."""


def node_of(
    op: Op, name_function: Callable[[Symbol], str], kind: str | None = None, written: Mapping[str, Any] | None = None
) -> Node:
    """Return the node for `op`, with the attributes that MLIR leaves out, such as `T` and `N`, derived from its types.

    name_function: makes one of the module's functions known to TensorFlow, and returns its name.
    kind, written: the name of TensorFlow's op and its attributes, if they are not those of `op`.
    """
    definition = op_definition(kind or op.name.removeprefix("tf."))
    if definition is None:
        raise op.error("is not an op of the installed TensorFlow", UnsupportedError)
    has_references = any(argument.is_ref for argument in (*definition.input_arg, *definition.output_arg))
    if has_references and not op.has(TakesReference):
        raise op.error("works on a TensorFlow 1 reference, which needs a kernel of the workbench", UnsupportedError)
    attributes, written = {}, op.attributes if written is None else written
    for declared in definition.attr:
        # MLIR cannot call an attribute `template`.
        given = written.get(declared.name, written.get("strtemplate") if declared.name == "template" else None)
        if given is not None:
            attributes[declared.name] = _attribute(op, declared, given, name_function)
    _derive(op, definition.input_arg, op.operands, op.get("operandSegmentSizes"), attributes)
    counts = _derive(op, definition.output_arg, op.results, op.get("resultSegmentSizes"), attributes)
    for declared in definition.attr:
        if declared.name not in attributes and not declared.HasField("default_value"):
            shapes = [_shape(result.type.shape) for result in op.results]
            if declared.type not in ("shape", "list(shape)") or not shapes:
                raise op.error(f"lacks the attribute '{declared.name}'")
            attributes[declared.name] = shapes[0] if declared.type == "shape" else shapes
    return Node(definition, attributes, counts)


def type_number(op: Op, type_: Type) -> int:
    """Return TensorFlow's number for the elements of `type_`; an error at `op` if it has no such type."""
    if (number := data_type(without_ref(type_))) is None:
        raise op.error(f"works on {type_.element}, which TensorFlow does not have", UnsupportedError)
    return number


def _derive(
    op: Op, arguments: Sequence[Any], values: Sequence[Value], segments: Any, known: dict[str, Any]
) -> list[int]:
    """Add to `known` the counts and types of `arguments`, and return how many of `values` each stands for."""
    counts = list(segments) if isinstance(segments, tuple) else _counts(arguments, len(values), known)
    if len(counts) != len(arguments) or sum(counts) != len(values) or min(counts, default=0) < 0:
        names = ", ".join(argument.name for argument in arguments)
        raise op.error(f"has {len(values)} values where TensorFlow declares ({names})")
    start = 0
    for argument, count in zip(arguments, counts, strict=True):
        types = [type_number(op, value.type) for value in values[start : start + count]]
        start += count
        if argument.number_attr:
            known[argument.number_attr] = count
        if argument.type_list_attr:
            known[argument.type_list_attr] = types
        if argument.type_attr and types:
            known[argument.type_attr] = types[0]
    return counts


def _counts(arguments: Sequence[Any], total: int, known: dict[str, Any]) -> list[int]:
    """Share out `total` values. The lists whose lengths no attribute gives are equally long."""

    def count(argument: Any) -> int | None:
        if argument.number_attr:
            return known.get(argument.number_attr)
        if argument.type_list_attr:
            return len(known[argument.type_list_attr]) if argument.type_list_attr in known else None
        return 1

    counts = list(map(count, arguments))
    # A pass that drops an operand of a loop or a call need not update an attribute that MLIR derives.
    if sum(bool(argument.number_attr or argument.type_list_attr) for argument in arguments) == 1:
        counts = [None if argument.number_attr or argument.type_list_attr else 1 for argument in arguments]
    spare = total - sum(filter(None, counts))
    return [spare // counts.count(None) if given is None else given for given in counts]


def _attribute(op: Op, declared: Any, value: Any, name_function: Callable[[Symbol], str]) -> Any:
    def convert(kind: str, item: Any) -> Any:
        match kind, item:
            case "string", str():
                return to_bytes(item)
            case "bool", bool():
                return item
            case "int", int():
                return int(item)
            case "float", int() | float():
                return float(item)
            case "type", Type():
                return type_number(op, item)
            case "shape", ShapeAttribute():
                return _shape(item.shape)
            case "tensor", Dense():
                return item.array
            case "func", Symbol():
                return name_function(item)
            case "func", FunctionAttribute():
                return name_function(item.symbol)
        raise op.error(f"has an attribute '{declared.name}' that is no {declared.type}")

    if declared.type.startswith("list(") and isinstance(value, tuple):
        return [convert(declared.type[len("list(") : -1], item) for item in value]
    return convert(declared.type, value)


def _shape(shape: Sequence[int | None] | None) -> list[int | None] | None:
    return None if shape is None else list(shape)
