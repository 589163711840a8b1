"""Random ops give TensorFlow's values where it has any, at every stage."""

import re

import numpy as np
import pytest

import workbench as wb
from tests.runtime.building import compile_op, module
from tests.runtime.test_distributed import free_address, side_by_side
from workbench.runtime import Runner

SEED = np.int32([3, -4])
UNIFORM = """func.func @main() -> tensor<4xf32> {
  %shape = "tf.Const"() {value = dense<4> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tf.RandomUniform"(%shape) : (tensor<1xi32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}"""


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def assert_same(actual, expected):
    for index, (ours, theirs) in enumerate(zip(actual, map(np.asarray, expected), strict=True)):
        assert ours.dtype == theirs.dtype
        if ours.dtype.kind in "iu":
            np.testing.assert_array_equal(ours, theirs, err_msg=f"output {index}")
        else:
            bound = {2: 2e-2, 4: 1e-5, 8: 1e-11}[ours.itemsize]
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), 0, bound, err_msg=f"output {index}")


def assert_as_tensorflow(function, *inputs):
    trace = wb.trace(wb.load(function, *inputs))
    for stage in (trace.first, trace.last):
        assert_same(stage.run().outputs, function(*inputs))
    assert "CPU" in trace.run().devices[0]
    return trace


def test_unseeded_draws_agree_within_a_job_and_differ_between_other_processes(tmp_path):
    script = f"""import sys, workbench as wb
from workbench.runtime import join_job
if sys.argv[1:]:
    join_job(sys.argv[1], 2, int(sys.argv[2]))
trace = wb.trace(wb.parse({UNIFORM!r}))
for stage in trace.first, trace.last:
    for _ in range(2):
        result = stage.runner().run()
        print("drawn", result.outputs[0].tobytes().hex(), result.devices)"""
    address = free_address()
    commands = [["-c", script, *arguments] for arguments in ([address, "0"], [address, "1"], [], [])]
    reports = side_by_side(commands, tmp_path)
    leader, follower, one, other = (re.findall(r"drawn (\w+)", report) for report in reports)
    assert leader == follower, reports
    assert len({*leader, *one, *other}) == 12, reports
    assert all("CPU" in report for report in reports)


def test_unseeded_draws_differ_between_runners_steps_and_replicas():
    text = f"""func.func @main() -> (tensor<4xf32>, tensor<4xf32>) {{
      {compile_op(UNIFORM, replicas=2)}
      %0:2 = tf_device.replicate {{n = 2 : i32}} {{
        %y = "tf.TPUExecute"(%key#1) : ($K) -> tensor<4xf32>
        tf_device.return %y : tensor<4xf32>
      }}
      return %0#0, %0#1 : tensor<4xf32>, tensor<4xf32>
    }}"""
    runners = [Runner(module(text)) for _ in range(2)]
    assert len({draw.tobytes() for runner in runners * 2 for draw in runner.run().outputs}) == 8


def test_seeded_ops_follow_tensorflows_streams_through_steps_branches_and_loops(tf):
    def uniform(seed2):
        return tf.raw_ops.RandomUniform(shape=[3], dtype=tf.float32, seed=1, seed2=seed2)

    def program(count):
        looped = tf.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, x + uniform(3)), (0, tf.zeros(3)))[1]
        chosen = tf.cond(count > 2, lambda: uniform(4), lambda: tf.zeros(3))
        classes = tf.raw_ops.Multinomial(logits=[looped], num_samples=9, seed=5, seed2=-6)
        return uniform(2), uniform(2), looped, chosen, classes

    function = tf.function(program).get_concrete_function(tf.TensorSpec([], tf.int32))
    expected = {count: function(tf.constant(count)) for count in (3, 1, 4)}
    trace = wb.trace(wb.load(function, np.int32(3)))
    assert "tf.RandomUniform" in str(trace["embedded-module"])
    for stage in (trace.first, trace.last, trace["export-hlo"]):
        for count, outputs in expected.items():
            assert_same(stage.run(np.int32(count)).outputs, outputs)
    assert trace.check().ok


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
def test_samples_under_jit_compile(tf, dtype):
    samplers = tf.random.stateless_uniform, tf.random.stateless_normal, tf.random.stateless_truncated_normal

    def program(seed):
        threefry = tf.random.stateless_normal([3, 4, 1], seed, dtype=dtype, alg="threefry")
        return [threefry, *(sampler([3, 5], seed, dtype=dtype) for sampler in samplers)]

    assert_as_tensorflow(tf.function(program, jit_compile=True), SEED)


def test_integers_classes_and_older_ops_under_jit_compile(tf):
    def program(seed, logits):
        wide = tf.cast(seed, tf.int64) * 2**31
        return (
            tf.random.stateless_uniform([5], seed, -3, 900, tf.int32),
            tf.random.stateless_uniform([5], wide, None, None, tf.int64),
            tf.random.stateless_categorical(logits, 1, seed),
            tf.random.stateless_categorical(logits, 50, seed),
            tf.raw_ops.StatelessRandomUniform(shape=[], seed=seed),
            tf.raw_ops.StatelessRandomNormal(shape=[3], seed=seed),
            tf.raw_ops.StatelessRandomUniformInt(shape=[3], seed=seed, minval=0, maxval=99),
        )

    assert_as_tensorflow(tf.function(program, jit_compile=True), SEED, np.float32([[0, 1, -np.inf], [2, 1, 0]]))


