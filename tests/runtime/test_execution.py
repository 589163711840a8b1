"""Compiled programs."""

import jax
import numpy as np
import pytest

from tests.runtime.building import compile_op, f32, module, outputs, run
from workbench.ir import WorkbenchError
from workbench.ops.handles import Variable
from workbench.runtime import Runner, device_programs

NEGATE = """func.func @main(%x: $D) -> $D {
  %0 = "tf.Neg"(%x) : ($D) -> $D
  return %0 : $D
}"""
SUM = """func.func @main(%x: $D) -> $D {
  %groups = "tf.Const"() {value = dense<[[0, 1]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
  %0 = "tf.CrossReplicaSum"(%x, %groups) : ($D, tensor<1x2xi32>) -> $D
  return %0 : $D
}"""
WITH_ID = """func.func @main(%x: $D) -> $D {
  %id = "tf.XlaReplicaId"() : () -> $I
  %float = "tf.Cast"(%id) : ($I) -> $F
  %0 = "tf.AddV2"(%x, %float) : ($D, $F) -> $D
  return %0 : $D
}"""
SHAPE = '%shape = "tf.Shape"(%a) : ($D) -> tensor<?xi64>'


def single(program=NEGATE, **options):
    return f"""func.func @main(%a: $D) -> $D {{
      {SHAPE}
      {compile_op(program, shapes=["%shape"], **options)}
      %0 = "tf.TPUExecute"(%a, %key#1) : ($D, $K) -> $D
      return %0 : $D
    }}"""


def pair(program):
    return f"""func.func @main(%a: $D, %b: $D) -> ($D, $D) {{
      {SHAPE}
      {compile_op(program, replicas=2, shapes=["%shape"])}
      %0:2 = tf_device.replicate([%a, %b] as %x: $D) {{n = 2 : i32}} {{
        %y = "tf.TPUExecute"(%x, %key#1) : ($D, $K) -> $D
        tf_device.return %y : $D
      }}
      return %0#0, %0#1 : $D, $D
    }}"""


@pytest.mark.parametrize("text", [False, True])
def test_a_program_runs_and_says_where(text):
    result = run(single(text=text), f32(1, 2), device="cpu")
    assert repr(result) == "Result(outputs=[f32[2]], on 1 CPU device)"
    assert result.outputs[0].tolist() == [-1, -2]
    events = [(event.lane, event.label) for event in result.timeline]
    assert events == [("host", "tf.Shape"), ("host", "tf._TPUCompileMlir"), ("cpu:0", "tf.TPUExecute")]


def test_each_shape_is_compiled_once():
    host, asked = module(single()), []
    runner = Runner(host, programs={device_programs(host)[0].op.id: asked.append})
    for size in (2, 3, 2, 3):
        assert runner.run([np.ones(size, np.float32)]).outputs[0].tolist() == [-1] * size
    assert [str(specialization.argument_types[0]) for specialization in asked] == ["tensor<2xf32>", "tensor<3xf32>"]


def test_device_programs_know_the_shapes_that_the_host_module_gives():
    (program,) = device_programs(module(single().replace("$D", "$T")))
    assert (str(program.declared_types), str(program.argument_types)) == ("(tensor<?xf32>,)", "(tensor<2xf32>,)")
    assert [op.name for op in program.module.entry().body.ops] == ["tf.Neg", "func.return"]


def test_a_program_is_specialized_on_a_value_that_decides_a_shape():
    program = """func.func @main(%n: $I) -> tensor<?xi32> {
      %one = "tf.Const"() {value = dense<1> : $I} : () -> $I
      %0 = "tf.Range"(%one, %n, %one) : ($I, $I, $I) -> tensor<?xi32>
      return %0 : tensor<?xi32>
    }"""
    runner = Runner(
        module(f"""func.func @main(%n: $I) -> tensor<?xi32> {{
      {compile_op(program)}
      %0 = "tf.TPUExecute"(%n, %key#1) : ($I, $K) -> tensor<?xi32>
      return %0 : tensor<?xi32>
    }}""")
    )
    assert [runner.run([n]).outputs[0].tolist() for n in (3, 4)] == [[1, 2], [1, 2, 3]]
    ((specialization,),) = runner.run([4]).specializations.values()
    assert specialization.constants == {0: 4}


