"""Writing a trace's behaviour down as a notebook that fails when it changes."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ml_dtypes
import numpy as np

from workbench.analysis.policies import register_policy, registered_policies
from workbench.debug.check import check
from workbench.debug.comparing import Tolerance
from workbench.debug.definitions import POSTPONED_ANNOTATIONS
from workbench.debug.inputs import inputs_for
from workbench.debug.script import Script, array_literal
from workbench.files import expanded, read_bytes, write_whole
from workbench.ir import WorkbenchError, is_float, parse_module, type_of
from workbench.ops.definition import definition, kernel
from workbench.ops.handles import ForeignValue, StaticTable, Variable
from workbench.ops.interfaces import CallsPython
from workbench.passes import Pass
from workbench.passes.options import spell_pass
from workbench.passes.pipeline import PatternPass
from workbench.stages import Compilation, Stage
from workbench.stages.editing import Edit, SwitchedOff
from workbench.stages.stage import untouched

_IMPORTS = f"""{POSTPONED_ANNOTATIONS}

import ml_dtypes
import numpy as np
from numpy import inf, nan

import workbench as wb"""
_NOTEBOOK_NAMES = {
    "ml_dtypes": ml_dtypes,
    "np": np,
    "inf": np.inf,
    "nan": np.nan,
    "wb": sys.modules["workbench"],
    **dict.fromkeys(("module", "pipeline", "trace", "expected", "inputs", "report", "result", "_"), object()),
}
_DIGEST = "workbench_pinned_cells"
"""The key in a notebook's metadata by which `pin` knows whether it has been edited."""


def pin(compilation: Compilation, path: str | os.PathLike[str], given: Sequence[Any] = ()) -> None:
    """Write the notebook at `path`. Only an empty file, or a pinned notebook that nobody has edited, is replaced."""
    if len(compilation.stages) > len(compilation.steps) + 1:
        raise WorkbenchError("a notebook cannot make the stages of a dump again; pin wb.trace(stage.module) instead")
    start, passes = _since_last_edit(compilation)
    # Locations are part of the text that a compile op holds, and a pass may read them.
    text, entry = start.module.text(locations=True), start.source.entry
    # The notebook has the text alone, without earlier stages or TensorFlow's answers, so that is what is asserted.
    module, provenance = parse_module(text), start.source.provenance
    module.provenance = provenance._replace(directory=None)  # The notebook has no directory to read from.
    replay = Compilation.of(module, passes, entry=entry)
    assertions = list(_assertions(compilation, replay, given))
    script = Script(_NOTEBOOK_NAMES)
    listed = "".join(f"    {_expression(pass_, script)},\n" for pass_ in passes)
    _add_registrations(replay, script)
    sources = [
        "\n".join([_IMPORTS, *script.imports]),
        *script.statements,
        f"module = wb.parse({_literal_text(text)}{'' if provenance.trusted else ', trusted=False'})",
        f"pipeline = [\n{listed}]\ntrace = wb.trace(module, pipeline, entry={entry!r})",
        *assertions,
    ]
    _write_notebook(path, sources)


def _since_last_edit(compilation: Compilation) -> tuple[Stage, list[Pass]]:
    """The stage that was last edited by hand, or else the input; and the passes that ran, or failed, after it."""
    start = max((i for i, stage in enumerate(compilation.stages) if isinstance(stage.pass_, Edit)), default=0)
    passes = [step.pass_ for step in compilation.steps[start:]]
    return compilation.stages[start], [pass_ for pass_ in passes if not isinstance(pass_, SwitchedOff | Edit)]


def _expression(pass_: Pass, script: Script) -> str:
    if _is_ours(pass_):
        return repr(spell_pass(pass_))
    with _naming(f"the pass {pass_.name}"):
        return script.expression(pass_.pattern if isinstance(pass_, PatternPass) else pass_)


def _is_ours(pass_: Pass) -> bool:
    return type(pass_).__module__.startswith("workbench.") and not isinstance(pass_, PatternPass)


def _add_registrations(replay: Compilation, script: Script) -> None:
    """Add what the trace finds by name: the user's kernels for its ops, device passes, and policies."""
    stages = list(replay.all_stages)
    stages += [replay.error.broken] if replay.error else []
    for name in sorted({op.name for stage in stages if not stage.is_idle for op in stage.record.walk()}):
        if (own := definition(name)).options is not None:
            with _naming(f"the kernel of {name}"):
                script.statements.append(
                    f"_ = {script.call(kernel, name, **own.options)}({script.expression(own.compute)})"
                )
    passes = [stage.pass_ for stage in stages if stage.pass_]
    for pass_ in passes:
        _expression(pass_, script)  # Defining one that has a built-in device pass's name registers it.
    _add_policies([getattr(pass_, "policy", None) for pass_ in passes], script)


