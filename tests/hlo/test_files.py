"""HLO that people hold: text, protos and dump directories."""

import gzip
import os
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import workbench as wb
from tests.hlo.test_reading import TILED, entry
from workbench.ir import WorkbenchError
from workbench.ir.provenance import UntrustedError
from workbench.protos import HloProto
from workbench.xla import child

X = np.arange(24, dtype=np.float32).reshape(4, 6) / 24
TABLE = np.linspace(0, 1, 24, dtype=np.float32).reshape(6, 4)


def layer(x):
    return jnp.tanh(x.T + TABLE), x.sum()


def outputs(source, *inputs):
    return wb.trace(wb.load(source), inputs=inputs).run().outputs


def assert_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dump")
    flags = {"xla_dump_to": str(folder), "xla_dump_hlo_as_text": True, "xla_dump_hlo_as_proto": True}
    jax.jit(layer).lower(X).compile(flags | {"xla_dump_hlo_pass_re": ".*"})
    jax.jit(lambda x: -x).lower(X).compile(flags)
    return folder


def test_a_dump_is_a_trace_of_its_largest_module_and_then_the_others(dump):
    trace = wb.load(dump, X)
    assert (trace.first.name, trace.last.name) == ("input", "optimized-hlo") and trace["fusion"].diff.moved
    assert trace.first.phase.endswith("jit_layer") and trace.stages[-1].phase.endswith("lambda")
    assert_close(trace.run().outputs, layer(X))  # The table is whole only in the protos.
    assert "test_files.py" in repr(story := trace.history("hlo.tanh")) and "fusion" in story.events[-1].destination
    assert trace.check().ok


def test_a_file_that_a_crash_cut_short_is_left_out_of_a_dump(dump, tmp_path):
    shutil.copytree(dump, tmp_path, ignore=shutil.ignore_patterns("*.pb", "*after_optimizations*"), dirs_exist_ok=True)
    last = max(tmp_path.glob("*layer.0*.txt"))
    last.write_text(last.read_text()[:-40])
    trace = wb.load(tmp_path)
    assert [diagnostic.location.file for diagnostic in trace.first.diagnostics] == [str(last)]
    assert "fusion" in repr(trace)


@pytest.mark.parametrize("pattern", ["*layer.before_optimizations.hlo.pb", "*layer.cpu_after_optimizations.hlo.pb"])
def test_a_proto_is_known_by_its_content(dump, tmp_path, pattern):
    data = next(dump.glob(pattern)).read_bytes()
    (tmp_path / "whole.gz").write_bytes(gzip.compress(data))
    (tmp_path / "module.pb").write_bytes(HloProto.FromString(data).hlo_module.SerializeToString())
    assert str(wb.load(tmp_path / "module.pb")) == str(wb.load(data)) == str(wb.load(tmp_path / "whole.gz"))
    assert_close(outputs(tmp_path / "module.pb", X), layer(X))


def test_text_that_lost_a_constant_displays_but_does_not_run(dump):
    trace = wb.trace(wb.load(next(dump.glob("*layer.before_optimizations.txt"))), inputs=[X])
    assert "{...}" in str(trace.first) and "hlo.tanh" in repr(trace.history("hlo.tanh"))
    for action in trace.run, trace.check, lambda: trace.compile_for("cpu"):
        with pytest.raises(WorkbenchError, match=r"lost its values.*xla_dump_large_constants"):
            action()


def test_our_own_export_loads(tmp_path):
    trace = wb.trace(wb.parse(jax.jit(layer).lower(X).as_text()))
    (tmp_path / "exported").write_text(str(trace["export-hlo"]).replace("\n", "\r\n"))
    assert_close(outputs(tmp_path / "exported", X), layer(X))
    assert_close(outputs(wb.to_hlo(wb.load(trace["export-hlo"].proto)), X), layer(X))


def test_an_export_for_several_replicas_runs_on_as_many():
    text = """module attributes {mhlo.num_replicas = 3 : i32} {
      func.func @main(%x: tensor<f32>) -> tensor<3xf32> {
        %0 = stablehlo.reshape %x : (tensor<f32>) -> tensor<1xf32>
        %1 = "stablehlo.all_gather"(%0) {all_gather_dim = 0 : i64, replica_groups = dense<[[0, 1, 2]]> : tensor<1x3xi64>} : (tensor<1xf32>) -> tensor<3xf32>
        return %1 : tensor<3xf32>
      }
    }"""
    exported = wb.trace(wb.parse(text))["export-hlo"]
    for stage in exported, wb.trace(wb.parse(str(exported))).first:
        result = stage.run(np.float32(2))
        assert (result.outputs[0].tolist(), result.devices) == ([2, 2, 2], ("3 virtual CPU devices",))


