"""`workbench hlo`."""

import sys
from pathlib import Path

from workbench.cli.common import emit, program_parser, protect_inputs, traced
from workbench.files import write_whole
from workbench.ir import WorkbenchError
from workbench.stages import HloStage

PROTO_SUFFIXES = (".pb", ".binpb")


def main(arguments: list[str]) -> int:
    parser = program_parser("hlo")
    parser.add_argument("--target", help="optimize for cpu, gpu, or a TPU topology such as v5e:2x2")
    parser.add_argument("-o", "--output", metavar="OUT", type=Path, help="an HloProto if it ends in .pb, else text")
    options = parser.parse_args(arguments)
    protect_inputs(options, options.output)
    is_proto = options.output is not None and options.output.suffix in PROTO_SUFFIXES
    if is_proto and options.target:
        parser.error("optimized HLO is written as text; name a file that does not end in .pb")
    trace, fits = traced(options), True
    if isinstance(trace.first, HloStage):
        raise WorkbenchError(f"{options.file} is XLA's own dump; `workbench trace --print STAGE` prints its HLO")
    if not trace.programs:
        raise trace.error or WorkbenchError(f"{options.file} has no device program: every op stays on the host")
    if options.target:
        report = trace.compile_for(options.target)
        print(report, file=sys.stderr)
        texts, fits = [compiled.hlo for compiled in report], report.fits
    else:
        texts = [program.hlo.text() for program in trace.programs]
    if options.output is None:
        for text in texts:
            emit(text)
    else:
        numbered = (options.output.with_stem(f"{options.output.stem}.{number}") for number in range(len(texts)))
        paths = list(numbered) if len(texts) > 1 else [options.output]
        protect_inputs(options, *paths)
        for path, program, text in zip(paths, trace.programs, texts, strict=True):
            write_whole(path, proto.SerializeToString() if is_proto and (proto := program.hlo.proto) else text)
    return 0 if fits else 1
