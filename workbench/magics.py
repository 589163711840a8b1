"""`%%mlir`: a module written in a cell."""

from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring

from workbench import api
from workbench.importers.text import parse
from workbench.ir import Module


@magics_class
class MlirMagics(Magics):
    @magic_arguments()
    @argument("name", nargs="?", help="the variable that gets the module, or the trace; without one it is shown")
    @argument("-p", "--pipeline", help="passes to run, as in --pipeline cse,canonicalize")
    @argument("-t", "--trace", action="store_true", help="give the trace: of --pipeline, or of the default pipeline")
    @cell_magic
    def mlir(self, line: str, cell: str) -> Module | api.Trace | None:
        """Define a module, and optionally take it through a pipeline."""
        options = parse_argstring(self.mlir, line)
        pipeline = options.pipeline and options.pipeline.strip("'\"")
        result: Module | api.Trace = parse(cell, "<cell>", first_line=2)
        if options.trace or pipeline:
            trace = api.trace(result, pipeline)
            result = trace if options.trace else trace.last.module
        if options.name is None or self.shell is None:
            return result
        self.shell.user_ns[options.name] = result
        return None
