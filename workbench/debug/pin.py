"""Writing a trace's behaviour down as a notebook that fails when it changes."""

from __future__ import annotations

import ast
import inspect
import json
import linecache
import os
from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from workbench.debug.check import check
from workbench.debug.comparing import Tolerance
from workbench.debug.inputs import inputs_for
from workbench.files import write_whole
from workbench.ir import WorkbenchError, is_float, type_of
from workbench.ops.handles import Variable
from workbench.passes import Pass
from workbench.passes.options import spell_pass
from workbench.passes.pipeline import PatternPass
from workbench.stages import Compilation
from workbench.stages.editing import Edit, SwitchedOff
from workbench.stages.stage import untouched

_IMPORTS = "import ml_dtypes\nimport numpy as np\nfrom numpy import inf, nan\n\nimport workbench as wb"
_PASS_IMPORTS = """from dataclasses import dataclass

from workbench.dialects import tf
from workbench.ir import *
from workbench.passes import *"""


def pin(compilation: Compilation, path: str | os.PathLike[str], given: Sequence[Any] = ()) -> None:
    if len(compilation.stages) > len(compilation.steps) + 1:
        raise WorkbenchError("a notebook cannot make TensorFlow's own stages again; pin wb.trace(stage.module) instead")
    sources = [*_setup(compilation), *_assertions(compilation, given)]
    title = "# Pinned behaviour\n\nRun this with `pytest --nbval`. It fails if any of it changes."
    cells: list[dict[str, Any]] = [{"cell_type": "markdown", "id": "title", "metadata": {}, "source": title}]
    for count, source in enumerate(sources, 1):
        code = {"cell_type": "code", "execution_count": count, "id": f"cell-{count}", "metadata": {}, "outputs": []}
        cells.append({**code, "source": source.splitlines(keepends=True)})
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    notebook = {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 5}
    write_whole(path, json.dumps(notebook, indent=1) + "\n")


def _setup(compilation: Compilation) -> Iterator[str]:
    passes = [step.pass_ for step in compilation.steps if not isinstance(step.pass_, SwitchedOff)]
    edits = [index for index, pass_ in enumerate(passes) if isinstance(pass_, Edit)]
    start = compilation.first
    if edits:  # What came before the last edit no longer matters.
        start = next(stage for stage in compilation.stages if stage.pass_ is passes[edits[-1]])
        passes = passes[edits[-1] + 1 :]
    yield _IMPORTS
    yield from dict.fromkeys(_definition(pass_) for pass_ in passes if not _is_ours(pass_))
    yield f"module = wb.parse({_literal_text(str(start))})"
    listed = "".join(f"    {_expression(pass_)},\n" for pass_ in passes)
    yield f"pipeline = [\n{listed}]\ntrace = wb.trace(module, pipeline, entry={start.source.entry!r})"


def _assertions(compilation: Compilation, given: Sequence[Any]) -> Iterator[str]:
    if error := compilation.error:
        yield f"assert trace.error.broken.name == {error.broken.name!r}"
        yield f"assert trace.error.message == {error.message!r}"
        return
    yield f"expected = {_literal_text(str(compilation.last))}\nassert str(trace.last) == expected"
    try:
        inputs, _ = inputs_for(compilation, given)
        result = compilation.last.runner().run(untouched(inputs))
    except WorkbenchError:
        if given:
            raise
        return  # A module that cannot be run without more said is pinned by its text alone.
    report = check(compilation, inputs, locates=False)
    listed = "".join(f"    {_literal(value.value if isinstance(value, Variable) else value)},\n" for value in inputs)
    yield f"inputs = [\n{listed}]\nreport = trace.check(*inputs)\n" + (
        f"assert report.first_divergence.name == {report.first_divergence.name!r}"
        if report.first_divergence
        else "assert report.ok, report"
    )
    if not any(note.startswith("random") for note in report.notes):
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
    if not hasattr(value, "dtype"):
        return repr(value)
    array = np.asarray(value)
    dtype = f"ml_dtypes.{array.dtype}" if array.dtype.isbuiltin == 2 else repr(str(array.dtype))
    items = [f"complex({z.real}, {z.imag})" if isinstance(z, complex) else repr(z) for z in array.ravel().tolist()]
    return f"np.array([{', '.join(items)}], {dtype}).reshape({array.shape})"


def _literal_text(text: str) -> str:
    return repr(text) if "'''" in text else f"r'''{text}'''"


def _is_ours(pass_: Pass) -> bool:
    return type(pass_).__module__.startswith("workbench.") and not isinstance(pass_, PatternPass)


def _expression(pass_: Pass) -> str:
    if isinstance(pass_, PatternPass):
        return pass_.pattern.name
    if _is_ours(pass_):
        return repr(spell_pass(pass_))
    return repr(pass_) if is_dataclass(pass_) else f"{type(pass_).__name__}()"


def _definition(pass_: Pass) -> str:
    """Code that defines a user's pass: its cell or file, under the imports that passes usually need."""
    own = pass_.pattern.rule if isinstance(pass_, PatternPass) else getattr(pass_, "run", pass_.apply)
    lines = linecache.getlines(inspect.unwrap(own).__code__.co_filename)
    if not lines:
        raise WorkbenchError(f"cannot pin the pass {pass_.name}: its source is not available")
    return f"{_PASS_IMPORTS}\n\n{_definitions_in(''.join(lines))}"


def _definitions_in(source: str) -> str:
    """The imports, functions and classes of a cell or a file, without whatever else it does."""
    lines, kept = source.splitlines(), []
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef):
            first = min(item.lineno for item in (node, *getattr(node, "decorator_list", ())))
            kept.append("\n".join(lines[first - 1 : node.end_lineno]))
    return "\n\n".join(kept)
