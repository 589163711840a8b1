"""Costs against XLA's own totals for the same function, and against counts made by hand."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import workbench as wb
from workbench import examples
from workbench.cli import main
from workbench.xla.targets.schedule import Schedule


def ones(*shape):
    return np.ones(shape, np.float32)


def traced(function, *arguments):
    return wb.trace(wb.load(jax.jit(function), *arguments))


def line(function, offset):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + offset}"


def two_layers(x, small, big):
    hidden = jnp.tanh(x @ small)
    return hidden @ big


LAYERS = ones(64, 32), ones(32, 128), ones(128, 512)
SMALL, BIG = 2 * 64 * 32 * 128, 2 * 64 * 128 * 512


@pytest.fixture(scope="module")
def layers():
    return traced(two_layers, *LAYERS)


def test_the_totals_are_those_of_xla(layers):
    stages = len(layers.all_stages)
    cost, compiled = layers.cost(), jax.jit(two_layers).lower(*LAYERS).compile()
    figures, memory = compiled.cost_analysis(), compiled.memory_analysis()
    assert (cost.flops, cost.transcendentals) == (SMALL + BIG, 64 * 128)
    assert (cost.flops, cost.bytes) == (figures["flops"], figures["bytes accessed"])
    assert cost.peak_bytes == memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    assert len(layers.all_stages) == stages
    assert "for cpu" in repr(cost)


def test_each_line_has_its_flops_and_its_memory(layers):
    cost = layers.cost()
    assert [(row.line, row.flops) for row in cost.by_line[:2]] == [
        (line(two_layers, 2), BIG),
        (line(two_layers, 1), SMALL),
    ]
    assert cost.by_op[0].op.id == layers.first.ops("stablehlo.dot_general")[1].id
    live = [(buffer.shape, buffer.op.name) for buffer in cost.live_at_peak if buffer.role != "argument"]
    assert live == [("f32[64,512]", "stablehlo.dot_general"), ("f32[64,128]", "stablehlo.tanh")]
    assert sum(buffer.bytes for buffer in cost.live_at_peak) == cost.schedule[cost.peak_step].live_bytes


def test_dots_that_xla_rewrites_keep_their_ops():
    def attention(q, k, v):
        scores = jnp.einsum("bthd,bshd->bhts", q, k)
        return jnp.einsum("bhts,bshe->bthe", jnp.tanh(scores), v)

    cost = traced(attention, ones(2, 16, 4, 8), ones(2, 16, 4, 8), ones(2, 16, 4, 32)).cost()
    products = 2 * 2 * 4 * 16 * 16
    assert [(row.op.name, row.line, row.flops) for row in cost.by_op[:2]] == [
        ("stablehlo.dot_general", line(attention, 2), products * 32),
        ("stablehlo.dot_general", line(attention, 1), products * 8),
    ]


def test_a_product_keeps_its_flops_when_a_transpose_is_folded_into_it():
    trace = traced(lambda a, b: (a @ b).T, ones(64, 32), ones(32, 128))
    assert (trace.cost().by_op[0].op.name, trace.cost().by_op[0].flops) == ("stablehlo.dot_general", SMALL)
    assert "stablehlo.dot_general" in {row.op.name for row in trace.profile(runs=1).by_op}


def test_both_halves_of_a_long_reduction_count_for_it():
    cost = traced(lambda x: jnp.exp(x).sum(1), ones(256, 512)).cost()
    assert {row.op.name: row.flops for row in cost.by_op if row.flops} == {"stablehlo.reduce": 256 * 511}


def test_a_library_function_counts_for_each_line_that_calls_it():
    def twice(x, y):
        first = jnp.var(x, axis=0)
        return first, jnp.var(y, axis=0)

    flops = {row.line: row.flops for row in traced(twice, ones(8, 64), ones(8, 64)).cost().by_line}
    assert min(flops[line(twice, 1)], flops[line(twice, 2)]) >= 8 * 64


def test_it_says_what_is_not_counted():
    def program(x):
        x = jax.lax.fori_loop(0, 7, lambda _, h: jnp.sin(h @ h), x)
        return jnp.linalg.cholesky(jax.lax.cond(x[0, 0] > 0, lambda: x @ x @ x, lambda: x @ x.T))

    cost = traced(program, ones(32, 32)).cost()
    assert sum(row.flops for row in cost.by_op if row.op.name == "stablehlo.dot_general") == 3 * 2 * 32**3
    assert all(one.role == "argument" for one in cost.buffers if one.op.name == "func.func" and one.bytes > 1000)
    for words in ("has 7", "branches", "lapack_spotrf"):
        assert words in " ".join(cost.not_counted)


def test_a_collective_has_its_bytes():
    cost = wb.trace(examples.load("data_parallel_sgd")).cost()
    assert {one.kind for one in cost.collectives} == {"all-reduce"}
    assert all(one.bytes == one.result_bytes > 0 and one.op.name.startswith("tf.") for one in cost.collectives)
    assert f"each of {cost.devices} devices" in cost.scope
    assert "ops on the host" in repr(cost)


def test_a_buffer_that_is_updated_in_place_counts_once():
    values = "".join(f" value: <1 {name} @0> (size=40,offset=0): f32[10]{{0}}\n" for name in "ab")
    ranges = "  0:a\n  1:b\n  2:c\n  3:d\n  a{}:0-1\n  b{}:1-2\n"
    assert Schedule.read([("40", ", preallocated-temp:", values)], ranges).live_bytes == [40, 40, 40, 0]


def test_compare_shows_the_change_of_cost(layers):
    comparison = layers.compare(traced(two_layers, *LAYERS[:2], ones(128, 256)))
    assert comparison.cost().flops == -BIG // 2
    assert f"{-BIG // 2:+,}" in repr(comparison)
    assert "cost" not in repr(layers.compare(layers))


def test_the_command_takes_optimized_hlo(tmp_path, capfd):
    (tmp_path / "f.hlo").write_text(jax.jit(two_layers).lower(*LAYERS).compile().as_text())
    assert main(["cost", str(tmp_path / "f.hlo")]) == 0
    assert any(row.startswith(f"{BIG:,}") and "hlo.dot" in row for row in capfd.readouterr().out.splitlines())


def test_a_dump_has_a_cost_and_a_profile(tmp_path):
    options = {"xla_dump_to": str(tmp_path), "xla_dump_hlo_as_text": True}
    jax.jit(lambda *arguments: two_layers(*arguments)).lower(*LAYERS).compile(options)
    trace = wb.load(tmp_path, *LAYERS)
    assert (trace.cost().by_op[0].op.name, trace.cost().by_op[0].flops) == ("hlo.dot", BIG)
    assert trace.cost().by_op[0].op.id in {row.op.id for row in trace.profile(runs=1).by_op}


def test_a_profile_times_each_op_of_a_loop_and_not_the_loop_again():
    def program(x):
        return jax.lax.fori_loop(0, 3, lambda _, h: jnp.sin(h @ h), x)

    for _ in range(2):  # The second trace has other ops for the same program.
        trace = traced(program, ones(128, 128))
        profile = trace.profile(runs=1)
        timed = {row.op.id for row in profile.by_op if row.seconds > 0}
        assert timed >= {op.id for op in trace.first.ops("stablehlo.dot_general", "stablehlo.sine")}
    assert "CPU" in repr(profile)


def test_a_profile_of_replicas_names_tensorflow_ops():
    assert "tf.MatMul" in {row.op.name for row in wb.trace(examples.load("data_parallel_sgd")).profile(runs=1).by_op}
