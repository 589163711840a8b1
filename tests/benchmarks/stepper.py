"""The kernel's part of the stepper on a big module, and its saved page. Each is measured in a new process."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import workbench as wb
from tests.benchmarks.measuring import Figure

SECONDS_OF_READING = 3


def measure(module_path):
    for task in TASKS:
        command = [sys.executable, "-m", __name__, task, module_path]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]).stdout
        yield from (Figure(*figure) for figure in json.loads(printed))


def saved_page(trace):
    seconds, size = _saved(trace)
    yield Figure("The saved page: `save_html`, which first traces the device program", seconds, "s", 15)
    yield Figure("The saved page: its size", size / 1e6, "MB", 5)
    yield Figure("The saved page: peak memory of the process, loading and all tracing included", _peak() / 1e9, "GB", 1)


def saved_page_alone(trace):
    assert trace.programs
    yield Figure("The saved page: `save_html`, once the device program is traced", _saved(trace)[0], "s", 15)


def _saved(trace):
    with tempfile.TemporaryDirectory() as folder:
        path, began = Path(folder) / "trace.html", time.perf_counter()
        trace.save_html(path)
        return time.perf_counter() - began, path.stat().st_size


def _peak():
    """In bytes. `getrusage` would count the peak of the process that started this one."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status["VmHWM"].split()[0])


def first_graph(trace):
    ask = _asker(trace)
    ask("document", stage=0, layout="unified")
    ask("advance")
    time.sleep(SECONDS_OF_READING)
    yield Figure(f"The first graph, {SECONDS_OF_READING} s after the first paint", _graph_seconds(ask), "s", 0.5)


def graph_at_once(trace):
    yield Figure("A graph as the first paint, which waits for Graphviz", _graph_seconds(_asker(trace)), "s", None)


def _graph_seconds(ask):
    began = time.perf_counter()
    assert "<svg" in ask("graph", stage=0)["svg"]
    return time.perf_counter() - began


def steps(trace):
    """The questions are those of js/stepper.js, when steps follow each other with no pause."""
    ask, seconds = _asker(trace), []
    op = selection = list(trace.first.record.walk("tf.MatMul"))[-1].id
    ask("document", stage=0, layout="unified", selection=op)
    for stage in [number for number, stage in enumerate(trace) if number and not stage.is_idle]:
        began, former = time.perf_counter(), selection
        selection = ask("follow", op=op, start=0, goal=stage)
        for wanted in dict.fromkeys([former, selection]):
            ask("document", stage=stage, layout="unified", selection=wanted)
        seconds.append(time.perf_counter() - began)
    yield Figure("The longest step, following a selected op", max(seconds), "s", 0.3)
    yield Figure("The median of those steps", median(seconds), "s", None)


def _asker(trace):
    """Return a function that puts a question to a stepper as the browser does, and gives its answer."""
    stepper, replies = trace.widget(), []
    stepper.send = replies.append

    def ask(question, **details):
        stepper._answer(stepper, {"request_id": 0, "question": question, "details": details}, None)
        assert "answer" in replies[-1], replies[-1]
        return replies.pop()["answer"]

    return ask


TASKS = {task.__name__: task for task in (saved_page, saved_page_alone, first_graph, graph_at_once, steps)}

if __name__ == "__main__":
    print(json.dumps(list(TASKS[sys.argv[1]](wb.trace(wb.load(sys.argv[2]))))))
