"""From pipeline text, such as `builtin.module(cse,func.func(canonicalize{top-down=true}))`, to passes."""

import importlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from workbench.ir import Function, Module, WorkbenchError
from workbench.ops.patterns.rules import Pattern
from workbench.passes.base import WORKBENCH, FunctionPass, Pass
from workbench.passes.options import configure
from workbench.passes.pipelines import PIPELINES, default_pipeline
from workbench.passes.registry import all_passes, find_pass, unknown_name
from workbench.passes.rewriting import apply_patterns

_PLUGINS = {"tensorflow": "workbench.importers.tensorflow_passes"}
"""For each other compiler, the module with its `steps_named`. It is imported only when a pipeline asks for it."""
COMPILERS = (WORKBENCH, *_PLUGINS)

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


def expand(pipeline: Pipeline, phase: str = "", compiler: str = WORKBENCH) -> list[Step]:
    """Return the passes of `pipeline` in order, with named pipelines spelled out. Names mean those of `compiler`."""
    if compiler not in COMPILERS:
        raise WorkbenchError(f"there is no compiler {compiler!r}; choose {' or '.join(map(repr, COMPILERS))}")
    match pipeline:
        case Step():
            return [pipeline]
        case str():
            return [
                step for name, options in _elements(pipeline) for step in steps_named(name, options, phase, compiler)
            ]
        case Pass():
            return [Step(pipeline, phase)]
        case type() if issubclass(pipeline, Pass):
            return [Step(pipeline(), phase)]
        case Pattern():
            return [Step(PatternPass(pipeline), phase)]
        case Iterable():
            return [step for element in pipeline for step in expand(element, phase, compiler)]
    raise WorkbenchError(f"a pipeline is text, a pass or a list of those, not {pipeline!r}")


def default_steps(module: Module, compiler: str = WORKBENCH) -> list[Step]:
    """Return the passes that remain for `module`."""
    steps = expand(default_pipeline(module), compiler=compiler)
    if compiler == WORKBENCH or any("_tpu_replicate" in op for op in module.walk("tf.TPUReplicateMetadata")):
        return steps
    # TensorFlow's check is for a graph as Python builds it, and fails or crashes on a placed or partly compiled one.
    return [step for step in steps if step.pass_.name != "tf-tpu-validate-inputs"]


def steps_named(name: str, options: str = "", phase: str = "", compiler: str = WORKBENCH) -> list[Step]:
    """Return the pass or the pipeline of `compiler` with this name.

    A prefix, as in `tensorflow.cse`, chooses the compiler instead. Names that begin with `workbench-` are only ours.
    """
    if (prefix := name.partition(".")[0]) in COMPILERS and prefix != name:
        compiler, name = prefix, name.removeprefix(f"{prefix}.")
    if compiler != WORKBENCH and not name.startswith(f"{WORKBENCH}-"):
        return list(importlib.import_module(_PLUGINS[compiler]).steps_named(name, options, phase))
    if name in PIPELINES:
        if options.strip():
            raise WorkbenchError(f"the pipeline {name} takes no options")
        return expand(PIPELINES[name], name, compiler)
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
