"""Reading, clustering and printing beside TensorFlow's C++, and the memory that stages take."""

import gc
import tracemalloc
from statistics import median

import workbench as wb
from tests.benchmarks.measuring import Row, timings
from workbench.passes.pipelines import CLUSTERING


def parsing(name, text):
    yield _beside_tensorflow(f"Parse and print {name}", lambda: str(wb.parse(text)), text, "", target=1)


def clustering(name, text):
    def ours():
        return str(wb.trace(wb.parse(text), CLUSTERING).last)

    yield _beside_tensorflow(f"Parse, cluster and print {name}", ours, text, CLUSTERING, target=1.25)


def _beside_tensorflow(work, ours, text, pipeline, target):
    import tensorflow as tf

    seconds = timings([ours, lambda: tf.mlir.experimental.run_pass_pipeline(text, pipeline)], rounds=3)
    return Row(work, *map(median, seconds), "s", target)


def memory(name, text):
    tracemalloc.start()
    module = wb.parse(text)
    parsed = _megabytes_held()
    trace = wb.trace(module)
    assert trace.last
    with_stages = _megabytes_held()
    tracemalloc.stop()
    yield Row(f"Memory of {name} and all its {len(trace)} stages", with_stages, parsed, "MB", 4)


def _megabytes_held():
    gc.collect()
    return tracemalloc.get_traced_memory()[0] / 1e6
