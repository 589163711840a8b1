"""`workbench check`."""

import shlex

from workbench.cli.common import add_tolerances, emit, printing_command, program_parser, traced


def main(arguments: list[str]) -> int:
    parser = program_parser("check", runs=True)
    add_tolerances(parser)
    options = parser.parse_args(arguments)
    trace = traced(options)
    report = trace.check(rtol=options.rtol, atol=options.atol, device=options.device)
    emit(str(report))
    if (divergence := report.first_divergence) and divergence.command and divergence.stage.previous:
        printing = printing_command(options, trace.index(divergence.stage.previous))
        emit(f"to reproduce: {shlex.join(printing)} | {divergence.command}")
    return 0 if report.ok else 1
