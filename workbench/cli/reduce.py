"""`workbench reduce`."""

import shlex
import subprocess
import sys
from functools import partial
from os.path import realpath

from workbench import api
from workbench.cli.common import add_tolerances, emit, program_parser, protect_inputs, traced
from workbench.files import write_whole
from workbench.ir import Module, WorkbenchError, to_bytes
from workbench.runtime.npz import write_arrays


def main(arguments: list[str]) -> int:
    parser = program_parser("reduce", runs=True)
    parser.epilog = "The failure is the pipeline's error, or else its first divergence, unless --test says otherwise."
    add_tolerances(parser)
    parser.add_argument("--test", metavar="COMMAND", help="keep modules on whose text, as its input, this exits with 0")
    parser.add_argument("-o", "--output", metavar="OUT", help="by default, standard output")
    parser.add_argument("--output-inputs", metavar="OUT.npz", help="gets the inputs that the reduced module takes")
    options = parser.parse_args(arguments)
    protect_inputs(options, options.output, options.output_inputs)
    if options.output and options.output_inputs and realpath(options.output) == realpath(options.output_inputs):
        parser.error("--output and --output-inputs name the same file")
    if options.test:
        module = traced(options, "first").first.module
        reduction = api.reduce(module, partial(_succeeds, options.test), entry=options.entry)
    else:
        reduction = traced(options).reduce(rtol=options.rtol, atol=options.atol, device=options.device)
    print(reduction.parts()[0], file=sys.stderr)
    command = shlex.join(["workbench", "opt", f"-pass-pipeline={reduction.pipeline_text}"])
    text = (f"// {command}\n" if reduction.pipeline else "") + str(reduction.module)
    if options.output_inputs and (sample := reduction.module.sample):
        write_arrays(options.output_inputs, {f"arg{index}": array for index, array in enumerate(sample.inputs)})
    if options.output:
        write_whole(options.output, text)
    else:
        emit(text)
    return 0


def _succeeds(command: str, module: Module) -> bool:
    try:
        return subprocess.run(shlex.split(command), input=to_bytes(str(module)), capture_output=True).returncode == 0
    except (OSError, ValueError, IndexError) as problem:
        raise WorkbenchError(f"cannot run the test {command!r}: {problem}") from None
