"""How soon `workbench opt` is done with a small file."""

import os
import subprocess
import sys
from functools import partial
from statistics import median

from tests.benchmarks.measuring import Row, timings
from tests.benchmarks.shapes import chain


def start_up():
    # Importing `workbench` here has set this, which would spare the command some of its work.
    as_in_a_shell = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    run = partial(subprocess.run, input=chain(20), text=True, stdout=subprocess.DEVNULL, check=True)
    ours = partial(run, [sys.executable, "-m", "workbench", "opt", "-tf-device-constant-sinking"], env=as_in_a_shell)
    seconds = timings([ours, partial(run, [sys.executable, "-c", "import jax"])], rounds=9, collects=False)
    yield Row("`workbench opt` on a small file, beside `import jax`", *map(median, seconds), "s", 0.4)