def test_replicas_meet_in_one_launch():
    result = run(pair(SUM), f32(1, 2), f32(10, 20), device="cpu")
    np.testing.assert_equal(result.outputs, [[11, 22]] * 2)
    assert result.devices == ("2 virtual CPU devices",)


def test_replicas_of_different_sizes_run_separately_and_keep_their_numbers():
    assert outputs(pair(WITH_ID), f32(1, 2), f32(5)) == [[1, 2], [6]]


def test_replicas_cannot_add_up_values_of_different_sizes():
    with pytest.raises(WorkbenchError, match=r"needs one shape in all replicas, but gets \[2\] and \[1\]"):
        run(pair(SUM), f32(1, 2), f32(5))


def exported(program, edge=""):
    """As legacy export leaves it: only the order and the devices tell the replicas apart."""
    return f"""func.func @main(%a: $D, %b: $D) -> ($D, $D) {{
      {SHAPE}
      {compile_op(program, replicas=2, shapes=["%shape"])}
      %0:2 = tf_executor.graph {{
        %x, %c0 = tf_executor.island wraps "tf.TPUExecute"(%a, %key#1) {{device = "/device:TPU:5"}} : ($D, $K) -> $D
        %y, %c1 = tf_executor.island{edge} wraps "tf.TPUExecute"(%b, %key#1) {{device = "/device:TPU:2"}} : ($D, $K) -> $D
        tf_executor.fetch %x, %y, %c1 : $D, $D, !tf_executor.control
      }}
      return %0#0, %0#1 : $D, $D
    }}"""


def test_exported_replicas_are_numbered_in_the_order_written():
    assert outputs(exported(WITH_ID), f32(1), f32(5)) == [[1], [6]]


def test_independent_replicas_may_be_ordered_by_the_host():
    assert outputs(exported(NEGATE, "(%c0)"), f32(1), f32(5)) == [[-1], [-5]]


@pytest.mark.parametrize("program", [SUM, WITH_ID])
def test_replicas_that_need_the_others_may_not(program):
    with pytest.raises(WorkbenchError, match="TPUExecute' op waits for the other execute ops"):
        run(exported(program, "(%c0)"), f32(1), f32(5))


def test_a_compile_error_names_the_op_and_arrives_through_the_assert():
    program = """func.func @main(%x: $D) -> $D {
      %0 = "tf.Homemade"(%x) : ($D) -> $D loc("model.py":12:3)
      return %0 : $D
    }"""
    with pytest.raises(WorkbenchError, match=r"(?s)^model.py:12:3: error: .*tf.Homemade.*TPUCompileSucceededAssert"):
        run(single(program), f32(1))


def test_corrupt_metadata_is_an_error_at_the_compile_op():
    with pytest.raises(WorkbenchError, match=r"test.mlir:3:.*not a TPUCompileMetadataProto"):
        run(single().replace('metadata = "', 'metadata = "\\FF\\FF'), f32(1))


def test_a_device_that_is_not_there_is_an_error():
    if any(device.platform == "tpu" for device in jax.devices()):
        pytest.skip("there is a TPU")
    with pytest.raises(WorkbenchError, match="there is no TPU: JAX has only"):
        Runner(module(single()), device="tpu")


