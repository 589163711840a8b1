import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import workbench as wb
from workbench import WorkbenchError
from workbench.xla import choose_devices

X = np.linspace(-1, 1, 32, dtype=np.float32).reshape(4, 8)
PARAMETERS = {"w": np.linspace(0, 1, 48, dtype=np.float32).reshape(8, 6), "b": (np.float32([1, 2, 3, 4, 5, 6]),)}


def step(parameters, x):
    loss, gradients = jax.value_and_grad(lambda p: jnp.mean(jnp.tanh(x @ p["w"] + p["b"][0]) ** 2))(parameters)
    return loss, jax.tree.map(lambda old, gradient: old - 0.1 * gradient, parameters, gradients)


def assert_same(outputs, expected):
    leaves = jax.tree.leaves(expected)
    assert len(outputs) == len(leaves)
    for actual, wanted in zip(outputs, leaves, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6, strict=True)


def assert_right(trace, expected):
    """Compiled, op by op and from our own HLO, and also as JAX computes it for `check`."""
    sample = trace.first.source.sample
    assert_same(trace.run().outputs, expected)
    assert_same(trace.first.runner(op_by_op=True).run(sample.inputs).outputs, expected)
    assert_same(trace["export-hlo"].run().outputs, expected)
    if sample.reference:
        assert_same(sample.reference(sample.inputs)[0], expected)


@pytest.mark.parametrize(
    "staged",
    [
        lambda f: jax.jit(f, donate_argnums=0),
        lambda f: jax.jit(f).trace(PARAMETERS, X),
        lambda f: jax.export.export(jax.jit(f), platforms=["tpu", "cuda", "cpu"])(PARAMETERS, X),
    ],
)
def test_every_stage_of_jax_loads_with_pytrees(staged):
    trace = wb.trace(wb.load(staged(step), PARAMETERS, X))
    assert trace.first.source.sample.reference
    assert_right(trace, step(PARAMETERS, X))
    assert_same(trace.run(PARAMETERS, 2 * X).outputs, step(PARAMETERS, 2 * X))
    assert f"test_jax.py:{step.__code__.co_firstlineno + 1}" in str(trace.history("stablehlo.tanh"))


def test_check_compares_with_jax():
    trace = wb.trace(wb.load(jax.jit(step), PARAMETERS, X))
    report = trace.check()
    assert report.ok and report.baseline == "JAX"
    assert not trace.edit("first", trace.first.text().replace("stablehlo.tanh", "stablehlo.sine")).check().ok


def test_static_unused_keyword_and_key_arguments():
    @partial(jax.jit, static_argnums=1, static_argnames="mode")
    def function(unused, power, scale, key, *, mode, shift):
        return jax.random.uniform(key, (3,)) ** power * scale + shift, jax.random.key_data(jax.random.fold_in(key, 1))

    arguments, keywords = (np.ones(2), 2, 3, jax.random.key(7)), {"mode": "fast", "shift": np.float64(0.5)}
    module = wb.load(function, *arguments, **keywords)
    assert [str(type_) for type_ in module.entry().signature.inputs] == [
        f"tensor<{type_}>" for type_ in ("2xf32", "i32", "2xui32", "f32")
    ]
    assert_right(wb.trace(module), function(*arguments, **keywords))


def test_a_transformed_function_needs_no_jit():
    assert_right(wb.trace(wb.load(jax.grad(lambda x: jnp.sin(x).sum()), X)), np.cos(X))


def test_specs_leave_the_inputs_to_the_run():
    trace = wb.trace(wb.load(jax.jit(jnp.sin), jax.ShapeDtypeStruct(X.shape, X.dtype)))
    with pytest.raises(WorkbenchError, match="without example values"):
        trace.run()
    assert_same(trace.run(X).outputs, np.sin(X))


def test_a_program_for_other_devices_has_no_reference():
    assert wb.load(jax.jit(jnp.sin).trace(X).lower(lowering_platforms=("tpu",))).sample.reference is None
    assert wb.load(jax.export.export(jax.jit(jnp.sin), platforms=["tpu"])(X)).sample.reference is None


