"""The compile op, its status and its keys."""

from __future__ import annotations

from contextlib import suppress
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from workbench.dialects.tf.execution import ASSERT_COMPILED, COMPILE
from workbench.ir import Module, Op, Type, WorkbenchError, from_bytes, to_bytes
from workbench.runtime.compiling import Compiler
from workbench.runtime.programs import DeviceProgram, Specialization
from workbench.runtime.rules import Values, rule
from workbench.runtime.scopes import Run, Scope, Settings


class CompileResult(NamedTuple):
    """What a program key stands for."""

    compiler: Compiler
    types: tuple[Type, ...]
    error: WorkbenchError | None


class CompileResults:
    """Those of one run, by the strings that stand for them in keys and statuses."""

    def __init__(self, run: Run) -> None:
        self.by_name: dict[bytes, CompileResult] = {}
        self.errors: dict[bytes, WorkbenchError] = {}

    def find(self, key: Any) -> tuple[CompileResult, int] | None:
        """The compilation and the core that `key` names."""
        name, _, core = bytes(key.flat[0]).rpartition(b"/") if _is_string(key) else (b"", b"", b"")
        return (self.by_name[name], int(core)) if name in self.by_name else None


@rule(COMPILE)
def compile_program(op: Op, operands: Values, scope: Scope) -> Values:
    start, compile_results = perf_counter(), scope.run.part(CompileResults)
    compiler = scope.run.settings.prepared(_compiler, op)
    shapes = tuple(tuple(np.ravel(shape).tolist()) for shape in operands)
    name, types = to_bytes(f"{compiler.name}-{hash(shapes):x}"), compiler.types_for(shapes)
    status, failure = b"", None
    try:
        if not compiler.needs_operands:
            compiled = compiler.compiled(Specialization(types))
            if not isinstance(compiled, Module):
                compiled.prepare()
    except WorkbenchError as error:
        status, failure = to_bytes(str(error)), error
        compile_results.errors[status] = error
    compile_results.by_name[name] = CompileResult(compiler, types, failure)
    scope.record(op, start)
    keys = [
        np.full(result.type.static_shape or 3, b"%s/%d" % (name, core), object)
        for core, result in enumerate(op.results[1:])
    ]
    return [np.array(status, object), *keys]


def compile_ahead(op: Op, specialization: Specialization, settings: Settings) -> None:
    """Start XLA on the program of the compile op `op`, in the background. A failure is left for a run to report."""
    with suppress(WorkbenchError):
        if not isinstance(compiled := settings.prepared(_compiler, op).compiled(specialization), Module):
            compiled.prepare(in_background=True)


@rule(ASSERT_COMPILED)
def assert_compiled(op: Op, operands: Values, scope: Scope) -> Values:
    if not _is_string(operands[0]):
        raise op.error("needs the status of a compile op")
    if status := operands[0].flat[0]:
        error = scope.run.part(CompileResults).errors.get(status)
        if error is None:
            raise op.error(f"reports a failed compilation: {from_bytes(status)}")
        raise error.note(f"'{op.name}' reports this failure", op)
    return []


def _compiler(op: Op, settings: Settings) -> Compiler:
    replacement = settings.replacements.get(op.id)
    program = DeviceProgram(op)
    # Export may copy a compile op for each replica. The copies share one compiler, and so one replacement.
    known = settings.prepared(_compilers, Module.around(op))
    if replacement is not None:
        return Compiler(program, replacement, settings)
    if program.digest not in known:
        known[program.digest] = Compiler(program, None, settings)
    return known[program.digest]


def _compilers(module: Module, settings: Settings) -> dict[str, Compiler]:
    replaced = [DeviceProgram(op) for op in module.walk(COMPILE) if op.id in settings.replacements]
    return {program.digest: Compiler(program, settings.replacements[program.op.id], settings) for program in replaced}


def _is_string(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object and value.size > 0
