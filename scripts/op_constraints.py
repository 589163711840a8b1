"""Learn what TensorFlow's MLIR verifier demands of an op by showing it variations of that op.

The installed package has the verifiers only in compiled form, and they are often laxer than the OpDefs.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import tensorflow as tf

from workbench.dialects.tf.facts import HIGHEST_RANK
from workbench.ir.types import _NUMPY_NAMES

OWN_TYPES = ("qint8", "qint16", "qint32", "quint8", "quint16", "resource", "variant")
ELEMENTS = sorted({*_NUMPY_NAMES, *(f"!tf_type.{name}" for name in OWN_TYPES)})
EXAMPLES = {"bool": "false", "float": "1.0 : f32", "symbol": "@g", "type": "f32", "tensor": "dense<1.0> : tensor<f32>"}
KINDS = {"Array": "array", "Bool": "bool", "Elements": "tensor", "Float": "float", "Integer": "integer"}
KINDS |= {"String": "string", "SymbolRef": "symbol", "FlatSymbolRef": "symbol", "Type": "type"}

_elements_by_description: dict[str, list[str]] = {}


@dataclass(frozen=True)
class Probe:
    name: str
    operand_count: int
    types: tuple[str, ...]
    """Of the operands and then the results."""
    attributes: dict[str, str] = field(default_factory=dict)

    def typed(self, index: int, type_: str) -> "Probe":
        return replace(self, types=(*self.types[:index], type_, *self.types[index + 1 :]))

    def shaped(self, indices: Iterable[int], sizes: str) -> "Probe":
        chosen = set(indices)
        return replace(
            self, types=tuple(t.replace("*x", sizes) if i in chosen else t for i, t in enumerate(self.types))
        )

    def having(self, name: str, value: object) -> "Probe":
        return replace(self, attributes={**self.attributes, name: str(value)})

    def __str__(self) -> str:
        inputs, outputs = self.types[: self.operand_count], self.types[self.operand_count :]
        arguments = {f"%a{index}": type_ for index, type_ in enumerate(inputs)}
        attributes = ", ".join(map(" = ".join, self.attributes.items()))
        signature = f"({', '.join(inputs)}) -> ({', '.join(outputs)})"
        op = f'"tf.{self.name}"({", ".join(arguments)}) {{{attributes}}} : {signature}'
        return f"({', '.join(map(': '.join, arguments.items()))}) {{ {op} func.return }}"


def errors(probes: Sequence[Probe]) -> list[str]:
    """TensorFlow's complaint about each probe; empty for one that it accepts."""
    lines = [f"func.func @f{index}{probe}" for index, probe in enumerate(probes)]
    lines.append("func.func private @g(tensor<f32>, tensor<f32>) -> tensor<i1>")
    try:
        tf.mlir.experimental.run_pass_pipeline("\n".join(lines), "")
    except tf.errors.OpError as error:
        found = dict(re.findall(r"-:(\d+):\d+: error: (.*)", error.message))
        return [found.get(str(line + 1), "") for line in range(len(probes))]
    return [""] * len(probes)


def attribute_constraint(op: str, name: str, storage: str, is_required: bool) -> tuple[dict[str, Any], list[str]]:
    """What the attribute may be, and some values for it. `storage` is its C++ class, less `Attr`."""
    description = errors([Probe(op, 0, (), {name: "unit"})])[0].partition("constraint: ")[2]
    kind = KINDS.get(storage, "")
    minimum = int(found[1]) if (found := re.search(r"(?:at least|minimum value is) (-?\d+)", description)) else None
    listed = description.partition("whose value is ")[2]
    choices = listed.split(", or ") if listed else re.findall(r"'(\w+)'", description)
    if kind == "array":
        item = next((word for word in ("integer", "float", "string") if f"{word} array" in description), "")
        example = {"integer": "1", "float": EXAMPLES["float"], "string": '""'}.get(item)
        example = example or (
            "#tf_type.shape<*>" if "shape" in description else "@g" if "symbol" in description else "f32"
        )
        kind, examples = f"{item} array".strip(), [f"[{', '.join([example] * (minimum or 0))}]"]
    elif kind == "integer":
        examples = [
            f"{n} : i{32 if '32-bit' in description else 64}"
            for n in (2, 1, 0, -1, 8)
            if minimum is None or n >= minimum
        ]
    elif kind == "string":
        examples = [f'"{choice}"' for choice in choices or [""]]
    else:
        examples = [
            EXAMPLES.get(kind, "#tf_type.shape<*>" if "shape" in description else "unit"),
            *["true"] * (kind == "bool"),
        ]
    constraint = {"name": name, "kind": kind, "is_required": is_required, "choices": choices * (kind == "string")}
    return {key: value for key, value in constraint.items() if value} | (
        {} if minimum is None else {"minimum": minimum}
    ), examples


