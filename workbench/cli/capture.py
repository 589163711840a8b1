"""`workbench capture`."""

import argparse
import re
import runpy
import sys
import traceback
from pathlib import Path

from workbench import api
from workbench.cli import COMMANDS
from workbench.files import expanded, read_bytes, write_whole
from workbench.importers.virtual_tpu.saving import self_contained
from workbench.ir import WorkbenchError
from workbench.passes.pipeline import COMPILERS
from workbench.runtime.npz import write_arrays
from workbench.xla.devices import KINDS


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="workbench capture", description=f"R{COMMANDS['capture'][1:]}.")
    parser.add_argument("--cores", type=int, default=8, metavar="N", help="default: %(default)s")
    parser.add_argument("-o", "--output", default="captured", metavar="DIR", help="default: %(default)s")
    parser.add_argument("--compiler", choices=COMPILERS, help="whose passes run; by default the workbench's")
    parser.add_argument("--device", choices=KINDS, help="by default, the best that has enough devices")
    parser.add_argument("script", metavar="SCRIPT", help="a Python file; all that follows it is its own arguments")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGS")
    options = parser.parse_args(arguments)
    script, folder = expanded(options.script), expanded(options.output).absolute()  # The script may change directory.
    read_bytes(script)  # Mistakes are reported now, and not after TensorFlow has started or the model has trained.
    tpu = api.virtual_tpu(options.cores, compiler=options.compiler, device=options.device)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as problem:
        raise WorkbenchError(f"cannot write to {options.output}: {problem.strerror}") from None
    try:
        with tpu:
            status = _run(script, options.arguments)
    finally:
        for number, trace in enumerate(tpu.traces):
            _save(trace, folder, number)
        print(tpu.summary, file=sys.stderr)
    return status


def _run(script: Path, arguments: list[str]) -> int:
    """Run the file as `python script arguments` would, and return its exit status."""
    before = sys.argv, sys.path.copy()
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as ending:
        if ending.code is None or isinstance(ending.code, int):
            return ending.code or 0
        print(ending.code, file=sys.stderr)
        return 1
    except WorkbenchError as error:
        print(error, file=sys.stderr)
        return 1
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(script):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    finally:
        sys.argv, sys.path[:] = before
    return 0


def _save(trace: api.Trace, folder: Path, number: int) -> None:
    module = trace.first.module
    name = re.sub(r"^__inference_|_\d+$|[^\w-]", "", module.entry().symbol)[:100]
    program, inputs = (folder / f"{number}_{name}{suffix}" for suffix in (".mlir", ".npz"))
    write_whole(program, module.text(locations=True))
    try:
        module, arrays = self_contained(module)
        write_arrays(inputs, {f"arg{index}": array for index, array in enumerate(arrays)})
    except WorkbenchError as error:
        inputs.unlink(missing_ok=True)  # Those of an earlier capture belong to another program.
        print(f"wrote {program}, but not its inputs: {error.message}", file=sys.stderr)
    else:
        write_whole(program, module.text(locations=True))
        print(f"wrote {program} and {inputs.name}", file=sys.stderr)