def test_generators_under_jit_compile(tf):
    generator, state = tf.random.Generator.from_seed(5), tf.Variable([-1, 2, 3], dtype=tf.int64)

    @tf.function(jit_compile=True)
    def program():
        philox = tf.constant(1, tf.int64)
        first = tf.raw_ops.StatefulStandardNormalV2(resource=state.handle, algorithm=philox, shape=[3, 3])
        second = tf.raw_ops.StatefulUniform(resource=state.handle, algorithm=philox, shape=[5])
        return first, second, generator.normal([3]), generator.uniform([2])

    report = wb.trace(wb.load(program)).check()
    assert report.ok, report
    assert report.baseline == "TensorFlow"


def test_one_function_inside_and_outside_jit_compile(tf):
    draw = tf.function(lambda seed: tf.random.stateless_uniform([3], seed, alg="philox"))

    @tf.function(jit_compile=True)
    def compiled(seed):
        return tf.cond(seed[0] > 0, lambda: draw(seed), lambda: tf.zeros(3))

    function = tf.function(lambda seed: (draw(seed), compiled(seed)))
    report = assert_as_tensorflow(function, SEED).check()
    assert report.ok, report
    assert not report.notes


def test_what_tensorflow_folds_before_xla_keeps_its_cpu_samples(tf):
    def program():
        sizes, algorithms = (2, 2, 3_000_000), ("philox", "auto_select", "philox")
        return [tf.random.stateless_uniform([n], [3, 4], alg=a)[:2] for n, a in zip(sizes, algorithms, strict=True)]

    function = tf.function(program, jit_compile=True)
    assert_same(wb.trace(wb.load(function), []).run().outputs, function())


def test_each_stream_on_the_host_moves_on_as_in_tensorflow(tf):
    @tf.function
    def program():
        samplers = tf.random.normal, tf.random.truncated_normal
        integers, order = tf.random.uniform([5], 0, 99, tf.int64, seed=1), tf.random.shuffle(tf.range(7), seed=2)
        return [integers, order, *(sampler([5], seed=3) for sampler in samplers)]

    first = wb.trace(wb.load(program), []).first
    for _ in range(3):
        assert_same(first.run().outputs, program())


def test_random_ops_on_manually_sharded_cores():
    program = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %own = "tf.XlaSpmdFullToShardShape"(%x) {manual_sharding = "{devices=[2]0,1}"} : (tensor<4xf32>) -> $T
      %shape = "tf.Const"() {value = dense<2> : tensor<1xi32>} : () -> tensor<1xi32>
      %noise = "tf.RandomUniform"(%shape) : (tensor<1xi32>) -> $T
      %sum = "tf.AddV2"(%own, %noise) : ($T, $T) -> $T
      %y = "tf.XlaSpmdShardToFullShape"(%sum) {manual_sharding = "{devices=[2]0,1}", full_shape = #tf_type.shape<4>}
        : ($T) -> tensor<4xf32>
      return %y : tensor<4xf32>
    }"""
    runner = Runner(
        module(f"""func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
      {compile_op(program, cores=2)}
      %y:2 = "tf_device.parallel_execute"() ({{
        %0 = "tf.TPUExecute"(%x, %key#1) : (tensor<4xf32>, $K) -> tensor<4xf32>
        tf_device.return %0 : tensor<4xf32>
      }}, {{
        %1 = "tf.TPUExecute"(%x, %key#2) : (tensor<4xf32>, $K) -> tensor<4xf32>
        tf_device.return %1 : tensor<4xf32>
      }}) : () -> (tensor<4xf32>, tensor<4xf32>)
      return %y#0 : tensor<4xf32>
    }}""")
    )
    first, second = (runner.run([[0, 1, 2, 3]]).outputs[0] for _ in range(2))
    assert np.floor(first).tolist() == [0, 1, 2, 3]
    assert (first != second).all()


def test_a_tpu_cluster_samples_as_xla_and_its_host_ops_do_not(tf):
    def draw(seed):
        return tf.random.stateless_normal([3], seed, alg="philox")

    def computation(seed):
        return draw(seed), draw(tf.constant(SEED)), tf.compat.v1.tpu.outside_compilation(draw, seed + 1) * 1.5

    loaded = wb.load(lambda seed: tf.compat.v1.tpu.rewrite(computation, [seed]), SEED)
    trace, compiled = wb.trace(wb.parse(str(loaded)), inputs=[SEED]), tf.function(draw, jit_compile=True)(SEED)
    assert_same(trace.run().outputs, [compiled, compiled, draw(SEED + 1) * 1.5])
    report = trace.check()
    assert report.ok, report


def test_float32_classes_need_no_float64_and_are_tensorflows(tf):
    logits = np.random.default_rng(0).normal(size=(1, 5000)).astype(np.float32)
    logits[0, 0] = 11  # The other classes are near the rounding error of a float32 total.
    function = tf.function(lambda logits, seed: [tf.random.stateless_categorical(logits, 3000, seed, tf.int32)])
    assert "f64" not in str(assert_as_tensorflow(function, logits, SEED)["xla-legalize-tf"])
    stateful = wb.trace(wb.load(lambda logits: tf.random.categorical(logits, 2), logits))
    assert "f64" not in str(stateful["xla-legalize-tf"])


@pytest.mark.filterwarnings("error")
def test_counters_wrap_without_a_warning():
    from workbench.ops.generators import Philox, advanced

    most = np.uint64(2**64 - 1)
    assert advanced(most, most, np.uint64(2), np) == (1, 0)
    assert (
        Philox(most, most, most, np).words(8)[4:].tolist()
        == Philox(most, most - most, most - most, np).words(4).tolist()
    )
