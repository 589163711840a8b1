"""What each of the two processes of `test_distributed.py` does. It writes what it saw to a file of its own."""

import json
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np

import workbench as wb
from workbench.cli import main
from workbench.runtime import Runner

process, *command = sys.argv[1:]
assert main([*command, "--process-id", process, "--output", f"{process}.npz"]) == 0
seen = {}


def record(name, runner, inputs=4):
    with redirect_stdout(StringIO()) as printed:
        try:
            result = runner.run([np.float32([10**index, 1]) for index in range(inputs)])
            outcome = [output.astype(str).tolist() for output in result.outputs]
        except wb.WorkbenchError as error:
            outcome = str(error)
    seen[name] = {"outcome": outcome, "printed": sorted(printed.getvalue().splitlines())}


for name in "failing", "outside":
    trace = wb.trace(wb.load(f"{name}.mlir"))
    stages = {str(stage): stage for stage in trace} if name == "outside" else {"": trace.last}
    for number, stage in enumerate(stages.values()):
        record(f"{name} {number}", stage.runner("cpu"))
if Path("borrowed.mlir").exists():
    text = Path("borrowed.mlir").read_text().replace("PROCESS", process)
    record("borrowed", Runner(wb.parse(text)))
    record("deserted", Runner(wb.parse(text.replace("logs", "more"))), inputs=4 - int(process))
Path(f"{process}.json").write_text(json.dumps(seen))
