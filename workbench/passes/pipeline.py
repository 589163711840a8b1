"""From pipeline text, such as `builtin.module(cse,func.func(canonicalize{top-down=true}))`, to passes."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from workbench.ir import Function, WorkbenchError
from workbench.passes.base import FunctionPass, Pass
from workbench.passes.options import configure
from workbench.passes.pipelines import PIPELINES
from workbench.passes.registry import all_passes, find_pass, unknown_name
from workbench.passes.rewriting import Pattern, apply_patterns

# Every pass knows whether it runs on modules or on functions, so anchors only group.
_ANCHORS = ("builtin.module", "func.func", "any")
_TOKEN = re.compile(r"\s*(?:([\w.-]+)\s*(?:(\()|\{((?:[^{}]|\{[^{}]*\})*)\})?|([,)]))\s*")


class PatternPass(FunctionPass):
    """Apply one rewrite pattern until it matches no more."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern
        self.name = pattern.name.replace("_", "-")  # type: ignore[misc]

    def run(self, function: Function) -> None:
        apply_patterns(function, [self.pattern])


class Step(NamedTuple):
    pass_: Pass
    phase: str
    """The innermost named pipeline that the pass came from, or ""."""


Pipeline = str | Pass | type[Pass] | Pattern | Step | Iterable["Pipeline"]
"""Pipeline text, a pass, a rewrite pattern, or a list of those."""


def expand(pipeline: Pipeline, phase: str = "") -> list[Step]:
    """The passes of `pipeline` in order, with named pipelines spelled out."""
    match pipeline:
        case Step():
            return [pipeline]
        case str():
            return [step for name, options in _elements(pipeline) for step in steps_named(name, options, phase)]
        case Pass():
            return [Step(pipeline, phase)]
        case type() if issubclass(pipeline, Pass):
            return [Step(pipeline(), phase)]
        case Pattern():
            return [Step(PatternPass(pipeline), phase)]
        case Iterable():
            return [step for element in pipeline for step in expand(element, phase)]
    raise WorkbenchError(f"a pipeline is text, a pass or a list of those, not {pipeline!r}")


def steps_named(name: str, options: str = "", phase: str = "") -> list[Step]:
    if name in PIPELINES:
        if options.strip():
            raise WorkbenchError(f"the pipeline {name} takes no options")
        return expand(PIPELINES[name], name)
    if (pass_class := find_pass(name)) is None:
        raise unknown_name("pass", name, [*all_passes(), *PIPELINES])
    return [Step(configure(pass_class, options), phase)]


def _elements(text: str) -> list[tuple[str, str]]:
    elements, depth, position = [], 0, 0
    while text[position:].strip():
        token = _TOKEN.match(text, position)
        if token is None or (token[2] and token[1] not in _ANCHORS) or (token[4] == ")" and depth == 0):
            raise WorkbenchError(f"cannot read the pipeline from '{text[position:].strip()[:40]}'")
        depth += bool(token[2]) - (token[4] == ")")
        if token[1] and not token[2]:
            elements.append((token[1], token[3] or ""))
        position = token.end()
    if depth:
        raise WorkbenchError(f"the pipeline '{text}' lacks a ')'")
    return elements
