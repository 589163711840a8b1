"""Passes: one to a file, in a folder for each phase."""

from workbench.ops.patterns.rules import Pattern
from workbench.passes.base import FunctionPass, ModulePass, Pass, run_pass
from workbench.passes.pipeline import Pipeline, Step, expand
from workbench.passes.registry import all_passes, find_pass, register_pass
from workbench.passes.rewriting import apply_patterns, pattern

__all__ = [
    "FunctionPass",
    "ModulePass",
    "Pass",
    "Pattern",
    "Pipeline",
    "Step",
    "all_passes",
    "apply_patterns",
    "expand",
    "find_pass",
    "pattern",
    "register_pass",
    "run_pass",
]
