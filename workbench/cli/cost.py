"""`workbench cost`."""

from workbench.cli.common import emit, program_parser, traced
from workbench.debug.units import MOST_ROWS


def main(arguments: list[str]) -> int:
    parser = program_parser("cost")
    parser.add_argument("--target", default="cpu", help="cpu (the default), gpu, or a TPU topology such as v5e:2x2")
    parser.add_argument("--rows", type=int, default=MOST_ROWS, metavar="N", help="of each table; default: %(default)s")
    options = parser.parse_args(arguments)
    if options.rows < 1:
        parser.error("argument --rows: must be at least 1")
    emit("\n".join(map(str, traced(options).cost(options.target).parts(options.rows))))
    return 0
