import jax
import numpy as np
import pytest

import workbench as wb
from tests.runtime.building import compile_op, module
from workbench.ir import WorkbenchError
from workbench.runtime import Runner, loading
from workbench.xla import hlo_text

X = np.eye(2, dtype=np.float32)
PRODUCT = """func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %0 = "tf.MatMul"(%x, %x) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %0 : tensor<2x2xf32>
}"""


def levels(legalized):
    products = legalized.walk("stablehlo.dot_general", "stablehlo.convolution")
    return [str(op.get("precision_config", ["DEFAULT"])[0]).split()[-1].rstrip(">") for op in products]


def host_module(**metadata):
    return module(f"""func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {{
      {compile_op(PRODUCT, **metadata)}
      %0 = "tf.TPUExecute"(%x, %key#1) : (tensor<2x2xf32>, $K) -> tensor<2x2xf32>
      return %0 : tensor<2x2xf32>
    }}""")


@pytest.mark.parametrize(("is_allowed", "level"), [(False, "HIGHEST"), (True, "DEFAULT")])
def test_tensorflows_switch_is_read_when_a_function_is_loaded(is_allowed, level):
    tf = pytest.importorskip("tensorflow")

    def program(x):
        return tf.einsum("ab,cb->ac", x @ x, x), tf.nn.conv2d(x[None, ..., None], x[..., None, None], 1, "SAME")

    tf.config.experimental.enable_tensor_float_32_execution(is_allowed)
    try:
        loaded = wb.load(program, X)
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(True)
    trace = wb.trace(wb.parse(str(loaded)), inputs=[X])
    assert levels(trace["xla-legalize-tf"].module) == [level] * 3
    assert ("highest" in hlo_text(trace["export-hlo"].proto)) != is_allowed


@pytest.mark.parametrize(
    ("operands", "callers", "level"),
    [
        ("FLOAT32", "bfloat16", "HIGHEST"),
        ("TENSOR_FLOAT32", None, "HIGH"),
        ("TENSOR_FLOAT32", "float32", "HIGHEST"),
        ("BFLOAT16", None, "DEFAULT"),
        ("DEFAULT", "BF16_BF16_F32_X3", "HIGH"),
    ],
)
def test_the_highest_request_holds(operands, callers, level):
    host = host_module(compile_options={"matrix_unit_operand_precision": operands})
    with jax.default_matmul_precision(callers):
        assert levels(wb.trace(host, [])["xla-legalize-tf"].module) == [level]


@pytest.mark.parametrize("form", ["host", "stand-in", "whole"])
def test_a_warm_runner_follows_the_callers_precision(form, monkeypatch):
    stage = wb.trace(host_module(), [])["xla-legalize-tf"]
    runner = {"host": Runner(host_module()), "stand-in": stage.runner(), "whole": Runner(stage.module)}[form]
    launched = []

    def run(program, arguments, original=loading.LoadedProgram.run):
        launched.extend(levels(program.instrumented.module))
        return original(program, arguments)

    monkeypatch.setattr(loading.LoadedProgram, "run", run)
    for precision in (None, "highest", None):
        with jax.default_matmul_precision(precision):
            assert runner.run([X]).outputs[0].tolist() == X.tolist()
    assert launched == ["DEFAULT", "HIGHEST", "DEFAULT"]


def test_an_unknown_precision_is_refused():
    text = f'module attributes {{workbench.matmul_precision = "utmost"}} {{ {PRODUCT} }}'
    with pytest.raises(WorkbenchError, match="'utmost', which is none of default, high, highest"):
        wb.trace(wb.parse(text), "xla-legalize-tf").last  # noqa: B018
