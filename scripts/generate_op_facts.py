"""Regenerate workbench/dialects/tf/facts.jsonl from the installed TensorFlow package.

MLIR's view of an op comes from the package's generated C++ header and from its verifier; defaults and
statefulness come from its OpDef.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from op_constraints import constraints
from tensorflow.python.framework import kernels, op_def_registry

from workbench.dialects.tf import ShapeAttribute
from workbench.ir import Dictionary, Type, element_type

HEADER = Path(tf.sysconfig.get_include(), "tensorflow/compiler/mlir/tensorflow/ir/tf_all_ops.h.inc")
OUTPUT = Path(__file__).parents[1] / "workbench/dialects/tf/facts.jsonl"

TRAITS = {
    "AlwaysSpeculatableImplTrait": "pure",
    "MemoryEffectOpInterface": "declares_effects",
    "OpAsmOpInterface": "names_results",
    "IsCommutative": "commutative",
    "IsIdempotent": "idempotent",
    "IsInvolution": "involution",
    "NoConstantFold": "no_constant_fold",
    "CannotDuplicate": "cannot_duplicate",
    "ResultsBroadcastableShape": "broadcasts",
    "SameOperandsAndResultType": "same_types",
    "SameOperandsAndResultShape": "same_shapes",
    "SameOperandsAndResultElementType": "same_elements",
    "OperandsSameAsResultsTypeOrRef": "compatible_types",
    "ConstantLike": "constant",
    "ResourceHandleAllocatorInterface": "allocates_resource",
    "UniqueResourceAllocation": "allocates_unique_resource",
}


def mlir_ops(header: str) -> Iterator[tuple[str, dict[str, Any]]]:
    adaptors = dict(re.findall(r"^class (\w+)GenericAdaptorBase \{(.*?)^\};", header, re.M | re.S))
    for class_name, traits, body in re.findall(
        r"^class (\w+) : public ::mlir::Op<([^\n]*)(.*?)^\};", header, re.M | re.S
    ):
        groups = re.findall(r"odsIndex_(\w+) = \d+", body)
        accessor = r"(\S+) get\w+\(\) \{\n[^\n]*getODS%s\(\d+\)"
        kinds = [re.findall(accessor % side, body) for side in ("Operands", "Results")]
        names = groups[: len(kinds[0])], groups[len(kinds[0]) :]
        operands, results = (
            [name + "*" * kind.endswith("_range") for name, kind in zip(*side, strict=True)]
            for side in zip(names, kinds, strict=True)
        )
        inherent = re.findall(r"using (\w+)Ty = ", adaptors[class_name])
        stored = re.findall(r"(cast|dyn_cast_or_null)<::mlir::(\w*)Attr\w*>\(getProperties\(\)\.(\w+)\)", body)
        facts = {
            "operands": operands,
            "results": results,
            "inherent": inherent,
            "derived": [name for name in re.findall(r'StringRef\("(\w+)"\)', body) if name not in inherent],
            "traits": [
                "registered",
                *(ours for theirs, ours in TRAITS.items() if theirs in traits),
                *checks(traits, body),
            ],
        }
        op = re.findall(r'StringLiteral\("tf\.(\w+)"\)', body)[0]
        yield op, facts | constraints(op, facts, [(name, storage, cast == "cast") for cast, storage, name in stored])


def checks(traits: str, body: str) -> list[str]:
    """The traits that say what an op's C++ class verifies by code of its own."""
    infers = "InferTypeOpInterface" in traits and not re.search("SameOperandsAndResultType|ConstantLike", traits)
    verifies = infers or bool(re.search(r"LogicalResult verify(Regions|SymbolUses)?\(", body))
    uses_symbols = "SymbolUserOpInterface" in traits or (verifies and "SymbolRefAttr" in body)
    return ["has_verifier"] * verifies + ["checks_result_shapes"] * infers + ["uses_symbols"] * uses_symbols


def graph_op(definition: Any) -> dict[str, Any]:
    def names(arguments: Any) -> list[str]:
        return [argument.name + "*" * bool(argument.number_attr or argument.type_list_attr) for argument in arguments]

    return {"operands": names(definition.input_arg), "results": names(definition.output_arg), "traits": []}


def default(value: Any) -> object:
    """An OpDef default as an attribute; None for kinds that have no plain spelling."""
    match kind := value.WhichOneof("value"):
        case "s" | "i" | "f" | "b":
            return getattr(value, kind)
        case "type" if value.type:
            return dtype(value.type)
        case "shape":
            sizes = [None if dimension.size < 0 else dimension.size for dimension in value.shape.dim]
            return ShapeAttribute(None if value.shape.unknown_rank else sizes)
        case "list":
            return [*value.list.s, *value.list.i, *value.list.f, *value.list.b, *map(dtype, value.list.type)]
    return None


def dtype(number: int) -> Type:
    known = tf.as_dtype(number)
    is_tensorflows_own = known.is_quantized or known in (tf.resource, tf.variant)
    return Type(f"!tf_type.{known.name}") if is_tensorflows_own else element_type(known.as_numpy_dtype)


def ops_with_xla_kernels() -> set[str]:
    """Some have no public function. TensorFlow registers these kernels when it first compiles."""
    tf.function(tf.square, jit_compile=True)(tf.ones(()))
    names = {kernel.op for kernel in kernels.get_all_registered_kernels().kernel if kernel.device_type == "XLA_CPU_JIT"}
    return {name for name in names if not name.startswith("_")}


def main() -> None:
    ops = dict(mlir_ops(HEADER.read_text()))
    with OUTPUT.open("w") as output:
        for name in sorted({*ops, *dir(tf.raw_ops), *ops_with_xla_kernels()}):
            definition = op_def_registry.get(name)
            if name not in ops and definition is None:
                continue
            facts = ops.get(name) or graph_op(definition)
            if definition is not None:
                facts["traits"] += ["stateful"] * definition.is_stateful
                values = {attribute.name: default(attribute.default_value) for attribute in definition.attr}
                defaults = Dictionary({key: value for key, value in values.items() if value is not None})
                facts["defaults"] = defaults.text if defaults else ""
            print(json.dumps([f"tf.{name}", {key: value for key, value in facts.items() if value}]), file=output)


if __name__ == "__main__":
    main()
