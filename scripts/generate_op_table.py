"""Regenerate docs/ops.md from the ops' definitions."""

import sys
from itertools import groupby
from pathlib import Path

from workbench.ops.definition import OpDef, built_in_definitions
from workbench.ops.padded.rules import rule_of

OUTPUT = Path(__file__).parents[1] / "docs/ops.md"

INTRODUCTION = """\
# Ops

`scripts/generate_op_table.py` writes this page from the ops' definitions. {count} tf ops have a kernel or a lowering,
and {compiled} of those compile for a device. Control flow, calls, and the TPU and host-transfer ops run too:
the runtime and legalization go by their traits. [Kernels](kernels.md) shows how to add an op.

An op on strings runs on the host whatever its row says. "Known at compile time" names the operands of which a device
program needs the value, or the shape or rank where that is said. An op marked "padded" also takes
[sizes that depend on data](legalization.md#sizes-that-depend-on-data), in its tensors or as such an operand.
"""

BY_PASSES = """\
## TensorFlow's list

`tests/ops/test_xla_kernels.py` reads from the installed TensorFlow which ops have an XLA kernel. Each must compile by
its kernel, or stand in one of these two tables.

| Compiled without a kernel | How |
|---|---|
| `Case`, `If`, `While`, `XlaIf`, `XlaWhile`, `PartitionedCall`, `StatefulPartitionedCall` | By their traits |
| `StatelessCase`, `StatelessIf`, `StatelessWhile` | They are loaded as `tf.Case`, `tf.If` and `tf.While` |
| `_Arg`, `_Retval` | They are loaded as a function's arguments and results |
| `Assert` | It is dropped, as by XLA |
"""

LEFT = {
    "`SymbolicGradient`": "It stands for gradient functions that are in TensorFlow's C++, which our passes never call. "
    "Only TensorFlow 1's `Defun` makes it.",
    "`XlaSend`, `XlaRecv`": "They connect programs that are compiled and launched apart, and JAX has no such channel. "
    "Transfers to and from the host, and collectives, do compile.",
    "`_XlaAotOnlyVarHandleOp`": "Only `tfcompile` makes it, to name a variable ahead of time.",
}


def sides(kernel: OpDef) -> str:
    rule = rule_of(kernel)
    if kernel.host_only and rule and rule.selects is not None:
        return "host, device (padded)"
    return "host" if kernel.host_only else "host, device (padded)" if rule else "host, device"


def row(kernel: OpDef) -> str:
    needs = [f"`{name}`" + f" ({need.name.lower()})" * (need.name != "VALUE") for name, need in kernel.needs.items()]
    known = ", ".join(needs) + (" (an index may come at run time)" if kernel.waives else "")
    return f"| `{kernel.name}` | {sides(kernel)} | {known} |"


def table() -> str:
    kernels = [found for found in built_in_definitions().values() if found.compute or found.lower]
    kernels.sort(key=lambda kernel: (kernel.family, kernel.name))
    of_tensorflow = [kernel for kernel in kernels if kernel.name.startswith("tf.")]
    compiled = sum(sides(kernel) != "host" for kernel in of_tensorflow)
    lines = [INTRODUCTION.format(count=len(of_tensorflow), compiled=compiled), BY_PASSES]
    lines += ["| Left | Why |", "|---|---|", *[f"| {names} | {reason} |" for names, reason in LEFT.items()], ""]
    for family, members in groupby(kernels, lambda kernel: kernel.family):
        summary = sys.modules[f"workbench.ops.tf.{family}"].__doc__
        lines += [f"## {family.replace('_', ' ').capitalize().replace('Xla', 'XLA')}\n", f"{summary}\n"]
        lines += ["| Op | Runs on | Known at compile time |", "|---|---|---|", *map(row, members), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    OUTPUT.write_text(table())
