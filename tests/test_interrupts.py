"""Ctrl-C during the first import of a large library."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest

from workbench.interrupts import deferred_interrupts, import_uninterrupted

INTERRUPTED_THEN_REPEATED = """
import signal, sys
import numpy as np, workbench as wb
from workbench import examples

library, statement = sys.argv[1:]
imported = []

def interrupt_midway(event, arguments):
    if event == "import" and arguments[0].startswith(library + "."):
        imported.append(arguments[0])
        if len(imported) == 40:
            signal.raise_signal(signal.SIGINT)

sys.addaudithook(interrupt_midway)
try:
    eval(statement)
except KeyboardInterrupt:
    print("interrupted", library in sys.modules, eval(statement))
"""
EXPAND = """func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %0 = "chlo.square"(%x) : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}"""


@pytest.mark.parametrize(
    ("library", "statement"),
    [
        ("jax", "wb.trace(examples.load('dense')).check().ok"),
        ("jax", f"wb.to_hlo(wb.parse({EXPAND!r})).HasField('hlo_module')"),
        ("tensorflow", "isinstance(wb.load(lambda x: x + x, np.float32(1)), wb.Module)"),
    ],
    ids=["check", "export", "load"],
)
def test_what_was_interrupted_works_the_next_time(library, statement):
    if find_spec(library) is None:
        pytest.skip(f"needs {library}")
    command = [sys.executable, "-c", INTERRUPTED_THEN_REPEATED, library, statement]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "interrupted True True\n", done.stderr


def test_an_interrupt_waits_for_the_outermost_block():
    handler, reached = signal.getsignal(signal.SIGINT), []
    with pytest.raises(KeyboardInterrupt), deferred_interrupts():
        with deferred_interrupts():
            signal.raise_signal(signal.SIGINT)
        reached.append("the end")
    assert reached and signal.getsignal(signal.SIGINT) is handler


def test_any_thread_can_import():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(import_uninterrupted, "signal").result() is signal
