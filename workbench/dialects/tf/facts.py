"""What TensorFlow declares about each op. scripts/generate_op_facts.py writes the data file."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from workbench.ir import EMPTY, Dictionary, Op, OpRecord, Value
from workbench.ir.attribute_parser import AttributeParser

HIGHEST_RANK = 6
"""In `ValueConstraint.ranks`, it stands for all higher ranks too."""


class ValueConstraint(NamedTuple):
    """What MLIR allows for an operand or a result. An empty field allows anything."""

    elements: str = ""
    """The element types of a tensor, between spaces, or `any`."""
    ranks: Sequence[int] = ()


class AttributeConstraint(NamedTuple):
    name: str
    kind: str = ""
    is_required: bool = False
    choices: Sequence[str] = ()
    minimum: int | None = None
    """Of an integer, or of an array's length."""


@dataclass(frozen=True)
class OpFacts:
    operands: tuple[str, ...] = ()
    """Names; one that ends in `*` stands for any number of operands."""
    results: tuple[str, ...] = ()
    inherent: tuple[str, ...] = ()
    derived: tuple[str, ...] = ()
    """Attributes of the graph op that MLIR computes from types, such as `T` and `N`."""
    traits: tuple[str, ...] = ()
    """`registered` (MLIR defines it), `pure`, `stateful` (its OpDef says so), `commutative` and more."""
    defaults: Dictionary = EMPTY
    values: tuple[ValueConstraint, ...] = ()
    """One for each of `operands` and then `results`."""
    attributes: tuple[AttributeConstraint, ...] = ()


@cache
def _lines() -> dict[str, str]:
    lines = Path(__file__).with_suffix(".jsonl").read_text().splitlines()
    return {line.split('"', 2)[1]: line for line in lines}


@cache
def facts(name: str) -> OpFacts | None:
    """The facts for an op name such as `tf.MatMul`; None if TensorFlow has no such op."""
    if name not in _lines():
        return None
    fields = json.loads(_lines()[name])[1]
    defaults = AttributeParser(fields.pop("defaults", ""), name).optional_dictionary()
    for field, kind in ("values", ValueConstraint), ("attributes", AttributeConstraint):
        fields[field] = [kind(**item) for item in fields.get(field, ())]
    return OpFacts(**{field: tuple(items) for field, items in fields.items()}, defaults=defaults)


@cache
def traits_of(name: str) -> tuple[str, ...]:
    """Return the `OpFacts.traits` of an op name; none if TensorFlow has no such op."""
    return known.traits if (known := facts(name)) else ()


def op_names() -> Collection[str]:
    """The name of every op that TensorFlow has."""
    return _lines().keys()


def attribute(op: Op, name: str) -> Any:
    """The attribute `name`, or the default that TensorFlow gives it; an error at `op` if there is neither."""
    known = facts(op.name)
    return known.defaults[name] if name not in op and known and name in known.defaults else op[name]


def group_sizes(names: Sequence[str], count: int, segments: Sequence[int] | None) -> list[int] | None:
    """How many of `count` values each of `names` stands for; None if they cannot be shared out."""
    lists = sum(name.endswith("*") for name in names)
    spare = count - (len(names) - lists)
    if isinstance(segments, tuple) and all(isinstance(size, int) and size >= 0 for size in segments):
        return list(segments) if len(segments) == len(names) and sum(segments) == count else None
    if spare < 0 or (spare % lists if lists else spare):
        return None
    return [spare // lists if name.endswith("*") else 1 for name in names]


def operand_groups(op: Op) -> dict[str, tuple[Value, ...]]:
    """The operands by the names that TensorFlow gives them."""
    known, operands = facts(op.name), op.operands
    sizes = group_sizes(known.operands, len(operands), op.get("operandSegmentSizes")) if known else None
    if known is None or sizes is None:
        raise op.error("does not have the operands of any TensorFlow op of that name")
    groups, start = {}, 0
    for name, size in zip(known.operands, sizes, strict=True):
        groups[name.rstrip("*")] = operands[start : start + size]
        start += size
    return groups


def result_groups(op: OpRecord) -> list[tuple[str, int]]:
    names = (facts(op.name) or OpFacts()).results
    sizes = group_sizes(names, len(op.results), op.attributes.get("resultSegmentSizes"))
    return [(name.rstrip("*"), size) for name, size in zip(names, sizes, strict=True)] if sizes else []
