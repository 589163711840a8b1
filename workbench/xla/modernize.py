"""Rewriting `xla_hlo` and `mhlo` ops, in any of their spellings, as today's StableHLO."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from workbench.dialects import hlo
from workbench.dialects.early_hlo import BINARY, EARLY_DIALECTS, OLD_OP_NAMES
from workbench.dialects.stablehlo import enum, implied_broadcast, sliced, struct
from workbench.ir import (
    I1,
    I32,
    Builder,
    Dense,
    DenseArray,
    Dictionary,
    Function,
    Integer,
    Module,
    Op,
    Opaque,
    TensorType,
    TupleType,
    Type,
    Value,
    parse_type,
    restore,
)
from workbench.ir.dense import Encoded, spelled_dense
from workbench.xla.branches import has_branches, merge_blocks
from workbench.xla.signatures import pack, unpack

_EARLY_PREFIX = re.compile(r"(?<=[#!])(?:mhlo|xla_hlo)(?=[.<])")
_NOW_IN_CHLO = {"topk": "top_k"} | {
    name: name for name in ["acos", "acosh", "asin", "asinh", "atanh", "cosh", "erf", "sinh"]
}
_ENUMS = {
    "comparison_direction": "comparison_direction",
    "compare_type": "comparison_type",
    "fft_type": "fft_type",
    "precision_config": "precision",
    "rng_algorithm": "rng_algorithm",
    "rng_distribution": "rng_distribution",
    "transpose_a": "transpose",
}
_STRUCTS = {"dot_dimension_numbers": "dot", "scatter_dimension_numbers": "scatter", "channel_handle": "channel_handle"}
_STILL_DENSE = ("value", "padding", "replica_groups", "source_target_pairs")


def modernized(module: Module) -> Module:
    """`module` itself if it has no early op or branch, and else a rewritten copy whose ops keep their lineage."""
    is_early = any(
        op.dialect in EARLY_DIALECTS or op.name == "arith.constant" or _is_encoded(op) for op in module.walk()
    )
    if not (is_early or has_branches(module)):
        return module
    copy = restore(module.snapshot())
    merge_blocks(copy)
    for op in copy.walk():
        if _is_encoded(op):
            op["value"] = spelled_dense(op["value"])
        arguments = [argument for block in op.blocks for argument in block.arguments]
        for value in (*op.results, *arguments):
            value.type = _modern_type(value.type)
    for op in copy.walk(post_order=True):
        if op.dialect in EARLY_DIALECTS:
            _modernize(op)
        elif op.name == "arith.constant" and isinstance(op["value"], Dense):
            op.replace_with(Builder.before(op).op("stablehlo.constant", (), op.result_types, op.attributes))
        elif isinstance(op, Function) and not op.is_declaration:
            op.update_signature()
    return copy


def _is_encoded(op: Op) -> bool:
    return op.name.endswith(".constant") and isinstance(op.get("value"), Encoded)


def _modern_type(type_: Type) -> Type:
    text = _EARLY_PREFIX.sub("stablehlo", type_.text)
    return type_ if text == type_.text else parse_type(text)


def _modernize(op: Op) -> None:
    name = op.name.partition(".")[2]
    name = OLD_OP_NAMES.get(name, name)
    if name == "copy" and "mhlo.sharding" in op and op.results and isinstance(op.result.type, TensorType):
        name, op["call_target_name"] = "custom_call", "Sharding"  # It moves its operand into that sharding.
    if name in ("copy", "add_dependency") and op.operands:
        op.replace_with(op.operands[0])
        return
    if adapt := _ADAPTERS.get(name):
        name = adapt(op) or name
    if name in ("while", "if", "case"):
        _flatten_tuples(op)
    attributes = {}
    for key, value in op.attributes.items():
        try:
            attributes[key] = _modern_attribute(name, key, value)
        except (TypeError, ValueError):
            raise op.error(f"has the wrong kind of value for attribute '{key}': {value!r}") from None
    new_name = f"chlo.{_NOW_IN_CHLO[name]}" if name in _NOW_IN_CHLO else f"stablehlo.{name}"
    op.replace_with(Builder.before(op).op(new_name, op.operands, op.result_types, attributes, op.regions))


def _modern_attribute(op_name: str, key: str, value: object) -> object:
    match value:
        case str() if key in _ENUMS:
            return enum(_ENUMS[key], value)
        case Opaque():
            return Opaque(_EARLY_PREFIX.sub("stablehlo", value.body), value.type)
        case Dense() if len(value.shape) <= 1 and key not in _STILL_DENSE and "." not in key:
            items = value.array.reshape(-1)
            return DenseArray(items, I1) if value.type.element is I1 else DenseArray(items)
        case Dictionary() if key in _STRUCTS or key == "dimension_numbers":
            fields = {name: item.array.reshape(-1) if isinstance(item, Dense) else item for name, item in value.items()}
            if op_name == "convolution":
                return _convolution_layouts(fields)
            return struct(_STRUCTS.get(key, "gather"), **fields)
        case tuple() if key in ("precision_config", "output_operand_aliases"):
            return [_modern_attribute(op_name, key, item) for item in value]
    return value


def _convolution_layouts(fields: dict[str, Any]) -> Opaque:
    def layout(tensor: str, **roles: str) -> str:
        labels = {int(axis): str(label) for label, axis in enumerate(fields.get(f"{tensor}_spatial_dimensions", ()))}
        labels |= {fields.get(f"{tensor}_{role}_dimension", 0): label for label, role in roles.items()}
        return f"[{', '.join(labels[axis] for axis in sorted(labels))}]"

    image = {"b": "batch", "f": "feature"}
    kernel = layout("kernel", i="input_feature", o="output_feature")
    return Opaque(f"#stablehlo.conv<{layout('input', **image)}x{kernel}->{layout('output', **image)}>")


# Ops whose operands once meant something else. An adapter edits the op, and may give it another name.


def _broadcast_operands(op: Op) -> None:
    """A binary op once broadcast its operands itself, the one of lower rank along `broadcast_dimensions`."""
    shape = op.result.type.static_shape

    def broadcast(operand: Value) -> Value:
        if shape is None or operand.type.shape in (shape, None):
            return operand
        type_ = TensorType(shape, operand.type.element)
        attributes = {"broadcast_dimensions": DenseArray(implied_broadcast(op, operand.type))}
        return Builder.before(op).value("stablehlo.broadcast_in_dim", [operand], type_, attributes)

    op.operands = [broadcast(operand) for operand in op.operands]
    op.discard("broadcast_dimensions")


def _default_broadcast(op: Op) -> None:
    if "broadcast_dimensions" not in op:
        op["broadcast_dimensions"] = DenseArray([])


def _capture_branch_operands(op: Op) -> None:
    """Each branch once took an operand of its own as its argument."""
    if len(op.operands) != len(op.regions) + 1 or any(len(region.block.arguments) != 1 for region in op.regions):
        return
    for region, operand in zip(op.regions, op.operands[1:], strict=True):
        region.block.arguments[0].replace_uses(operand)
        region.block.erase_arguments([0])
    op.operands = op.operands[:1]


def _flatten_tuples(op: Op) -> None:
    """Control flow once carried its values in a tuple."""

    def split(build: Builder, old: Sequence[Value], add: Callable[[Type], Value]) -> range:
        for value in old:
            value.replace_uses(pack(build, value.type, map(add, hlo.leaves(value.type))))
        return range(len(old))

    if not any(isinstance(type_, TupleType) for type_ in op.result_types):
        return
    blocks = op.blocks
    for user in (op, *(block.terminator for block in blocks)):
        user.operands = [leaf for value in user.operands for leaf in unpack(Builder.before(user, op), value)]
    for block in blocks:
        block.erase_arguments(split(Builder.at_start(block, op), block.arguments, block.add_argument))
    op.erase_results(split(Builder.after(op), op.results, op.add_result))


def _split_start_indices(op: Op) -> None:
    """The start of a dynamic slice was once a single vector."""
    if not op.operands or (starts := op.operands[-1]).type.rank != 1 or len(op.operands) < 2:
        return
    build, element = Builder.before(op), starts.type.element

    def start(axis: int) -> Value:
        item = sliced(build, starts, TensorType([1], element), [axis])
        return build.value("stablehlo.reshape", [item], TensorType([], element))

    op.operands = [*op.operands[:-1], *map(start, range(starts.type.size or 0))]


def _named_distribution(distribution: str) -> Callable[[Op], str]:
    def adapt(op: Op) -> str:
        op["rng_distribution"] = distribution
        return "rng"

    return adapt


def _narrow_index(op: Op) -> None:
    op["index"] = Integer(op.require("index", int), I32)


def _require_largest(op: Op) -> None:
    if not op.get("largest", True):
        raise op.error("asks for the smallest elements, which StableHLO cannot express")
    op.discard("largest")


_ADAPTERS: dict[str, Callable[[Op], str | None]] = {
    **dict.fromkeys((*BINARY, "compare", "complex"), _broadcast_operands),
    "broadcast_in_dim": _default_broadcast,
    "case": _capture_branch_operands,
    "if": _capture_branch_operands,
    "dynamic_slice": _split_start_indices,
    "dynamic_update_slice": _split_start_indices,
    "get_tuple_element": _narrow_index,
    "rng_normal": _named_distribution("NORMAL"),
    "rng_uniform": _named_distribution("UNIFORM"),
    "topk": _require_largest,
}
