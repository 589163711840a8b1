"""`%%mlir`: a module written in a cell."""

import keyword
import re
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring

from workbench import api
from workbench.importers.text import parse
from workbench.ir import Module
from workbench.passes.registry import find_pass

_SPACES_AROUND_A_COMMA = re.compile(r"""("[^"]*"|'[^']*')|\s*,\s*""")


@magics_class
class MlirMagics(Magics):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._first_line = 2
        shell.events.register("pre_run_cell", self._note_first_line)

    def _note_first_line(self, execution: Any) -> None:
        """IPython drops the blank lines above `%%mlir`, but the editor counts them."""
        above, magic, _ = (execution.raw_cell or "").partition("%%mlir")
        self._first_line = 2 + (above.count("\n") if magic and not above.strip() else 0)

    @magic_arguments()
    @argument("name", nargs="?", help="the variable that gets the module, or the trace; without one it is shown")
    @argument("-p", "--pipeline", help="passes to run, as in --pipeline cse,canonicalize")
    @argument("-t", "--trace", action="store_true", help="give the trace: of --pipeline, or of the default pipeline")
    @cell_magic
    def mlir(self, line: str, cell: str) -> Module | api.Trace | None:
        """Define a module, and optionally take it through a pipeline."""
        options = parse_argstring(self.mlir, _SPACES_AROUND_A_COMMA.sub(lambda found: found[1] or ",", line))
        if options.name is not None:
            _require_variable(options.name, follows_pipeline=bool(options.pipeline) and line.split()[0] != options.name)
        pipeline = options.pipeline and options.pipeline.strip("'\"")
        result: Module | api.Trace = parse(cell, "<cell>", first_line=self._first_line)
        if options.trace or pipeline:
            trace = api.trace(result, pipeline)
            result = trace if options.trace else trace.last.module
        if options.name is None or self.shell is None:
            return result
        self.shell.user_ns[options.name] = result
        return None


def _require_variable(name: str, *, follows_pipeline: bool) -> None:
    if follows_pipeline and find_pass(name):
        raise UsageError(f"{name} is a pass: put a comma before it, or to name a variable so, put it before --pipeline")
    if not name.isidentifier() or keyword.iskeyword(name):
        raise UsageError(f"{name} cannot be the name of a variable")
