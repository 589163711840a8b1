"""Measure the workbench beside its peers. The status is 1 if a ratio misses its target."""

import argparse
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

from tests.benchmarks import compiling, scaling, starting, stepper, training
from tests.benchmarks.big_modules import NAMES, module_path
from tests.benchmarks.measuring import HEADER
from tests.browser.driving import CHROMIUM

ON_BIG_MODULES = {"parsing": compiling.parsing, "clustering": compiling.clustering, "memory": compiling.memory}
OTHERS = {
    "scaling": scaling.scaling,
    "chain": scaling.long_chain,
    "training": training.warm_step,
    "virtual-tpu": training.virtual_tpu_step,
    "start": starting.start_up,
}
PARTS = [*ON_BIG_MODULES, *OTHERS, "stepper", "mutation"]


def rows_of(part, ready):
    if part in OTHERS:
        yield from OTHERS[part]()
    else:
        for name in NAMES:
            yield from ON_BIG_MODULES[part](name.removesuffix("_train"), module_path(name, ready).read_text())


def report_stepper(path):
    if CHROMIUM is None:
        print("\nThe stepper is not measured: that needs Chromium on the PATH.")
        return
    print("\n| The stepper | Ours | Target |\n|---|---|---|")
    for row in stepper.measure(path.resolve()):
        print(f"| {' | '.join(row)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--modules", type=Path, metavar="FOLDER", help=f"holds {', '.join(NAMES)} as .mlir or .mlir.xz")
    options = parser.parse_args()
    print(f"Python {platform.python_version()}, JAX {version('jax')}, {os.cpu_count()} {platform.machine()} cores\n")
    print(HEADER)
    missed = 0
    for row in (
        row for part in options.only if part not in ("stepper", "mutation") for row in rows_of(part, options.modules)
    ):
        print(row, flush=True)
        missed += row.is_missed
    if "stepper" in options.only:
        report_stepper(module_path(NAMES[-1], options.modules))
    if "mutation" in options.only:
        from tests.benchmarks import mutation

        missed += mutation.main([])
    return int(missed > 0)


sys.exit(main())
