"""`workbench trace`."""

from workbench.cli.common import emit, program_parser, protect_inputs, traced
from workbench.debug.overview import Overview


def main(arguments: list[str]) -> int:
    parser = program_parser("trace")
    parser.add_argument("--print", metavar="STAGE", help="a pass's name, an index, first or last")
    parser.add_argument("--html", metavar="OUT", help="save the stepper as one page")
    options = parser.parse_args(arguments)
    protect_inputs(options, options.html)
    trace = traced(options, None if options.html else options.print)
    if options.html:
        trace.save_html(options.html)
    if options.print:
        emit(str(trace[options.print]))
        return 0
    if not options.html:
        emit(str(Overview(trace, is_complete=True)))
    if trace.error:
        raise trace.error
    return 0
