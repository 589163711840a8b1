"""How tf ops print and what makes them well formed."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from workbench.dialects.tf.facts import OpFacts, facts, result_groups
from workbench.dialects.tf.types import are_cast_compatible
from workbench.ir import (
    Dense,
    Dictionary,
    Function,
    FunctionType,
    Op,
    Opaque,
    Region,
    Symbol,
    Type,
    callee,
    resolve,
    types_of,
)
from workbench.ir.registry import DIALECTS, OpSpec


def _spec(name: str) -> OpSpec | None:
    known = facts(name)
    if known is None or "registered" not in known.traits:
        return None
    if name == "tf.Yield":
        return OpSpec(parents=tuple(_REGION_COUNTS), regions=0, results=0, is_terminator=True)
    verify_more, counts = _VERIFIERS.get(name), (len(known.operands), len(known.results))
    kinds = [(key, kind) for key, default in known.defaults.items() for kind in _KINDS if isinstance(default, kind)]

    def verify(op: Op) -> None:
        if (len(op._operands), len(op._results)) != counts:
            _verify_counts(op, known)
        for value in (*op._operands, *op._results):
            if type(value.type) is FunctionType:
                raise op.error(f"works on tensors, not on a function of type {value.type}")
        for attribute, kind in kinds:
            if attribute in op:
                op.require(attribute, kind)
        if verify_more:
            verify_more(op)

    spec = OpSpec(
        inherent=frozenset(known.inherent),
        defaults=Dictionary(_FILLED_IN.get(name)),
        verify=verify,
        result_groups=result_groups if "names_results" in known.traits else None,
        regions=_REGION_COUNTS.get(name, 0),
        terminator="tf.Yield" if name in _REGION_COUNTS else None,
        refers_to_symbols=verify_more in (_verify_call, _verify_branches, _verify_while),
    )
    return replace(spec, result_groups=lambda op: [("cst", 1)]) if name == "tf.Const" else spec


def _verify_counts(op: Op, known: OpFacts) -> None:
    for kind, names, count in ("operand", known.operands, len(op.operands)), ("result", known.results, len(op.results)):
        single = sum(not name.endswith("*") for name in names)
        if count < single or (count > single and single == len(names)):
            raise op.error(f"has {count} {kind}s, but TensorFlow defines ({', '.join(names)})")


def require_compatible(op: Op, what: str, have: Sequence[Type], other: str, want: Sequence[Type]) -> None:
    """Raise at `op` unless the two lists of types could describe the same values."""
    if len(have) != len(want):
        raise op.error(f"has {len(have)} {what}, but {len(want)} {other}")
    for index, (ours, theirs) in enumerate(zip(have, want, strict=True)):
        if not are_cast_compatible(ours, theirs):
            raise op.error(f"has {what} and {other} that disagree at #{index}: {ours} and {theirs}")


def _verify_constant(op: Op) -> None:
    op.require("value", (Dense, Opaque))


def _require_arguments(op: Op, function: Function, operands: Sequence[Type]) -> None:
    require_compatible(op, "inputs", operands, f"arguments of @{function.symbol}", function.signature.inputs)


def _verify_call(op: Op) -> None:
    function = callee(op, "f")
    if len(op.operands) != len(function.signature.inputs):
        raise op.error(
            f"passes {len(op.operands)} values, but @{function.symbol} takes {len(function.signature.inputs)}"
        )


def _verify_branches(op: Op) -> None:
    symbols = op.require("branches", tuple) if op.name == "tf.Case" else [op["then_branch"], op["else_branch"]]
    if not all(isinstance(symbol, Symbol) for symbol in symbols):
        raise op.error("must name a function for each branch")
    for function in (resolve(op, symbol) for symbol in symbols):
        _require_arguments(op, function, op.operand_types[1:])
        require_compatible(op, "results", op.result_types, f"results of @{function.symbol}", function.signature.results)


def _verify_while(op: Op) -> None:
    condition, body = callee(op, "cond"), callee(op, "body")
    if len(condition.signature.results) != 1:
        raise op.error(f"needs one result from its condition @{condition.symbol}")
    counts = {len(op.operands), len(op.results), len(body.signature.results)}
    if len(counts | {len(condition.signature.inputs), len(body.signature.inputs)}) > 1:
        raise op.error("must have as many operands, results, and arguments and results of its functions")


def _yielded(region: Region) -> tuple[Type, ...]:
    return region.block.terminator.operand_types


def _verify_branch_regions(op: Op) -> None:
    if not op.regions:
        raise op.error("needs at least one branch")
    for index, region in enumerate(op.regions):
        require_compatible(op, "results", op.result_types, f"values yielded by branch {index}", _yielded(region))


def _verify_while_region(op: Op) -> None:
    condition, body = op.regions
    if len(_yielded(condition)) not in (1, 1 + len(op.operands)):
        raise op.error("needs its condition to yield a predicate, alone or with every loop value")
    carried = op.results, _yielded(body), types_of(condition.block.arguments), types_of(body.block.arguments)
    if {len(op.operands), *map(len, carried)} != {len(op.operands)}:
        raise op.error("must have as many operands, results, region arguments and values yielded by its body")


# Passes and kernels take for granted that an attribute is a number or a string if its default is.
_KINDS = ((int, float), str)
# TensorFlow's parser writes these few defaults out; all others stay implicit.
_FILLED_IN = {
    "tf.StringFormat": {"placeholder": "%s", "strtemplate": "%s"},
    "tf.VarHandleOp": {"container": "", "shared_name": ""},
    "tf.XlaHostCompute": {"recv_key": "", "send_key": ""},
    "tf.XlaSharding": {"sharding": ""},
}
_REGION_COUNTS = {"tf.IfRegion": 2, "tf.WhileRegion": 2, "tf.CaseRegion": None, "tf.GeneratorDatasetRegion": 3}
_VERIFIERS: dict[str, Callable[[Op], None]] = {
    "tf.Const": _verify_constant,
    "tf.PartitionedCall": _verify_call,
    "tf.StatefulPartitionedCall": _verify_call,
    "tf.If": _verify_branches,
    "tf.Case": _verify_branches,
    "tf.While": _verify_while,
    "tf.IfRegion": _verify_branch_regions,
    "tf.CaseRegion": _verify_branch_regions,
    "tf.WhileRegion": _verify_while_region,
}
DIALECTS["tf"] = _spec
