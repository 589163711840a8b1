"""`workbench capture`. A script looks for a TPU here, so it runs only where there is no network at all."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import workbench as wb

OFFLINE = ["unshare", "-n"]
IS_OFFLINE_POSSIBLE = (
    shutil.which("unshare") and subprocess.run([*OFFLINE, "true"], capture_output=True).returncode == 0
)
pytestmark = [
    pytest.mark.skipif(not IS_OFFLINE_POSSIBLE, reason="needs unshare -n"),
    pytest.mark.skipif(find_spec("tensorflow") is None, reason="needs tensorflow"),
]

SCRIPT = """
import json, os, sys
import tensorflow as tf
from tensorflow.python.distribute.cluster_resolver import TPUClusterResolver
from settings import RATE

resolver = TPUClusterResolver(tpu="my-tpu", zone="some-zone")
tf.config.experimental_connect_to_cluster(resolver)
topology = tf.tpu.experimental.initialize_tpu_system(resolver)
strategy = tf.distribute.TPUStrategy(resolver)
table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1.0, 10.0]), 100.0)
writer = tf.summary.create_file_writer("logs")
with strategy.scope():
    total = tf.Variable(0.0)

def step(x):
    return total.assign_add(RATE * tf.distribute.get_replica_context().all_reduce("SUM", tf.reduce_sum(x))) + 0

@tf.function
def plain(x):
    return strategy.run(step, args=(x,)).values[0]

@tf.function
def train(batches):
    words = strategy.experimental_local_results(next(batches))
    rows = strategy.experimental_distribute_values_from_function(lambda own: table[words[own.replica_id_in_sync_group]])
    with writer.as_default():
        tf.summary.write("total", total, step=0)
    return strategy.run(step, args=(rows,)).values[0]

@tf.function
def epoch(dataset):
    for x in dataset:
        strategy.run(step, args=(x,))
    return total + 0

if __name__ == "__main__":
    batches = iter(strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices(list("abbc")).batch(2)))
    totals = [float(plain(tf.constant(1.0))), float(train(batches)), float(train(batches))]
    found = len(tf.config.list_logical_devices("TPU")), topology.num_tpus_per_task
    others = TPUClusterResolver.connect().master(), tf.distribute.TPUStrategy().num_replicas_in_sync
    print(json.dumps([sys.argv[1:], totals, found, others]))
    epoch(strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices([1.0, 2.0]).cache().shuffle(2).batch(2)))
    os.chdir("/")
    raise ValueError("the script's own mistake")
"""


def capture(folder, *arguments):
    source = f"import sys; sys.path.insert(0, {str(Path(wb.__file__).parents[1])!r}); from workbench.cli import main; sys.exit(main())"
    command = [*OFFLINE, sys.executable, "-c", source, "capture", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


def test_a_script_runs_as_it_stands_and_what_it_ran_can_be_run_again(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "train.py").write_text(SCRIPT)
    (tmp_path / "project" / "settings.py").write_text("RATE = 2.0")
    ran = capture(tmp_path, "--cores", "2", "project/train.py", "--cores", "-o", "x")
    assert ran.stdout, ran.stderr
    assert json.loads(ran.stdout) == [["--cores", "-o", "x"], [4, 26, 246], [2, 2], ["", 2]]
    assert ran.returncode == 1 and "ValueError: the script's own mistake" in ran.stderr
    assert "runpy" not in ran.stderr and "3 functions ran on 2 virtual CPU devices" in ran.stderr
    assert "not its inputs" not in ran.stderr, ran.stderr
    monkeypatch.chdir(tmp_path)
    for name, expected in (("0_plain", 4), ("1_train", 26), ("2_epoch", 252)):
        trace = wb.trace(wb.load(f"captured/{name}.mlir", trusted=True), inputs=f"captured/{name}.npz")
        np.testing.assert_array_equal(trace.run().outputs, [expected])


def test_a_missing_script_is_reported_before_anything_starts(tmp_path):
    ran = capture(tmp_path, "absent.py")
    assert (ran.returncode, ran.stderr) == (1, "error: cannot read absent.py: No such file or directory\n")
    assert not list(tmp_path.iterdir())