def test_a_failure_to_trace_names_the_users_line():
    def function(x):
        return x @ x

    with pytest.raises(WorkbenchError, match="JAX cannot trace function") as caught:
        wb.load(jax.jit(function), X)
    assert f"test_jax.py:{function.__code__.co_firstlineno + 1}" in str(caught.value)


def test_a_function_that_lacks_its_jit_gets_advice():
    with pytest.raises(WorkbenchError, match=r"load jax\.jit of it"):
        wb.load(lambda x: jnp.sin(x), X)


def test_symbolic_shapes_follow_the_inputs(tmp_path):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2*b, 8"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: jnp.tanh(x).mean(0) + x.reshape(2, -1, 8)))(spec)
    expected = np.tanh(X).mean(0) + X.reshape(2, -1, 8)
    (tmp_path / "f.mlirbc").write_bytes(exported.mlir_module_serialized)
    for module in wb.load(exported), wb.parse(exported.mlir_module()):
        assert_right(wb.trace(module, inputs=[X]), expected)
    for source in exported, tmp_path / "f.mlirbc":
        assert_right(wb.trace(wb.load(source, X)), expected)
    with pytest.raises(WorkbenchError, match="shapes cannot be made static"):
        wb.trace(wb.load(exported), inputs=[X[:3]]).run()


def test_a_serialized_export_is_a_file(tmp_path):
    pytest.importorskip("flatbuffers")
    data = jax.export.export(jax.jit(step))(PARAMETERS, X).serialize()
    (tmp_path / "step.bin").write_bytes(data)
    assert_right(wb.trace(wb.load(tmp_path / "step.bin", PARAMETERS, X)), step(PARAMETERS, X))
    (tmp_path / "step.bin").write_bytes(data[:-200])
    with pytest.raises(WorkbenchError, match=r"step\.bin"):
        wb.load(tmp_path / "step.bin")


def test_a_sharded_step_runs_on_its_mesh():
    mesh = jax.sharding.Mesh(np.reshape(choose_devices(4, "cpu").members, (2, 2)), ("data", "model"))

    def on(*axes):
        return NamedSharding(mesh, PartitionSpec(*axes))

    def centred_step(parameters, x):
        rows = PartitionSpec("data")
        centre = jax.shard_map(
            lambda x: jnp.where(x > 0, x, jax.lax.pmean(x, "data")), mesh=mesh, in_specs=rows, out_specs=rows
        )
        return step(parameters, jax.lax.with_sharding_constraint(centre(x), on("data", "model")))

    sharded = jax.jit(centred_step, in_shardings=({"w": on(None, "model"), "b": on("model")}, on("data")))
    trace = wb.trace(wb.load(sharded, PARAMETERS, X))
    expected = step(PARAMETERS, np.where(X > 0, X, np.tile((X[:2] + X[2:]) / 2, (2, 1))))
    assert_right(trace, expected)
    assert trace.run().devices == ("4 virtual CPU devices",)
    trace.compile_for("cpu")
    assert "hlo.all_reduce" in {op.name for op in trace["spmd-partitioning"].diff.added.values()}
    for name in "shardy-xla", "spmd-partitioning":
        assert_same(trace[name].run().outputs, expected)
    assert trace.index("shardy-xla") < trace.index("spmd-partitioning")


WITHOUT_TENSORFLOW = """
import sys, jax, numpy as np, workbench as wb
jax.config.update("jax_num_cpu_devices", 4)
x = np.arange(8, dtype=np.float32).reshape(4, 2)
function = jax.pmap(lambda power, x: x**power - jax.lax.psum(x, "i"), "i", static_broadcasted_argnums=0)
trace = wb.trace(wb.load(function, 2, x))
result, report = trace.run(), trace.check()
np.testing.assert_array_equal(result.outputs[0], x**2 - x.sum(0))
assert report.ok and report.baseline == "JAX", report
assert "tensorflow" not in sys.modules
print(*result.devices)
"""


def test_pmap_in_a_process_without_tensorflow():
    done = subprocess.run([sys.executable, "-c", WITHOUT_TENSORFLOW], capture_output=True, text=True, check=False)
    assert done.stdout.startswith("4 ") and "GSPMD" not in done.stderr, done.stderr
