"""Regenerate docs/passes.md from the passes' docstrings and options, and from the pipelines."""

import sys
from itertools import groupby
from pathlib import Path

from workbench.passes import Pass, all_passes
from workbench.passes.options import option_fields, spell_option
from workbench.passes.pipelines import PIPELINES

OUTPUT = Path(__file__).parents[1] / "docs/passes.md"

INTRODUCTION = """\
# Passes

`scripts/generate_pass_reference.py` writes this page from the {count} passes' docstrings. Each example uses the default
options, and is run as a test. A pass whose name begins with `workbench-` has no counterpart in TensorFlow.
[The bridge](bridge.md) shows how the passes fit together.

Run one with `workbench opt -NAME FILE`, and give it options as in `-NAME='OPTION=VALUE OPTION=VALUE'`.
"""


def link(step: str) -> str:
    """To the section of a pass, whose name may be followed by options."""
    return f"[`{step}`](#{step.partition('{')[0]})"


def pipeline_section(name: str, steps: list[str]) -> list[str]:
    return [f"### {name}\n", *(f"{number}. {link(step)}" for number, step in enumerate(steps, 1)), ""]


def pass_section(kind: type[Pass]) -> list[str]:
    lines = [f"### {kind.name}\n", f"{kind.description()}\n"]
    if defaults := {option: spell_option(field.default) for option, field in option_fields(kind).items()}:
        rows = [f"| `{option}` | {f'`{text}`' if text else 'empty'} |" for option, text in defaults.items()]
        lines += ["| Option | Default |", "|---|---|", *rows, ""]
    if example := kind.example():
        texts = {"Before": example.before, "After": example.after}
        if example.before == example.after:
            texts = {"It accepts": example.before}
        lines += [f"{label}:\n\n```mlir\n{text}```\n" for label, text in texts.items()]
    return lines


def package_of(kind: type[Pass]) -> str:
    return kind.__module__.rpartition(".")[0]


def reference() -> str:
    kinds = sorted((kind for kind in all_passes().values() if kind.__module__.startswith("workbench.")), key=package_of)
    lines = [INTRODUCTION.format(count=len(kinds)), "## Pipelines\n"]
    for name, steps in PIPELINES.items():
        lines += pipeline_section(name, steps)
    for package, group in groupby(kinds, package_of):
        members, title = list(group), package.rpartition(".")[2].replace("_", " ").capitalize()
        lines += [f"## {title}\n", f"{sys.modules[package].__doc__}\n", "| Pass | Does |", "|---|---|"]
        lines += [*(f"| {link(kind.name)} | {kind.summary()} |" for kind in members), ""]
        lines += [line for kind in members for line in pass_section(kind)]
    return "\n".join(lines)


if __name__ == "__main__":
    OUTPUT.write_text(reference())