def test_a_constant_keeps_the_sign_of_its_zeros():
    [values] = wb.trace(wb.parse(entry("c = f32[4] constant({-0, 0, -0.5, 1e-0})"))).run().outputs
    assert values.tobytes() == np.float32([-0.0, 0.0, -0.5, 1.0]).tobytes()


def test_optimized_hlo_is_reduced_to_the_instruction_that_matters(dump):
    module = wb.load(dump).last.module
    small = wb.reduce(module, lambda module: any(module.walk("hlo.tanh"))).module
    assert [op.name for op in small.walk() if op.results and op.name not in ("hlo.constant", "hlo.broadcast")] == [
        "hlo.tanh"
    ]
    inputs = [np.ones(argument.type.shape, np.float32) for argument in small.entry().arguments]
    assert_close(wb.trace(wb.parse(str(small)), inputs=inputs).run().outputs, [np.tanh(1)])


def test_a_tuple_parameter_takes_its_leaves():
    text = entry("p = (f32[], (f32[])) parameter(0)", "ROOT inner = (f32[]) get-tuple-element(p), index=1")
    assert wb.trace(wb.parse(text), inputs=[np.float32(1), np.float32(2)]).run().outputs == [2]


@pytest.mark.parametrize(
    ("source", "result", "expected"),
    [
        ("f32[4,6]{1,0}", "f32[6,4]{0,1}", X.T),
        ("f32[4,6]{0,1}", "f32[2,3,4]{2,1,0}", X.T.reshape(2, 3, 4)),
        ("f32[4,6]{1,0}", "f32[3,4,2]{0,2,1}", X.reshape(4, 2, 3).transpose(2, 0, 1)),
        ("f32[4,6]{1,0}", "u16[48]{0}", X.view(np.uint16).ravel()),
        ("f32[4,6]{1,0:T(8,128)}", "f32[6,4]{0,1:T(8,128)}", X.T),
    ],
)
def test_a_bitcast_means_what_its_layouts_say(source, result, expected):
    module = wb.parse(entry(f"x = {source} parameter(0)", f"y = {result} bitcast(x)"))
    np.testing.assert_array_equal(wb.trace(module, inputs=[X]).run().outputs[0], expected)


def test_a_stage_for_a_tpu_runs_on_the_cpu_unless_tiles_decide_its_values():
    x = np.linspace(-1, 1, 2048, dtype=np.float32).reshape(8, 256)
    result = wb.trace(wb.parse(TILED), inputs=[x]).run()
    assert result.devices == ("1 CPU device",)
    assert_close(result.outputs, [np.tanh(x).T])
    with pytest.raises(WorkbenchError, match="TPU's tiles"):
        wb.trace(wb.parse(TILED.replace("f32[256,8]{0,1:T(8,128)} bit", "f32[16,128]{1,0:T(8,128)} bit"))).run(x)


def test_an_unknown_custom_call_from_a_file_is_not_run(tmp_path):
    fused = 'f {\n p = f32[4,6] parameter(0)\n c = f32[4,6] custom-call(p), custom_call_target="write_file"\n}'
    (tmp_path / "a.hlo").write_text(entry("x = f32[4,6] parameter(0)", "y = f32[4,6] fusion(x), calls=f", before=fused))
    trace = wb.trace(wb.load(tmp_path / "a.hlo"), inputs=[X])
    for action in trace.run, trace.check, trace["export-hlo"].run:
        with pytest.raises(UntrustedError, match=r"a.hlo:3.*calls 'write_file'"):
            action()
    with pytest.raises(WorkbenchError, match=r"XLA cannot compile.*write_file"):
        wb.trace(wb.load(tmp_path / "a.hlo", trusted=True)).run(X)


def test_what_xla_refuses_is_an_error_at_the_instruction():
    text = entry("x = f32[4,6] parameter(0)", "wrong = f32[4,6] transpose(x), dimensions={1,0}")
    with pytest.raises(WorkbenchError, match=r"-:4:1: error: XLA cannot read this HLO"):
        wb.trace(wb.parse(text)).run(X)


def test_an_abort_is_an_error_and_the_next_call_works():
    with pytest.raises(WorkbenchError, match="XLA crashed: Aborted"):
        child.call(os.abort)
    assert child.call(os.getpid) != os.getpid()
