"""`workbench check`."""

from workbench.cli.common import add_tolerances, emit, program_parser, traced


def main(arguments: list[str]) -> int:
    parser = program_parser("check", runs=True)
    add_tolerances(parser)
    options = parser.parse_args(arguments)
    report = traced(options).check(rtol=options.rtol, atol=options.atol, device=options.device)
    emit(str(report))
    return 0 if report.ok else 1
