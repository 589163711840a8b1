from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxlib.mlir.dialects import stablehlo

from tests.ops.single_ops import compile_together, make_op, on_host
from workbench import WorkbenchError
from workbench.dialects.tf import ShapeAttribute
from workbench.ir import Symbol, type_of
from workbench.ops.evaluate import evaluate
from workbench.ops.infer import infer_types
from workbench.ops.lazy_jax import on_host_device

ROWS = np.float32([[1, 2], [3, 4], [5, 6]])


def exported(shape, platforms):
    with on_host_device():
        argument = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), np.float32)
        function = jax.export.export(jax.jit(lambda x: jnp.sum(x, 0) / x.shape[0]), platforms=platforms)(argument)
    return {
        "module": bytes(function.mlir_module_serialized),
        "platforms": [name.upper() for name in platforms],
        "version": 9,
    }


@pytest.mark.parametrize(
    ("shape", "platforms"), [("3, 2", ["cpu"]), ("batch, 2", ["tpu"]), ("batch, 2", ["tpu", "cpu"])]
)
def test_module_runs_on_the_host(shape, platforms):
    assert on_host("tf.XlaCallModule", ROWS, **exported(shape, platforms))[0].tolist() == [3, 4]


def test_a_vague_result_gets_its_shape_from_the_module():
    attributes = exported("batch, 2", ["tpu"]) | {"Sout": [ShapeAttribute(None)]}
    op = make_op("tf.XlaCallModule", [type_of(ROWS)], [ROWS.dtype], attributes)
    assert [type_.shape for type_ in infer_types(op, {})] == [(2,)]


def test_module_for_other_shapes_is_refused():
    with pytest.raises(WorkbenchError, match=r"its main function has the type \(tensor<4x2xf32>\)"):
        on_host("tf.XlaCallModule", ROWS, **exported("4, 2", ["cpu"]))


@pytest.mark.parametrize("platform", ["CUDA", "ABACUS"])
def test_module_for_one_other_platform_is_refused(platform):
    run = partial(on_host, "tf.XlaCallModule", ROWS, **exported("3, 2", ["cpu"]) | {"platforms": [platform]})
    with pytest.raises(WorkbenchError, match=f"made for {platform}, not for cpu"):
        run()
    assert run(disabled_checks=["platform"])[0].tolist() == [3, 4]


def test_bytes_that_are_no_module_are_refused():
    with pytest.raises(WorkbenchError, match=r"'tf\.XlaCallModule' op .*cannot read its module"):
        on_host("tf.XlaCallModule", ROWS, module="nonsense", version=9)


def serialized(text):
    return bytes(stablehlo.serialize_portable_artifact_str(text, stablehlo.get_minimum_version()))


def test_a_module_calls_back_into_tensorflow_functions():
    module = serialized("""
        func.func @main(%token: !stablehlo.token, %x: tensor<3x2xf32>) -> (!stablehlo.token, tensor<3x2xf32>) {
          %0:2 = stablehlo.custom_call @tf.call_tf_function(%token, %x)
            {tf.backend_config = {called_index = 0, has_token_input_output = true}}
            : (!stablehlo.token, tensor<3x2xf32>) -> (!stablehlo.token, tensor<3x2xf32>)
          return %0#0, %0#1 : !stablehlo.token, tensor<3x2xf32>
        }""")
    square = """func.func private @square(%x: tensor<*xf32>) -> tensor<*xf32> {
      %0 = "tf.Square"(%x) : (tensor<*xf32>) -> tensor<*xf32>
      return %0 : tensor<*xf32>
    }"""
    attributes = {"module": module, "version": 9, "function_list": [Symbol("square")], "Sout": [ShapeAttribute([3, 2])]}
    op = make_op("tf.XlaCallModule", [type_of(ROWS)], [ROWS.dtype], attributes, square)
    for (result,) in evaluate(op, [ROWS]), *compile_together([(op, [ROWS])]):
        np.testing.assert_array_equal(result, ROWS**2)


def test_checks_can_be_disabled():
    module = serialized("""
        func.func @main(%platform: tensor<i32>, %x: tensor<?x2xf32>) -> tensor<i32> {
          %no = stablehlo.constant dense<false> : tensor<i1>
          stablehlo.custom_call @shape_assertion(%no) {error_message = "never", has_side_effect = true}
            : (tensor<i1>) -> ()
          return %platform : tensor<i32>
        }""")
    run = partial(on_host, "tf.XlaCallModule", ROWS, results=[np.int32], module=module, platforms=["TPU", "CUDA"])
    with pytest.raises(WorkbenchError, match="made for TPU, CUDA"):
        run()
    with pytest.raises(WorkbenchError, match="never"):
        run(disabled_checks=["platform"])
    assert run(disabled_checks=["platform", "shape_assertions"]) == [0]
