"""The `workbench` command. Each subcommand is the module of its name, imported only when it is called."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from workbench.ir import WorkbenchError

COMMANDS = {
    "lab": "open JupyterLab on a copy of the notebooks",
    "capture": "run a TPU script on a virtual TPU, and save its programs and their inputs",
    "opt": "run passes on a module and print it, as tf-opt does",
    "trace": "list the stages of a compilation, print one, or save them all as a web page",
    "run": "compile a program and run it",
    "check": "run every stage, and name the first pass that changes the result",
    "cost": "count FLOPs, bytes and peak memory, by op and by source line",
    "hlo": "print or save the HLO of each device program",
    "reduce": "shrink a module to the smallest that still shows a failure",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Return 0 on success and 1 after a diagnostic; a wrong call exits with 2."""
    if arguments is not None:
        return _dispatch(arguments)
    status = _dispatch(sys.argv[1:])
    if (launches := sys.modules.get("workbench.runtime.launches")) and launches.has_stray_programs():
        # Python's own shutdown would kill the program's threads inside XLA, which aborts the process.
        with suppress(BrokenPipeError):
            sys.stdout.flush()
        os._exit(status)
    return status


def _dispatch(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="workbench", description="TensorFlow's TPU compiler, one pass at a time.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = importlib.import_module(f"{__name__}.{parser.parse_args(arguments[:1]).command}")
    try:
        status: int = command.main(list(arguments[1:]))
    except WorkbenchError as error:
        print(error, file=sys.stderr)
        return 1
    except MemoryError as problem:
        print(WorkbenchError(f"there is not enough memory: {problem}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        sys.stderr.close()  # Python would otherwise complain when it flushes at exit.
        return 128 + signal.SIGPIPE
    return status
