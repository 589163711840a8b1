"""`workbench opt`: takes the flags that tf-opt takes."""

import argparse
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from workbench.cli.expectations import unmet_expectations
from workbench.cli.opt_input import read_input
from workbench.files import write_whole
from workbench.importers.text import parse
from workbench.ir import Diagnostic, Journal, Module, WorkbenchError, collector_paused, to_bytes
from workbench.passes import Pass, Step, all_passes, expand, find_pass, run_pass
from workbench.passes.base import WORKBENCH
from workbench.passes.options import option_fields, spell_option
from workbench.passes.pipeline import COMPILERS, steps_named
from workbench.passes.pipelines import PIPELINES
from workbench.passes.registry import unknown_name

SWITCHES = {
    "split-input-file": "treat each part between `// -----` lines as a module of its own",
    "verify-diagnostics": "succeed if exactly the `expected-error {{...}}` comments come true",
    "allow-unregistered-dialect": "accepted for compatibility; unknown ops always pass through",
    "mlir-print-ir-after-all": "print the module to standard error after each pass",
    "mlir-print-ir-after-change": "the same, only after passes that changed it",
    "mlir-print-op-generic": "print every op in generic form",
    "mlir-print-debuginfo": "print locations",
    "trusted": "let TensorFlow's own passes fold ops that touch files or the network, or call Python",
    "mlir-timing": "report the time of each pass on standard error",
    "tpu_compile_metadata_debug": "write compile metadata as text, not binary",
}
_SPLIT = re.compile(r"^// -----[ \t\r]*$", re.MULTILINE)


def main(arguments: list[str]) -> int:
    options, steps = _read_arguments(arguments)
    name = "<stdin>" if options.file == "-" else options.file
    source = read_input(options.file, name, None if options.o == "-" else options.o)
    text = source if isinstance(source, str) else ""
    outputs, has_failed = [], False
    nanoseconds: Counter[str] = Counter()
    for first_line, part in _parts(text) if options.split_input_file else [(1, text)]:
        diagnostics: list[Diagnostic] = []
        try:
            with collector_paused():
                module = source if isinstance(source, Module) else parse(part, name, first_line=first_line)
                module.provenance = module.provenance._replace(trusted=options.trusted)
                _run(module, steps, options, diagnostics, nanoseconds)
                outputs.append(_printed(module, options))
        except WorkbenchError as error:
            diagnostics += error.diagnostics
            outputs.append("")
        if options.verify_diagnostics:
            diagnostics = unmet_expectations(part, name, first_line, diagnostics)
        has_failed |= any(diagnostic.severity == "error" for diagnostic in diagnostics)
        sys.stderr.writelines(f"{diagnostic}\n" for diagnostic in diagnostics)
    if options.mlir_timing:
        _report_timing(nanoseconds)
    output = "\n// -----\n".join(outputs) + "\n" * any(outputs)
    if options.o == "-":
        sys.stdout.buffer.write(to_bytes(output))
    elif not has_failed:
        write_whole(options.o, output)
    return int(has_failed)


def _parts(text: str) -> Iterator[tuple[int, str]]:
    line = 1
    for part in _SPLIT.split(text):
        yield line, part
        line += part.count("\n")


def _run(
    module: Module,
    steps: list[Step],
    options: argparse.Namespace,
    diagnostics: list[Diagnostic],
    nanoseconds: Counter[str],
) -> None:
    for pass_, _ in steps:
        before, start = module.snapshot(), time.perf_counter_ns()
        try:
            run_pass(pass_, module, Journal(diagnostics=diagnostics))
        except WorkbenchError:
            raise
        except Exception as crash:
            raise _crash_report(pass_, module, crash) from crash
        nanoseconds[pass_.name] += time.perf_counter_ns() - start
        if module.snapshot() != before if options.mlir_print_ir_after_change else options.mlir_print_ir_after_all:
            header = f"// -----// IR Dump After {type(pass_).__name__} ({pass_.name}) //----- //"
            print(header, _printed(module, options), sep="\n", file=sys.stderr)


