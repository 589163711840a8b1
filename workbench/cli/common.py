"""What the commands that compile a program share."""

import argparse
import sys
from typing import Any

from workbench import api
from workbench.cli import COMMANDS
from workbench.files import PathLike, expanded, require_not_an_input
from workbench.importers.loading import files_of
from workbench.ir import WorkbenchError, to_bytes
from workbench.passes import expand
from workbench.passes.base import WORKBENCH
from workbench.passes.pipeline import COMPILERS
from workbench.xla.devices import KINDS


class _ProgramParser(argparse.ArgumentParser):
    def parse_args(self, *arguments: Any, **keywords: Any) -> Any:
        """Also check `--pipeline`, whose meaning depends on `--compiler`."""
        options = super().parse_args(*arguments, **keywords)
        try:
            expand(options.pipeline or [], compiler=options.compiler or WORKBENCH)
        except WorkbenchError as error:
            self.error(f"argument --pipeline: {error.message}")
        return options


def program_parser(command: str, *, runs: bool = False) -> argparse.ArgumentParser:
    parser = _ProgramParser(prog=f"workbench {command}", description=f"{COMMANDS[command].capitalize()}.")
    parser.add_argument("file", metavar="FILE", help="MLIR, StableHLO, HLO, a GraphDef, a SavedModel, or dumps")
    parser.add_argument("--inputs", metavar="IN.npz", help="arrays named arg0, arg1, ...")
    parser.add_argument("--entry", metavar="NAME", help="the function to run, if the module does not say")
    parser.add_argument("--pipeline", metavar="TEXT", help="passes to run in place of the default ones")
    parser.add_argument("--compiler", choices=COMPILERS, help="whose passes run; by default the workbench's")
    parser.add_argument("--tags", metavar="TAG,...", help="the MetaGraph of a SavedModel that has several")
    parser.add_argument("--trusted", action="store_true", help="let it touch files and the network, and call Python")
    if runs:
        parser.add_argument("--device", choices=KINDS, help="by default, the best that has enough devices")
    return parser


def add_tolerances(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rtol", type=float, metavar="R", help="relative tolerance; by default it goes by the type")
    parser.add_argument("--atol", type=float, metavar="A", help="absolute tolerance")


def protect_inputs(options: argparse.Namespace, *outputs: PathLike | None) -> None:
    """Raise if one of the `outputs` that were given would replace the program or its inputs."""
    for output in filter(None, outputs):
        require_not_an_input(output, [*files_of(expanded(options.file)), *filter(None, [options.inputs])])


def traced(options: argparse.Namespace, stage: str | None = None) -> api.Trace:
    """The trace of the program on the command line. If only its first `stage` is wanted, no pass is run."""
    tags = {} if options.tags is None else {"tags": options.tags}
    program, inputs = api.load(options.file, entry=options.entry, trusted=options.trusted, **tags), None
    if options.inputs:
        from workbench.runtime.npz import read_inputs

        inputs = read_inputs(options.inputs)
    if stage in ("first", "0") and not isinstance(program, api.Trace):
        return api.trace(program, [], entry=options.entry).with_inputs(inputs, options.entry)
    trace = api.trace(program, options.pipeline, inputs=inputs, entry=options.entry, compiler=options.compiler)
    for diagnostic in (diagnostic for stage_ in trace.stages for diagnostic in stage_.diagnostics):
        print(diagnostic, file=sys.stderr)
    if trace.error:
        trace.error.offer_reproducer(printing_command(options, len(trace) - 1))
    return trace


def printing_command(options: argparse.Namespace, index: int) -> list[str]:
    flags = ("inputs", "entry", "pipeline", "compiler", "tags")
    given = [word for flag in flags if (value := getattr(options, flag)) for word in (f"--{flag}", value)]
    given += ["--trusted"] * options.trusted
    return ["workbench", "trace", options.file, *given, "--print", str(index)]


def emit(text: str) -> None:
    sys.stdout.buffer.write(to_bytes(text if text.endswith("\n") else text + "\n"))
    sys.stdout.flush()
