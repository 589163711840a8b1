"""Adding kernels, and what the compiler asks of them."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from scripts import generate_op_table
from tests.ops.single_ops import make_op, on_device, on_host
from tests.ops.table import f32, i32, ints
from workbench import WorkbenchError, parse
from workbench.ir import Symbol, parse_type
from workbench.ops.definition import SHAPE, VALUE, kernel
from workbench.ops.evaluate import evaluate, trace
from workbench.ops.infer import fold, infer_types
from workbench.ops.support import needs, require_kernels, why_not_compilable

pytestmark = pytest.mark.usefixtures("no_added_kernels")


def op_on(name, types, results=(f32,), functions="", **attributes):
    return make_op(name, [parse_type(f"tensor<{type_}>") for type_ in types.split()], results, attributes, functions)


def test_added_kernel_runs_compiles_and_gives_shapes():
    @kernel("tf.RepeatScaled", needs={"count": VALUE})
    def repeat_scaled(x, count, scale=1.0):
        return jnp.repeat(x, int(count)) * scale

    for run in (on_host, on_device):
        assert run("tf.RepeatScaled", np.float32([1, 2]), np.int32(2), scale=3.0)[0].tolist() == [3, 3, 6, 6]
    op = op_on("tf.RepeatScaled", "2xf32 i32")
    assert (needs(op), why_not_compilable(op)) == ({1: VALUE}, None)
    assert str(infer_types(op, {1: np.int32(3)})) == "[tensor<6xf32>]"
    assert infer_types(op, {}) is None


def test_registering_again_replaces_even_a_built_in_kernel():
    assert on_host("tf.Erf", np.float32(0))[0] == 0
    for offset in (1, 2):
        kernel("tf.Erf")(lambda x, offset=offset: x + offset)
        assert on_host("tf.Erf", np.float32(0))[0] == offset


def test_added_kernel_takes_a_list_or_starred_operands():
    @kernel("tf.Listed")
    def listed(values: list, scale):
        return sum(values) * scale

    kernel("tf.Starred")(lambda scale, *values: sum(values) * scale)
    assert on_host("tf.Listed", *ints(1, 2, 10))[0] == 30
    assert on_host("tf.Starred", *ints(10, 1, 2))[0] == 30


def test_mistakes_in_a_kernel_are_located_errors():
    with pytest.raises(WorkbenchError, match="needs 'axis', which is none of its parameters"):
        kernel("tf.Mine", needs={"axis": VALUE})(lambda x: x)
    with pytest.raises(WorkbenchError, match="full name"):
        kernel(lambda x: x)
    kernel("tf.Mine")(lambda x: (x, x))
    with pytest.raises(WorkbenchError, match="gives 2 results where the op has 1"):
        on_host("tf.Mine", ints(1))


def test_all_unsupported_ops_are_reported_at_once():
    module = parse("""func.func @main() {
        "tf.First"() : () -> ()
        "tf.PartitionedCall"() {f = @callee} : () -> ()
        "tf.First"() : () -> ()
        return
    }
    func.func private @callee() {
        "tf.Second"() : () -> ()
        return
    }
    func.func private @unused() {
        "tf.Third"() : () -> ()
        return
    }""")
    with pytest.raises(WorkbenchError, match=r"no kernel for tf\.First, tf\.Second;") as raised:
        require_kernels(module.entry(), handled=["tf.PartitionedCall"])
    notes = [(note.location.line, note.message) for note in raised.value.notes]
    assert notes == [(2, "'tf.First' is used 2 times, first here"), (8, "'tf.Second' is used once, here")]


@pytest.mark.parametrize(
    ("name", "types", "obstacle"),
    [
        ("tf.AddV2", "f32 f32", None),
        ("tf.Add", "!tf_type.string !tf_type.string", "works on strings, which XLA does not have"),
        ("tf.Identity", "!tf_type.qint8", None),
        ("tf.Identity", "!my.number", "works on !my.number, which XLA does not have"),
        ("tf.Where", "2xf32", "has a result whose shape depends on the data, and XLA needs shapes in advance"),
        ("tf.Print", "2xf32", "prints, an effect that only the host has"),
        ("tf.MatrixSquareRoot", "2x2xf32", "has a kernel only for the host, written in NumPy"),
        ("tf.Unheard", "f32", "has no kernel"),
    ],
)
def test_why_not_compilable(name, types, obstacle):
    assert why_not_compilable(op_on(name, types)) == obstacle


def test_needs():
    assert needs(op_on("tf.ConcatV2", "2xf32 2xf32 i32")) == {2: VALUE}
    assert needs(op_on("tf.ShapeN", "2xf32 2xf32", [i32, i32])) == {0: SHAPE, 1: SHAPE}
    sliced = "4x5xf32 2xi32 2xi32 2xi32"
    assert needs(op_on("tf.StridedSlice", sliced, begin_mask=1, end_mask=1, shrink_axis_mask=2)) == {3: VALUE}
    assert needs(op_on("tf.StridedSlice", sliced, begin_mask=1, shrink_axis_mask=2)) == {2: VALUE, 3: VALUE}


def test_tracing_names_the_operand_that_must_be_constant():
    op = op_on("tf.Reshape", "2xf32 1xi32")
    with pytest.raises(WorkbenchError, match="needs the value of its operand 'shape' at compile time"):
        jax.eval_shape(lambda *operands: trace(op, operands), np.zeros(2, f32), ints(2))


@pytest.mark.parametrize(
    ("name", "types", "constants", "attributes", "expected"),
    [
        ("tf.AddV2", "?x1x3xf32 ?x?xf32", {}, {}, "?x?x3"),
        ("tf.Reshape", "?x6xf32 3xi32", {1: ints(-1, 2, 3)}, {}, "?x2x3"),
        ("tf.Reshape", "*xf32 3xi32", {}, {}, "?x?x?"),
        ("tf.Sum", "?x6x2xf32 i32", {1: np.int32(-2)}, {"keep_dims": True}, "?x1x2"),
        ("tf.MatMul", "*xf32 4x?xf32", {}, {"transpose_b": True}, "?x4"),
        ("tf.Einsum", "?x7x8xf32 8x2x4xf32", {}, {"equation": "...c,cde->...de"}, "?x7x2x4"),
        ("tf.ConcatV2", "?x2xf32 5x3xf32 i32", {2: np.int32(1)}, {}, "5x5"),
        ("tf.GatherV2", "9x4xf32 ?x2xi32 i32", {2: np.int32(0)}, {}, "?x2x4"),
        ("tf.StridedSlice", "?x5x3xf32 1xi32 1xi32 1xi32", {}, {"shrink_axis_mask": 1}, "5x3"),
        ("tf.Conv2D", "?x9x?x3xf32 3x3x3x8xf32", {}, {"strides": [1, 2, 2, 1], "padding": "VALID"}, "?x4x?x8"),
        ("tf.ResourceGather", "!tf_type.resource<tensor<9x4xf32>> ?xi32", {}, {}, "?x4"),
    ],
)
def test_partly_known_shapes_stay_partly_known(name, types, constants, attributes, expected):
    assert str(infer_types(op_on(name, types, **attributes), constants)) == f"[tensor<{expected}xf32>]"


def test_operands_that_do_not_fit_infer_nothing():
    assert infer_types(op_on("tf.AddV2", "2xf32 3xf32"), {}) is None


def test_folding():
    assert fold(op_on("tf.Shape", "2x3xf32", [i32]), {})[0].tolist() == [2, 3]
    assert fold(op_on("tf.Rank", "?x3xf32", [i32]), {})[0] == 2
    assert fold(op_on("tf.Shape", "?x3xf32", [i32]), {}) is None
    assert fold(op_on("tf.FloorDiv", "i32 i32", [i32]), dict(enumerate(ints(-7, 2))))[0] == -4
    assert fold(op_on("tf.FloorDiv", "i32 i32", [i32]), dict(enumerate(ints(1, 0)))) is None
    assert fold(op_on("tf.RandomUniform", "1xi32"), {0: ints(2)}) is None
    assert fold(op_on("tf.Range", "i32 i32 i32", [i32]), dict(enumerate(ints(0, 2**30, 1)))) is None


def test_function_attribute_may_be_a_graph_with_control_flow():
    functions = """
    func.func private @larger(%a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> {
      %0 = tf_executor.graph {
        %less, %c0 = tf_executor.island wraps "tf.Less"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<i1>
        %chosen, %c1 = tf_executor.island(%c0) wraps "tf.If"(%less, %a, %b) {then_branch = @second, else_branch = @first, is_stateless = true} : (tensor<i1>, tensor<f32>, tensor<f32>) -> tensor<f32>
        tf_executor.fetch %chosen, %c1 : tensor<f32>, !tf_executor.control
      }
      return %0 : tensor<f32>
    }
    func.func private @first(%a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> { return %a : tensor<f32> }
    func.func private @second(%a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> { return %b : tensor<f32> }"""
    op = op_on("tf.XlaReduce", "3xf32 f32", functions=functions, dimensions_to_reduce=[0], reducer=Symbol("larger"))
    assert evaluate(op, [np.float32([1, 5, 2]), np.float32(0)])[0] == 5


def test_users_jax_settings_neither_matter_nor_change():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert on_host("tf.Igamma", np.ones((1, 1)), np.ones(1))[0][0, 0] == pytest.approx(1 - np.exp(-1), rel=1e-12)
    assert not jax.config.jax_enable_x64


def test_shape_arithmetic_does_not_import_jax():
    program = """
import sys, workbench
from workbench.ops.infer import fold
module = workbench.parse('func.func @f(%x: tensor<2xf32>) { %0 = "tf.Size"(%x) : (tensor<2xf32>) -> tensor<i32> return }')
print(fold(next(module.walk("tf.Size")), {})[0], "jax" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["2", "False"]


def test_op_table_is_current():
    assert Path(generate_op_table.OUTPUT).read_text() == generate_op_table.table(), "run scripts/generate_op_table.py"
