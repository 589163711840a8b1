"""Regenerate docs/ops.md from the ops' definitions."""

import sys
from itertools import groupby
from pathlib import Path

from workbench.ops.definition import OpDef, built_in_definitions

OUTPUT = Path(__file__).parents[1] / "docs/ops.md"

INTRODUCTION = """\
# Ops

`scripts/generate_op_table.py` writes this page from the ops' definitions. {count} tf ops have a kernel or a lowering,
and {compiled} of those compile for a device. Control flow, calls, and the TPU and host-transfer ops run too:
the runtime and legalization go by their traits. [Kernels](kernels.md) shows how to add an op.

An op on strings runs on the host whatever its row says. "Known at compile time" names the operands of which a device
program needs the value, or the shape or rank where that is said.
"""


def row(kernel: OpDef) -> str:
    needs = [f"`{name}`" + f" ({need.name.lower()})" * (need.name != "VALUE") for name, need in kernel.needs.items()]
    known = ", ".join(needs) + (" (an index may come at run time)" if kernel.waives else "")
    return f"| `{kernel.name}` | {'host' if kernel.host_only else 'host, device'} | {known} |"


def table() -> str:
    kernels = [found for found in built_in_definitions().values() if found.compute or found.lower]
    kernels.sort(key=lambda kernel: (kernel.family, kernel.name))
    of_tensorflow = [kernel for kernel in kernels if kernel.name.startswith("tf.")]
    compiled = sum(not kernel.host_only for kernel in of_tensorflow)
    lines = [INTRODUCTION.format(count=len(of_tensorflow), compiled=compiled)]
    for family, members in groupby(kernels, lambda kernel: kernel.family):
        summary = sys.modules[f"workbench.ops.tf.{family}"].__doc__
        lines += [f"## {family.replace('_', ' ').capitalize().replace('Xla', 'XLA')}\n", f"{summary}\n"]
        lines += ["| Op | Runs on | Known at compile time |", "|---|---|---|", *map(row, members), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    OUTPUT.write_text(table())
