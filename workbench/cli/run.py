"""`workbench run`."""

import sys

from workbench.cli.common import emit, program_parser, protect_inputs, traced
from workbench.debug.observing import statistics
from workbench.debug.tables import Table
from workbench.ir import type_of
from workbench.runtime import join_job, write_result
from workbench.runtime.npz import ARRAY_PREFIXES
from workbench.runtime.result import by_name


def main(arguments: list[str]) -> int:
    parser = program_parser("run", runs=True)
    parser.add_argument("--stage", default="last", help="a pass's name, an index, first, or last (the default)")
    parser.add_argument("--output", metavar="OUT.npz", help="gets out0, out1, ... and var<i> for resource argument i")
    pod = parser.add_argument_group("several processes, each with this same command")
    pod.add_argument("--distributed", action="store_true", help="on a TPU pod, which knows its own processes")
    pod.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    pod.add_argument("--processes", type=int, metavar="N")
    pod.add_argument("--process-id", type=int, metavar="I")
    options = parser.parse_args(arguments)
    protect_inputs(options, options.output)
    job = options.coordinator, options.processes, options.process_id
    if options.distributed or job != (None, None, None):
        join_job(*job)
    result = traced(options, options.stage)[options.stage].run(device=options.device)
    sys.stderr.writelines(f"{warning}\n" for warning in result.warnings)
    if options.output:
        write_result(options.output, result)
    arrays = by_name(result.outputs, result.variables, ARRAY_PREFIXES)
    rows = [(name, str(type_of(array)), statistics(array)) for name, array in arrays.items()]
    emit(str(Table((), rows, f"ran on {', '.join(result.devices)}")))
    return 0
