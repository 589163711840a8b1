"""One constant of 100 MB, from loading to the verdict of `check`. Each case runs in a new process."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import workbench as wb
from tests.benchmarks.measuring import Row
from tests.benchmarks.resident import Meter, in_new_process, report
from workbench.ir import Dense

SIDE = 5000
MEGABYTES = SIDE * SIDE * 4 / 1e6
MOST_SECONDS, MOST_TIMES_ITS_SIZE = 10, 5


def module_text(weights, *, in_cluster):
    """`tanh(x @ weights)`, for four rows."""
    row, matrix = f"tensor<4x{len(weights)}xf32>", Dense(weights)
    mark = '_tpu_replicate = "cluster"' * in_cluster
    placement = 'num_replicas = 1, num_cores_per_replica = 1, topology = "", device_assignment = []'
    options = 'step_marker_location = "STEP_MARK_AT_ENTRY", use_spmd_for_xla_partitioning = false'
    metadata = f'"tf.TPUReplicateMetadata"() {{{mark}, {placement}, {options}, allow_soft_placement = true}} : () -> ()'
    return f"""func.func @main(%x: {row}) -> {row} {{
      {metadata * in_cluster}
      %0 = "tf.Const"() <{{value = {matrix}}}> {{{mark}}} : () -> {matrix.type}
      %1 = "tf.MatMul"(%x, %0) {{{mark}}} : ({row}, {matrix.type}) -> {row}
      %2 = "tf.Tanh"(%1) {{{mark}}} : ({row}) -> {row}
      return %2 : {row}
    }}"""


def big_constant():
    peer = in_new_process(__name__, "tensorflow")
    for place in "unannotated", "in a TPU cluster":
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "constant.mlir")
            path.write_text(module_text(_arrays(SIDE)[0], in_cluster=place != "unannotated"))
            text = in_new_process(__name__, str(path), place)
        function = in_new_process(__name__, "function", place)
        for source, ours in ("text", text), ("a `tf.function`", function):
            work = f"A 100 MB constant from {source}, {place}"
            yield Row(f"{work}: load to verdict, beside the target", ours["seconds"], MOST_SECONDS, "s", 1)
            yield Row(f"{work}: peak memory, beside its size", ours["peak"], MEGABYTES, "MB", MOST_TIMES_ITS_SIZE)
        beyond = function["peak"] - function["traced"]
        yield Row("The same, beyond what TensorFlow's trace holds", beyond, MEGABYTES, "MB", MOST_TIMES_ITS_SIZE)
        yield Row("Its time, beside TensorFlow's first call", function["seconds"], peer["seconds"], "s", None)
        yield Row("Its peak memory, beside that call's", function["peak"], peer["peak"], "MB", None)


def _arrays(side):
    random = np.random.default_rng(0)
    weights = random.standard_normal((side, side), np.float32)
    weights /= np.float32(side**0.5)
    return weights, random.standard_normal((4, side), np.float32)


def _function(weights, in_cluster):
    import tensorflow as tf

    def layer(x):
        return tf.tanh(tf.matmul(x, weights))

    def on_a_tpu(x):
        return tf.compat.v1.tpu.rewrite(layer, [x])[0]

    return tf.function(on_a_tpu if in_cluster else layer)


def _to_verdict(source, x):
    trace = wb.trace(wb.load(source, x))
    [output] = trace.run().outputs
    assert trace.check().ok
    return output


def _measure(source, place="unannotated"):
    in_cluster, (small, row), (weights, x) = place != "unannotated", _arrays(16), _arrays(SIDE)
    expected, traced = np.tanh(x @ weights), 0
    if source == "tensorflow":
        _function(small, in_cluster)(row)
        meter = Meter()
        output = _function(weights, in_cluster)(x)
    elif source == "function":
        _to_verdict(_function(small, in_cluster), row)
        meter, function = Meter(), _function(weights, in_cluster)
        function.get_concrete_function(x)
        traced = meter.held()
        output = _to_verdict(function, x)
    else:
        assert wb.trace(wb.parse(module_text(small, in_cluster=in_cluster))).check(row).ok
        meter = Meter()
        output = _to_verdict(source, x)
    figures = {"seconds": meter.seconds(), "peak": meter.peak(), "traced": traced}
    np.testing.assert_allclose(output, expected, atol=1e-4)
    report(figures)


if __name__ == "__main__":
    _measure(*sys.argv[1:])