def _crash_report(pass_: Pass, module: Module, crash: Exception) -> WorkbenchError:
    from workbench.stages.failure import op_at_hand

    op, cause = op_at_hand(crash) or module, " ".join(f"{type(crash).__name__}: {crash}".split())
    return WorkbenchError(f"the pass {pass_.name} crashed at a '{op.name}' op: {cause}", op.location, op.id)


def _printed(module: Module, options: argparse.Namespace) -> str:
    return module.text(locations=options.mlir_print_debuginfo, generic=options.mlir_print_op_generic)


def _report_timing(nanoseconds: Counter[str]) -> None:
    total = nanoseconds.total()
    for name, spent in [*nanoseconds.items(), ("Total", total)]:
        print(f"{spent / 1e9:10.4f} s ({spent / (total or 1):6.1%})  {name}", file=sys.stderr)


def _read_arguments(arguments: list[str]) -> tuple[argparse.Namespace, list[Step]]:
    parser = argparse.ArgumentParser(
        prog="workbench opt",
        usage="%(prog)s [-PASS[=OPTIONS]]... [flags] [FILE]",
        description="Run passes on a module and print it. Every flag takes one dash or two.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="by default, standard input")
    parser.add_argument("-o", default="-", metavar="OUT", help="by default, standard output")
    parser.add_argument("--pass-pipeline", metavar="TEXT", help="such as 'builtin.module(inline,func.func(cse))'")
    parser.add_argument("--compiler", choices=COMPILERS, default=WORKBENCH, help="whose passes the names mean")
    for switch, meaning in SWITCHES.items():
        parser.add_argument(f"--{switch}", action="store_true", help=meaning)

    # Passes are taken out first: their order matters, and listing them all would import them all.
    requests: list[Callable[..., list[Step]]] = []
    rest: list[str] = []
    words = iter(arguments)
    for word in words:
        flag, has_value, value = word.lstrip("-").partition("=")
        if not word.startswith("-") or word == "-":
            rest.append(word)
        elif flag in ("h", "help"):
            parser.epilog = _pass_listing()
            rest.append("--help")
        elif flag in ("o", "compiler"):
            rest += ["-o" if flag == "o" else "--compiler", value if has_value else next(words, "")]
        elif flag in ("p", "pass-pipeline"):
            requests.append(partial(expand, value if has_value else next(words, "")))
        elif flag in SWITCHES:
            rest += [] if value in ("false", "0") else [f"--{flag}"]
        else:
            requests.append(partial(_steps, flag, value))
    options, unknown = parser.parse_known_args(rest)
    try:
        steps = [step for request in requests for step in request(compiler=options.compiler)]
        steps = [_with_text_metadata(step) for step in steps] if options.tpu_compile_metadata_debug else steps
    except WorkbenchError as error:
        parser.error(error.message)
    if unknown:  # Only now, since they may be the values of a misspelt flag.
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return options, steps


def _steps(flag: str, options: str, compiler: str) -> list[Step]:
    if compiler == WORKBENCH and "." not in flag and flag not in PIPELINES and find_pass(flag) is None:
        raise unknown_name("pass or flag", flag, [*all_passes(), *PIPELINES, *SWITCHES, "pass-pipeline", "compiler"])
    return steps_named(flag, options, compiler=compiler)


def _with_text_metadata(step: Step) -> Step:
    pass_ = step.pass_
    if pass_.name != "tf-tpu-rewrite":
        return step
    return steps_named(pass_.name, "tpu-compile-metadata-debug=true", step.phase, pass_.compiler)[0]


def _pass_listing() -> str:
    lines = ["passes:"]
    for name, pass_class in all_passes().items():
        options = " ".join(f"{name}={spell_option(f.default)}" for name, f in option_fields(pass_class).items())
        lines += [f"  -{name}" + (f"='{options}'" if options else ""), f"      {pass_class.summary()}"]
    return "\n".join([*lines, "", "pipelines:", *(f"  -{name}" for name in PIPELINES)])
