"""The wheel, installed outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]

USE = """
import sys
import numpy as np
import workbench as wb
from pathlib import Path
from workbench import examples
from workbench.cli import main
from workbench.cli.lab import TOUR, copy_notebooks

assert Path(wb.__file__).is_relative_to(Path.cwd()), wb.__file__
module = examples.load("dense")
Path("dense.mlir").write_text(str(module))
np.savez("in.npz", arg0=module.sample.inputs[0], arg1=module.sample.inputs[1])
assert main(["run", "dense.mlir", "--inputs", "in.npz", "--output", "out.npz"]) == 0
np.testing.assert_allclose(np.load("out.npz")["out0"], examples.expected("dense")[0][0], atol=1e-5)
wb.trace(module, "cse").save_html("page.html")
copy_notebooks(Path("notebooks"))
assert Path("notebooks", TOUR).exists() and "tensorflow" not in sys.modules
"""


def test_the_wheel_holds_all_that_it_needs(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    site = tmp_path / "site"
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-compile", "--target", site, wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    assert (site / "bin/workbench").exists()
    assert (site / "share/jupyter/labextensions/tpu-workbench/package.json").exists()
