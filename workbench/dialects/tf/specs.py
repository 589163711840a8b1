"""How tf ops print and nest. `workbench.ops.verify` adds their verifiers and registers them."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.dialects.tf.facts import facts, result_groups
from workbench.dialects.tf.types import are_cast_compatible
from workbench.ir import Dictionary, Op, Type
from workbench.ir.registry import OpSpec


def spec(name: str) -> OpSpec | None:
    known = facts(name)
    if known is None or "registered" not in known.traits:
        return None
    if name == "tf.Yield":
        return OpSpec(parents=tuple(_REGION_COUNTS), regions=0, results=0, is_terminator=True)
    made = OpSpec(
        inherent=frozenset(known.inherent),
        defaults=Dictionary(_FILLED_IN.get(name)),
        result_groups=result_groups if "names_results" in known.traits else None,
        regions=_REGION_COUNTS.get(name, 0),
        terminator="tf.Yield" if name in _REGION_COUNTS else None,
    )
    return replace(made, result_groups=lambda op: [("cst", 1)]) if name == "tf.Const" else made


def require_compatible(op: Op, what: str, have: Sequence[Type], other: str, want: Sequence[Type]) -> None:
    """Raise at `op` unless the two lists of types could describe the same values."""
    if len(have) != len(want):
        raise op.error(f"has {len(have)} {what}, but {len(want)} {other}")
    for index, (ours, theirs) in enumerate(zip(have, want, strict=True)):
        if not are_cast_compatible(ours, theirs):
            raise op.error(f"has {what} and {other} that disagree at #{index}: {ours} and {theirs}")


# TensorFlow's parser writes these few defaults out; all others stay implicit.
_FILLED_IN = {
    "tf.StringFormat": {"placeholder": "%s", "strtemplate": "%s"},
    "tf.VarHandleOp": {"container": "", "shared_name": ""},
    "tf.XlaHostCompute": {"recv_key": "", "send_key": ""},
    "tf.XlaSharding": {"sharding": ""},
}
_REGION_COUNTS = {"tf.IfRegion": 2, "tf.WhileRegion": 2, "tf.CaseRegion": None, "tf.GeneratorDatasetRegion": 3}
