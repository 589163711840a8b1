"""Measure the workbench beside its peers. The status is 1 if a figure misses its target."""

import argparse
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

from tests.benchmarks import (
    big_constant,
    browser,
    call_depth,
    compiling,
    first_result,
    gpt2,
    scaling,
    starting,
    stepper,
    training,
)
from tests.benchmarks.big_modules import NAMES, module_path
from tests.benchmarks.measuring import HEADER
from tests.browser.driving import CHROMIUM

ON_BIG_MODULES = {"parsing": compiling.parsing, "clustering": compiling.clustering, "memory": compiling.memory}
OTHERS = {
    "first-result": first_result.first_result,
    "scaling": scaling.scaling,
    "chain": scaling.long_chain,
    "training": training.warm_step,
    "virtual-tpu": training.virtual_tpu_step,
    "start": starting.start_up,
    "constant": big_constant.big_constant,
    "calls": call_depth.call_depth,
}
WITH_OWN_TABLES = ("stepper", "browser", "mutation")
PARTS = [*ON_BIG_MODULES, *OTHERS, *WITH_OWN_TABLES]
ON_REQUEST = ["gpt2"]


def rows_of(part, options):
    if part == "gpt2":
        yield from gpt2.gpt2(options.model)
    elif part in OTHERS:
        yield from OTHERS[part]()
    else:
        for name in NAMES:
            yield from ON_BIG_MODULES[part](name.removesuffix("_train"), module_path(name, options.modules).read_text())


def report(header, rows):
    """Print a table, unless it has no rows, and return how many of them miss their targets."""
    missed = 0
    for number, row in enumerate(rows):
        print(row if number else f"\n{header}\n{row}", flush=True)
        missed += row.is_missed
    return missed


def report_browser(path):
    if CHROMIUM is None:
        print("\nThe stepper is not measured in a browser: that needs Chromium on the PATH.")
        return
    print("\n| The stepper in JupyterLab | Ours | Target |\n|---|---|---|")
    for row in browser.measure(path.resolve()):
        print(f"| {' | '.join(row)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parts = PARTS + ON_REQUEST
    parser.add_argument("--only", nargs="+", choices=parts, default=PARTS, metavar="PART", help=", ".join(parts))
    parser.add_argument("--model", default=gpt2.HUB_NAME, help="for gpt2: a name on huggingface.co, or a folder")
    parser.add_argument("--modules", type=Path, metavar="FOLDER", help=f"holds {', '.join(NAMES)} as .mlir or .mlir.xz")
    options = parser.parse_args()
    print(f"Python {platform.python_version()}, JAX {version('jax')}, {os.cpu_count()} {platform.machine()} cores")
    ratios = (part for part in options.only if part not in WITH_OWN_TABLES)
    missed = report(HEADER, (row for part in ratios for row in rows_of(part, options)))
    if "stepper" in options.only:
        figures = stepper.measure(module_path(NAMES[-1], options.modules).resolve())
        missed += report("| The stepper | Ours | Target |\n|---|---|---|", figures)
    if "browser" in options.only:
        report_browser(module_path(NAMES[-1], options.modules))
    if "mutation" in options.only:
        from tests.benchmarks import mutation

        missed += mutation.main([])
    return int(missed > 0)


sys.exit(main())