def test_variables_stay_on_the_device_and_earlier_results_stay_readable():
    program = """func.func @main(%x: $T, %v: $T {tf.aliasing_output = 1 : i64}) -> ($T, $T) {
      %0 = "tf.AddV2"(%x, %v) : ($T, $T) -> $T
      return %v, %0 : $T, $T
    }"""
    runner = Runner(
        module(f"""func.func @main(%x: $T, %v: $R) -> $T {{
      {compile_op(program)}
      %0 = "tf.TPUExecuteAndUpdateVariables"(%x, %v, %key#1) {{device_var_reads_indices = [1], device_var_updates_indices = [1]}} : ($T, $R, $K) -> $T
      return %0 : $T
    }}""")
    )
    variable = Variable(f32(0, 0))
    results = [runner.run([f32(1, 2), variable]) for _ in range(3)]
    assert isinstance(variable.value, jax.Array)
    assert [result.variables[1].tolist() for result in results] == [[1, 2], [2, 4], [3, 6]]
    assert results[2].outputs[0].tolist() == [2, 4]


def test_the_launch_func_form_passes_handles():
    program = """func.func @main(%v: $R, %x: $T) -> $T {
      "tf.AssignAddVariableOp"(%v, %x) : ($R, $T) -> ()
      return %x : $T
    }"""
    text = f"""func.func @main(%v: $R, %x: $T) -> $T {{
      %shape = "tf.Shape"(%v) : ($R) -> tensor<?xi64>
      {compile_op(program, shapes=["%shape"])}
      %0 = "tf.TPUExecute"(%v, %x, %key#1) : ($R, $T, $K) -> $T
      return %0 : $T
    }}"""
    assert run(text, f32(1, 2), f32(10, 20)).variables[0].tolist() == [11, 22]


def test_padding_maps_cut_arguments():
    program = """func.func @main(%x: tensor<3xf32>, %n: $I) -> $F {
      %axis = "tf.Const"() {value = dense<0> : $I} : () -> $I
      %0 = "tf.Mean"(%x, %axis) : (tensor<3xf32>, $I) -> $F
      return %0 : $F
    }"""
    text = f"""func.func @main(%x: tensor<3xf32>, %n: $I) -> $F {{
      {compile_op(program, padding_maps=[{"padding_arg_index": 1}])}
      %0 = "tf.TPUExecute"(%x, %n, %key#1) : (tensor<3xf32>, $I, $K) -> $F
      return %0 : $F
    }}"""
    assert outputs(text, f32(1, 2, 99), 2) == [1.5]


SHARDED = """func.func @main(%x: tensor<3xf32>, %scale: $F) -> (tensor<3xf32>, $F) {
  %axis = "tf.Const"() {value = dense<0> : $I} : () -> $I
  %0 = "tf.Mul"(%x, %scale) : (tensor<3xf32>, $F) -> tensor<3xf32>
  %1 = "tf.Sum"(%0, %axis) : (tensor<3xf32>, $I) -> $F
  return %0, %1 : tensor<3xf32>, $F
}"""


@pytest.mark.parametrize("is_evaluated", [False, True])
def test_cores_take_uneven_tiles_and_values_of_their_own(is_evaluated):
    tiled = "{devices=[2]1,0}"
    host = module(f"""func.func @main(%a: $T, %b: $T, %s: $F) -> ($T, $T, $F) {{
      {compile_op(SHARDED, cores=2, shardings=[tiled, "{maximal device=0}"], result_shardings=[tiled, "{maximal device=1}"])}
      %0:3 = "tf_device.parallel_execute"() ({{
        %y = "tf.TPUExecute"(%b, %s, %key#1) : ($T, $F, $K) -> $T
        tf_device.return %y : $T
      }}, {{
        %y:2 = "tf.TPUExecute"(%a, %key#2) : ($T, $K) -> ($T, $F)
        tf_device.return %y#0, %y#1 : $T, $F
      }}) : () -> ($T, $T, $F)
      return %0#1, %0#0, %0#2 : $T, $T, $F
    }}""")
    programs = {device_programs(host)[0].op.id: module(SHARDED)} if is_evaluated else None
    head, tail, total = Runner(host, programs=programs).run([f32(1, 2), f32(3, 99), 2.0]).outputs
    assert (head.tolist(), tail[0], total) == ([2, 4], 6, 12)


