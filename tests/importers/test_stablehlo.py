import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.interpreters import mlir

from workbench import parse
from workbench.importers.stablehlo import is_bytecode, read_bytecode
from workbench.ir import FileLocation, WorkbenchError, source_position
from workbench.xla import jaxlib

X = np.ones((2, 3, 3, 1), "float32")

MIXED = """module attributes {tf.versions = {producer = 1 : i32}} {
  func.func @main(%x: tensor<2xf32>, %v: tensor<!tf_type.resource<tensor<2xf32>>>) -> tensor<2xf32> {
    %0 = "tf.ReadVariableOp"(%v) {shape = #tf_type.shape<2>} : (tensor<!tf_type.resource<tensor<2xf32>>>) -> tensor<2xf32>
    %1 = stablehlo.add %x, %0 : tensor<2xf32>
    %2 = call @graph(%1) : (tensor<2xf32>) -> tensor<2xf32>
    return %2 : tensor<2xf32>
  }
  func.func private @graph(%x: tensor<2xf32>) -> tensor<2xf32> {
    %0 = tf_executor.graph {
      tf_executor.fetch %x : tensor<2xf32>
    }
    return %0 : tensor<2xf32>
  }
}
"""


@jax.jit
def model(x):
    features = jax.lax.conv_general_dilated(x, x[:, :, :1], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return jnp.sort(jax.lax.erf(features) + np.arange(200, dtype="float32").reshape(200, 1, 1, 1, 1), 1)


def names(module):
    return [op.name for op in module.walk()]


def test_what_jax_prints_survives_our_ir():
    lowered = model.lower(X)
    module = parse(lowered.as_text())
    assert {"stablehlo.convolution", "chlo.erf", "stablehlo.sort"} <= set(names(module))
    assert str(parse(str(module))) == str(module)
    assert jaxlib.to_mlir(module).operation.get_asm() == lowered.as_text()


def test_ops_keep_their_python_lines():
    (erf,) = parse(model.lower(X).as_text(debug_info=True)).walk("chlo.erf")
    assert source_position(erf.location).file == __file__


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_tensorflows_ops_may_be_mixed_in(line_end):
    module = parse("\ufeff" + MIXED.replace("\n", line_end), "dump.mlir", first_line=11)
    (read,), (add,), (fetch,) = (
        module.walk(name) for name in ("tf.ReadVariableOp", "stablehlo.add", "tf_executor.fetch")
    )
    assert read.operands[0].type.element.subtypes == (read.result.type,)
    assert (add.location, fetch.location) == (FileLocation("dump.mlir", 14, 10), FileLocation("dump.mlir", 20, 7))
    assert [function.symbol for function in module.functions] == ["main", "graph"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("add %x, %0", "add %x, %absent", "dump.mlir:4:28: error: .*undeclared"),
        ("stablehlo.add", "stablehlo.plus", "dump.mlir:4:10: error: .*stablehlo.plus"),
        ("stablehlo.add", "stablehlo.and", "dump.mlir:4:10: error: .*stablehlo.and"),
        ("stablehlo.add", "other.add", "dump.mlir:4:10: error: unknown op 'other.add'"),
        ("fetch %x", "fetch %y", "dump.mlir:10:7: error: %y is not defined"),
    ],
)
def test_errors_name_the_place(old, new, message):
    with pytest.raises(WorkbenchError, match=message):
        parse(MIXED.replace(old, new), "dump.mlir")


def test_bytecode_and_portable_artifacts():
    lowered, plain = model.lower(X), io.BytesIO()
    lowered.compiler_ir().operation.write_bytecode(plain)
    module = parse(lowered.as_text())
    assert str(read_bytecode(plain.getvalue())) == str(module)
    for data in jax.export.export(model)(X).mlir_module_serialized, mlir.module_to_bytecode(jaxlib.to_mlir(module)):
        assert is_bytecode(data)
        assert "stablehlo.convolution" in names(read_bytecode(data))
        with pytest.raises(WorkbenchError, match=r"cannot read cut\.mlirbc"):
            read_bytecode(data[: len(data) // 2], "cut.mlirbc")
    assert not is_bytecode(b"module {}")