def allowed_elements(probe: Probe, index: int) -> list[str] | None:
    """The element types of one operand or result; None if it need not be a tensor. Earlier ones must be valid."""
    place = f"operand #{index}" if index < probe.operand_count else f"result #{index - probe.operand_count}"
    if not (found := re.search(f"{place} must be (.*), but got", errors([probe.typed(index, "none")])[0])):
        return None
    if found[1] not in _elements_by_description:
        verdicts = errors(
            [probe.typed(index, f"tensor<{sizes}{element}>") for element in ELEMENTS for sizes in ("*x", "")]
        )
        refused = [f"{place} must be" in verdict for verdict in verdicts]
        _elements_by_description[found[1]] = [e for i, e in enumerate(ELEMENTS) if not all(refused[2 * i : 2 * i + 2])]
    return _elements_by_description[found[1]]


def allowed_ranks(variants: Sequence[Probe], index: int) -> list[int]:
    """The ranks that one operand or result has in any accepted op; none if that is all of them."""
    refused = list(range(HIGHEST_RANK + 1))
    for tries in [(variants[0], "?x")], [*product(variants[:1], ("1x", "2x", "4x")), *product(variants[1:], ["?x"])]:
        cases = list(product(refused, tries))
        verdicts = errors([probe.shaped([index], size * rank) for rank, (probe, size) in cases]) if cases else []
        accepted = {rank for (rank, _), verdict in zip(cases, verdicts, strict=True) if not verdict}
        refused = [rank for rank in refused if rank not in accepted]
    return [rank for rank in range(HIGHEST_RANK + 1) if refused and rank not in refused]


def checks_result_shapes(probe: Probe) -> bool:
    """Whether, for some operands, it refuses results of an absurd shape."""
    operands, results = range(probe.operand_count), range(probe.operand_count, len(probe.types))
    shapes = "1x", "4x", "4x4x", "4x4x4x4x"
    sound = [probe.shaped(which, sizes) for which in (operands[:1], operands[-1:], operands) for sizes in shapes]
    verdicts = errors([*sound, *(case.shaped(results, "3x" * 7) for case in sound)])
    return any(absurd and not plain for plain, absurd in zip(verdicts, verdicts[len(sound) :], strict=False))


def constraints(name: str, facts: dict[str, Any], attributes: Iterable[tuple[str, str, bool]]) -> dict[str, Any]:
    """The fields of `OpFacts` that come from the verifier, given those from the header."""
    learned = {attribute[0]: attribute_constraint(name, *attribute) for attribute in attributes}
    given = {key: examples[0] for key, (constraint, examples) in learned.items() if constraint.get("is_required")}
    for side in "operand", "result":
        if f"{side}SegmentSizes" in facts["inherent"]:
            given[f"{side}SegmentSizes"] = f"array<i32: {', '.join('1' * len(facts[side + 's']))}>"
    probe = Probe(name, len(facts["operands"]), ("none",) * len(facts["operands"] + facts["results"]), given)
    values: list[dict[str, Any]] = []
    for index in range(len(probe.types)):
        allowed = allowed_elements(probe, index)
        usual = next(element for element in ("f32", "i32", *(allowed or ())) if element in (allowed or ["f32"]))
        probe = probe.typed(index, f"tensor<*x{usual}>")
        is_any = allowed is not None and {"f32", "!tf_type.string", "!tf_type.resource"} <= {*allowed}
        values.append({"elements": "any" if is_any else " ".join(allowed)} if allowed else {})
    traits = facts["traits"]
    if not errors([probe])[0]:
        variants = [probe, *(probe.having(key, value) for key, (_, examples) in learned.items() for value in examples)]
        for index, value in enumerate(values):
            value |= {"ranks": ranks} if (ranks := allowed_ranks(variants, index)) else {}
        if "has_verifier" in traits and "checks_result_shapes" not in traits and checks_result_shapes(probe):
            traits = [*traits, "checks_result_shapes"]
    return {"traits": traits, "values": values, "attributes": [constraint for constraint, _ in learned.values()]}