def test_replicas_of_several_cores_return_their_tiles():
    tiled, whole = "{devices=[2]0,1}", "{replicated}"
    core = """%y:2 = "tf.TPUExecute"(TILE, %scale, KEY) : ($T, $F, $K) -> ($T, $F)
      tf_device.return %y#0 : $T"""
    text = f"""func.func @main(%a: $T, %b: $T, %s: $F, %t: $F) -> ($T, $T, $T, $T) {{
      {compile_op(SHARDED, replicas=2, cores=2, shardings=[tiled, whole], result_shardings=[tiled, whole])}
      %0:4 = tf_device.replicate([%s, %t] as %scale: $F) {{n = 2 : i32}} {{
        %tiles:2 = "tf_device.parallel_execute"() ({{
          {core.replace("TILE", "%a").replace("KEY", "%key#1")}
        }}, {{
          {core.replace("TILE", "%b").replace("KEY", "%key#2")}
        }}) : () -> ($T, $T)
        tf_device.return %tiles#0, %tiles#1 : $T, $T
      }}
      return %0#0, %0#2, %0#1, %0#3 : $T, $T, $T, $T
    }}"""
    tiles = np.reshape(outputs(text, f32(1, 2), f32(3, 0), 2.0, 10.0), (2, 4))
    assert tiles[:, :3].tolist() == [[2, 4, 6], [10, 20, 30]]


MIXED = """func.func @main(%x: $T) -> $T {
  %0 = "tf.Square"(%x) : ($T) -> $T
  %1 = "stablehlo.all_reduce"(%0) ({
  ^bb0(%a: $F, %b: $F):
    %c = "stablehlo.add"(%a, %b) : ($F, $F) -> $F
    "stablehlo.return"(%c) : ($F) -> ()
  }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : ($T) -> $T
  %2 = "stablehlo.negate"(%1) : ($T) -> $T
  return %2 : $T
}"""


def test_a_stand_in_with_tf_ops_is_evaluated_op_by_op():
    host, seen = module(pair(SUM)), {}
    runner = Runner(host, programs={device_programs(host)[0].op.id: module(MIXED)})
    result = runner.run([f32(1, 2), f32(3, 4)], lambda op, replica, values: seen.update({(op.name, replica): values}))
    np.testing.assert_equal(result.outputs, [[-10, -20]] * 2)
    assert (seen["tf.Square", 1][0].tolist(), result.devices) == ([9, 16], ("host",))


@pytest.mark.parametrize("as_hlo", [False, True])
def test_a_stablehlo_or_hlo_stand_in_is_compiled_as_it_is(as_hlo):
    from workbench.xla import to_hlo

    host = module(pair(SUM))
    stand_in = module(MIXED.replace('"tf.Square"(%x)', '"stablehlo.abs"(%x)'))
    runner = Runner(
        host, device="cpu", programs={device_programs(host)[0].op.id: to_hlo(stand_in) if as_hlo else stand_in}
    )
    result = runner.run([f32(-1, 2), f32(3, 4)])
    np.testing.assert_equal(result.outputs, [[-4, -6]] * 2)
    assert result.devices == ("2 virtual CPU devices",)


@pytest.mark.parametrize("type_", ["$T", "$D"])
def test_a_stablehlo_module_runs_as_the_entry(type_):
    text = f"""func.func @double(%x: {type_}) -> {type_} {{
      %0 = "stablehlo.add"(%x, %x) : ({type_}, {type_}) -> {type_}
      return %0 : {type_}
    }}"""
    assert repr(run(text, f32(1, 2), device="cpu")) == "Result(outputs=[f32[2]], on 1 CPU device)"
    assert outputs(text, f32(1, 2)) == [[2, 4]]
