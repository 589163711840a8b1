import linecache
import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from workbench import examples
from workbench.ir import source_position


@pytest.mark.parametrize("name", examples.names())
def test_an_example_gives_tensorflows_answers_at_every_stage(name):
    trace = wb.trace(examples.load(name))
    outputs, variables = examples.expected(name)
    result = trace.run(device="cpu")
    assert outputs and result.variables.keys() == variables.keys()
    for actual, expected in zip(
        [*result.outputs, *result.variables.values()], [*outputs, *variables.values()], strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, strict=True)
    report = trace.check(device="cpu")
    assert report.ok, report


@pytest.mark.parametrize(
    ("name", "op", "code"),
    [
        ("data_parallel_sgd", "tf.CrossReplicaSum", "tpu.cross_replica_sum(value)"),
        ("dense", "tf.Relu", "tf.nn.relu(x @ w)"),
        ("host_unique", "tf.Unique", "tf.unique(ids % 4)"),
    ],
)
def test_ops_point_at_their_line_of_the_shipped_source(name, op, code):
    position = source_position(next(examples.load(name).walk(op)).location)
    assert code in linecache.getline(position.file, position.line)


def test_the_stored_programs_name_no_directory():
    for name in examples.names():
        stored = wb.load(examples.DATA / f"{name}.mlir")
        files = {position.file for op in stored.walk() if (position := source_position(op.location))}
        assert files == {"programs.py"}


def test_variables_have_their_types():
    assert str(examples.load("variables").entry().arguments[3].type.element) == "!tf_type.resource<tensor<4xf32>>"


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(wb.WorkbenchError, match="did you mean 'two_clusters'"):
        examples.load("two_cluster")


def test_examples_and_dumps_load_without_tensorflow_or_jax():
    script = (
        "import sys, workbench as wb; from workbench import examples;"
        "examples.load('dense'); wb.load(examples.dump_directory());"
        "assert not {'tensorflow', 'jax'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
