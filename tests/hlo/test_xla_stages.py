import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import workbench as wb
from workbench import examples
from workbench.dialects import hlo
from workbench.ir import WorkbenchError
from workbench.widgets.session import Session
from workbench.xla.devices import present_devices


def traced(function, *arguments):
    text = jax.jit(function).lower(*arguments).as_text(debug_info=True)
    return wb.trace(wb.parse(text), inputs=jax.tree.leaves(arguments))


def assert_gives(stage, expected):
    result = stage.run()
    for actual, wanted in zip([*result.outputs, *result.variables.values()], jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-6, err_msg=stage.name)


def train_step(weights, tokens):
    """An embedding, causal attention and a feed-forward layer, which learn to predict the next token."""

    def loss(weights):
        embedding, attention, dense = weights
        hidden = embedding[tokens[:, :-1]]
        scores = jnp.einsum("btd,bsd->bts", hidden @ attention, hidden)
        hidden += jax.nn.softmax(scores - 1e9 * (1 - np.tri(3, dtype=np.float32))) @ hidden
        logits = jnp.tanh(hidden @ dense) @ embedding.T
        return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(tokens[:, 1:], len(embedding))).sum()

    value, gradients = jax.value_and_grad(loss)(weights)
    return value, [weight - gradient for weight, gradient in zip(weights, gradients, strict=True)]


def test_every_stage_of_a_transformers_train_step_runs_and_agrees():
    chance = np.random.default_rng(0)
    weights = [chance.normal(0, 0.5, shape).astype(np.float32) for shape in [(5, 4), (4, 4), (4, 4)]]
    tokens = chance.integers(5, size=(2, 4), dtype=np.int32)
    trace, expected = traced(train_step, weights, tokens), jax.jit(train_step)(weights, tokens)
    trace.compile_for("cpu")
    stages = trace.programs[0].xla_stages
    assert {"algsimp", "layout-assignment", "fusion"} <= {stage.name for stage in stages}
    for stage in stages:
        assert_gives(stage, expected)


@pytest.fixture(scope="module")
def dense():
    trace = wb.trace(examples.load("dense"))
    return trace, trace.compile_for("cpu")[0]


def test_an_op_is_followed_down_to_its_fusion_and_back(dense):
    trace, compiled = dense
    assert trace.all_stages[-1].name == "optimized-hlo" and str(trace.all_stages[-1]) == compiled.hlo
    fusion = trace.history("tf.Relu").events[-1].destination
    assert fusion in compiled.fusions
    assert {"tf.Relu", "tf.BiasAdd"} & {event.op_name for event in trace.history(fusion).events} >= {"tf.Relu"}
    assert "programs.py" in repr(trace.history(fusion)).splitlines()[0]


def test_the_stepper_follows_an_op_into_the_box_of_its_fusion(dense):
    trace, _ = dense
    session, last = Session(trace), len(trace.all_stages) - 1
    maximum = session.follow(next(trace.first.record.walk("tf.Relu")).id, 0, last)
    fusion = trace.all_stages[last].fusions[maximum]
    assert f"cluster_{fusion.id}" in session.graph(last, selection=maximum)["svg"]
    assert session.search(last, "ir", hlo.instruction_name(fusion))
    assert "programs.py" in str(session.inspect(last, maximum))


def test_the_values_of_a_fused_instruction(dense):
    trace, _ = dense
    fused = trace.values("hlo.maximum", stage="optimized-hlo").value
    np.testing.assert_allclose(fused, trace.values("tf.Relu").value, rtol=1e-5)


def test_a_compilation_for_the_cpu_has_its_memory(dense):
    trace, compiled = dense
    assert compiled.memory.outputs == trace.run().outputs[0].nbytes and compiled.memory.capacity is None
    assert compiled.largest_buffers and "on cpu" in repr(trace.compile_for("cpu"))


@pytest.mark.parametrize("name", ["outside_compilation", "data_parallel_sgd", "spmd_split", "while_loop"])
def test_stages_run_inside_their_host_module(name):
    trace = wb.trace(examples.load(name))
    trace.compile_for("cpu")
    first, *_, last = trace.programs[0].xla_stages
    result = trace.first.run()
    for stage in first, last:
        assert_gives(stage, [*result.outputs, *result.variables.values()])


def test_lapack_and_branches_run_in_the_child():
    def function(x, index):
        return jnp.linalg.cholesky(x), jax.lax.switch(index, [jnp.sin, jnp.cos], x), jax.lax.top_k(x, 1)

    arguments = np.float32([[4, 1], [1, 3]]), np.int32(1)
    trace = traced(function, *arguments)
    trace.compile_for("cpu")
    assert_gives(trace["optimized-hlo"], function(*arguments))


SHARDED = """
import sys, jax, numpy as np
jax.config.update("jax_num_cpu_devices", 4)
mesh, split = jax.sharding.Mesh(np.array(jax.devices("cpu")), "i"), jax.sharding.PartitionSpec("i")
centred = jax.shard_map(lambda x: x - jax.lax.pmean(x, "i"), mesh=mesh, in_specs=split, out_specs=split)
function = jax.jit(lambda x: (2 * x, centred(x), x.sum()), in_shardings=jax.NamedSharding(mesh, split))
function.lower(np.zeros((4, 2), "f")).compile({"xla_dump_to": sys.argv[1], "xla_dump_hlo_as_text": True, "xla_dump_hlo_pass_re": "shardy.*"})
"""


def test_a_sharded_dump_runs_on_whole_arrays_before_and_after_partitioning(tmp_path):
    subprocess.run([sys.executable, "-c", SHARDED, tmp_path], check=True)
    x = np.arange(8, dtype=np.float32).reshape(4, 2)
    trace = wb.load(tmp_path, x)
    for stage in trace.first, trace["shardy-xla"], trace.last:
        assert_gives(stage, [2 * x, x - x.mean(0), x.sum()])
        assert stage.run().devices == ("4 virtual CPU devices",)
    with pytest.raises(WorkbenchError, match="one core's part"):
        wb.trace(trace.last.module).run(x[:1])


def test_without_a_gpu_that_target_is_refused(dense):
    if present_devices()["gpu"]:
        pytest.skip("there is a GPU")
    with pytest.raises(WorkbenchError, match="there is no GPU"):
        dense[0].compile_for("gpu")