def _add_policies(options: Sequence[object], script: Script) -> None:
    """Register those that are among the passes' `options`, or that the code so far names in a string."""
    unused = dict(registered_policies())
    calls: dict[str, str] = {}

    def is_used(name: str) -> bool:
        code = "\n".join([*script.statements, *calls.values()])
        return name in options or bool(re.search(rf"""["'=]{re.escape(name)}["' }}]""", code))

    while name := next(filter(is_used, unused), None):
        with _naming(f"the policy {name}"):
            calls[name] = script.call(register_policy, name, *unused.pop(name).policies)
    # A policy may extend the built-in `xla`, so one that replaces it comes last.
    script.statements += [f"_ = {calls[name]}" for name in sorted(calls, key=lambda name: name == "xla")]


@contextmanager
def _naming(subject: str) -> Iterator[None]:
    try:
        yield
    except WorkbenchError as error:
        raise WorkbenchError(f"cannot pin {subject}: {error.message}") from None


def _write_notebook(path: str | os.PathLike[str], sources: Sequence[str]) -> None:
    title = "# Pinned behaviour\n\nRun this with `pytest --nbval`. It fails if any of it changes."
    cells: list[dict[str, Any]] = [{"cell_type": "markdown", "id": "title", "metadata": {}, "source": title}]
    for count, source in enumerate(sources, 1):
        code = {"cell_type": "code", "execution_count": count, "id": f"cell-{count}", "metadata": {}, "outputs": []}
        cells.append({**code, "source": source.splitlines(keepends=True)})
    kernelspec = {"display_name": "Python 3", "language": "python", "name": "python3"}
    metadata = {"kernelspec": kernelspec, _DIGEST: _digest(cells)}
    if os.path.isfile(expanded(path)) and not _is_replaceable(read_bytes(path)):  # noqa: PTH113 (this never raises)
        raise WorkbenchError(f"{path} is not as `pin` wrote it, and would be lost; delete it or choose another name")
    notebook = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    write_whole(path, json.dumps(notebook, indent=1) + "\n")


def _digest(cells: Sequence[dict[str, Any]]) -> str:
    """Of what a person types. Running a notebook and saving it changes none of that, but may add an empty cell."""
    typed = [(cell["cell_type"], text) for cell in cells if (text := "".join(cell["source"]))]
    return hashlib.sha256(json.dumps(typed).encode()).hexdigest()


def _is_replaceable(content: bytes) -> bool:
    try:
        notebook = json.loads(content)
        return bool(notebook["metadata"][_DIGEST] == _digest(notebook["cells"]))
    except (ValueError, KeyError, TypeError):
        return not content


def _assertions(compilation: Compilation, replay: Compilation, given: Sequence[Any]) -> Iterator[str]:
    if error := replay.error:
        yield f"assert trace.error.broken.name == {error.broken.name!r}"
        yield f"assert trace.error.message == {error.message!r}"
        return
    yield f"expected = {_literal_text(str(replay.last))}\nassert str(trace.last) == expected"
    try:
        inputs, _ = inputs_for(compilation, given)
        calls_python = any(compilation.first.record.walk(*CallsPython.names()))
        if calls_python or any(isinstance(value, ForeignValue | StaticTable) for value in inputs):
            raise WorkbenchError("a notebook cannot hold a table, an iterator or a Python function; pin without inputs")
        result = compilation.last.runner().run(untouched(inputs))
    except WorkbenchError:
        if given:
            raise
        return  # A module that cannot be run without more said is pinned by its text alone.
    report = check(replay, inputs, locates=False)
    listed = "".join(f"    {_literal(value.value if isinstance(value, Variable) else value)},\n" for value in inputs)
    yield f"inputs = [\n{listed}]\nreport = trace.check(*inputs)\n" + (
        f"assert report.first_divergence.name == {report.first_divergence.name!r}"
        if report.first_divergence
        else "assert report.ok, report"
    )
    if report.is_repeatable:
        values = {f"outputs[{index}]": output for index, output in enumerate(result.outputs)}
        values |= {f"variables[{index}]": value for index, value in result.variables.items()}
        yield "\n".join(["result = trace.run(*inputs)", *map(_comparison, values, values.values())])


def _comparison(name: str, array: Any) -> str:
    if not (is_float(type_of(array)) or array.dtype.kind == "c"):
        return f"np.testing.assert_array_equal(result.{name}, {_literal(array)})"
    rtol, atol = Tolerance().bounds(array.dtype)
    wide = "complex" if array.dtype.kind == "c" else "float"
    return f"np.testing.assert_allclose(result.{name}.astype({wide}), {_literal(array.astype(wide))}, {rtol}, {atol})"


def _literal(value: Any) -> str:
    return array_literal(value) if hasattr(value, "dtype") else repr(value)


def _literal_text(text: str) -> str:
    return repr(text) if "'''" in text else f"r'''{text}'''"
