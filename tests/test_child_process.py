import os
import select
import subprocess
import sys

import pytest

# The task tells the test its pid, keeps the pipe that it did so through open, and then never lets go of Python's lock.
PARENT = """
import functools, sys
from workbench.child_process import ChildProcess
task = f"import os; pipe = open({sys.argv[1]!r}, 'w'); print(os.getpid(), file=pipe, flush=True); sum(range(10**11))"
ChildProcess(dict).call(functools.partial(exec, task))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the signal does not end a process")
def test_a_busy_child_ends_when_its_parent_is_killed(tmp_path):
    os.mkfifo(fifo := tmp_path / "alive")
    with subprocess.Popen([sys.executable, "-c", PARENT, fifo]) as parent, fifo.open() as alive:
        child = int(alive.readline())
        parent.kill()
        has_ended = bool(select.select([alive], [], [], 60)[0])
        if not has_ended:
            os.kill(child, 9)
        assert has_ended
