"""Ops that TensorFlow cannot run on their own, effects, and the errors that the host gives where TensorFlow does."""

import time

import numpy as np
import pytest

from tests.ops.single_ops import make_op, on_device, on_host
from tests.ops.table import f32, i32, ints
from workbench import WorkbenchError, parse
from workbench.dialects.tf import RESOURCE, VARIANT, ShapeAttribute
from workbench.ir import Dense, Opaque, TensorType, Type
from workbench.ops.context import Context
from workbench.ops.definition import Random
from workbench.ops.evaluate import evaluate
from workbench.ops.handles import OptionalValue, TensorList, Variable

HANDLE, LIST = TensorType((), RESOURCE), TensorType((), VARIANT)
REFERENCE = TensorType((2,), Type("!tf_type.f32ref"))


def floats(*values):
    return np.array(values, f32)


def text(value):
    return np.array(value, object)


class Transcript(Context):
    def __init__(self):
        super().__init__()
        self.lines = []

    def print(self, text, stream):
        self.lines.append((stream, text))


@pytest.mark.parametrize("name", ["tf.Const", "arith.constant"])
def test_constant(name):
    assert on_host(name, results=[i32], value=Dense(ints(1, 2)))[0].tolist() == [1, 2]


@pytest.mark.parametrize("spelling", ["dense_resource<__elided__>", 'opaque<"elided_large_const", "0xDEADBEEF">'])
def test_elided_constant_says_why_it_cannot_run(spelling):
    module = parse(
        f'func.func @f() {{ %0 = "tf.Const"() {{value = {spelling} : tensor<9xf32>}} : () -> tensor<9xf32> return }}'
    )
    with pytest.raises(WorkbenchError, match=r"1:.*elided when the module was printed"):
        evaluate(next(module.walk("tf.Const")), [])


def test_constant_tensor_list():
    metadata = r"\002\000\001\001" + r"\377" * 9 + r"\001\022\002\010\003"
    proto = rf'tftensor$dtype: DT_VARIANT tensor_shape {{ }} tensor_content: ",\n\026tensorflow::TensorList\022\022{metadata}"'
    (items,) = on_host("tf.Const", results=[LIST], value=Opaque(f'#tf_type<tensor_proto : "0x{proto.encode().hex()}">'))
    assert (items.items, items.dtype, items.element_shape, items.capacity) == ((None, None), f32, (3,), None)


@pytest.mark.parametrize(
    ("name", "hints"),
    [
        ("tf.RefIdentity", 0),
        ("tf.DebugIdentity", 0),
        ("tf.XlaClusterOutput", 0),
        ("tf.CopyToMesh", 0),
        ("tf.Relayout", 0),
        ("tf.CopyToMeshGrad", 1),
        ("tf.XlaSetBound", 1),
        ("tf.XlaRemoveDynamicDimensionSize", 1),
    ],
)
def test_marker_hands_on_its_operand(name, hints):
    operands = [floats(1, 2), *[np.int32(0)] * hints]
    assert on_host(name, *operands)[0] is operands[0]
    assert on_device(name, *operands)[0].tolist() == [1, 2]


@pytest.mark.parametrize("name", ["tf.NoOp", "tf.ControlTrigger"])
def test_op_without_results(name):
    assert on_host(name, results=[]) == []


@pytest.mark.parametrize("name", ["tf.Placeholder", "tf.PlaceholderV2"])
def test_placeholder_has_no_value(name):
    with pytest.raises(WorkbenchError, match="make it an argument"):
        on_host(name, results=[f32])


def test_fake_parameter_and_accumulation():
    assert on_host("tf.FakeParam", results=[f32], shape=ShapeAttribute([2, None]))[0].shape == (2, 0)
    assert on_host("tf.AccumulateNV2", floats(1), floats(2), floats(4))[0].tolist() == [7]


@pytest.mark.parametrize("run", [on_host, on_device])
def test_max_pool_with_explicit_padding(run):
    """TensorFlow has this only on GPUs."""
    x, padding = (
        floats(-1, -5, -2).reshape(1, 1, 3, 1),
        {"padding": "EXPLICIT", "explicit_paddings": [0] * 4 + [1, 0, 0, 0]},
    )
    (y,) = run("tf.MaxPool", x, ksize=[1, 1, 2, 1], strides=[1] * 4, **padding)
    (dx,) = run("tf.MaxPoolGrad", x, y, np.ones_like(y), ksize=[1, 1, 2, 1], strides=[1] * 4, **padding)
    assert (y.ravel().tolist(), dx.ravel().tolist()) == ([-1, -1, -2], [2, 0, 1])


def test_handles_with_one_name_share_a_variable():
    context = Context()
    first, second, other = (
        on_host("tf.VarHandleOp", results=[HANDLE], context=context, shared_name=n)[0] for n in "aab"
    )
    on_host("tf.AssignVariableOp", first, floats(5), results=[])
    assert on_host("tf.ReadVariableOp", second, results=[f32])[0].tolist() == [5]
    with pytest.raises(WorkbenchError, match="the variable b is not initialized"):
        on_host("tf.ReadVariableOp", other, results=[f32])
    on_host("tf.DestroyResourceOp", first, results=[])
    assert not on_host("tf.VarIsInitializedOp", second, results=[bool])[0]


def test_local_variables_are_new_each_time():
    op = make_op("tf.MlirLocalVarOp", [], [HANDLE])
    assert evaluate(op, [])[0] is not evaluate(op, [])[0]


@pytest.mark.parametrize("name", ["tf.Variable", "tf.VariableV2"])
def test_v1_variable_is_read_by_whatever_uses_it(name):
    (variable,) = on_host(name, results=[REFERENCE], shared_name="v")
    assert not on_host("tf.IsVariableInitialized", variable, results=[bool])[0]
    for assignment, value in (
        ("tf.Assign", floats(1, 2)),
        ("tf.AssignAdd", floats(5, 5)),
        ("tf.AssignSub", floats(0, 3)),
    ):
        (variable,) = on_host(assignment, variable, value, results=[REFERENCE])
    assert on_host("tf.Neg", variable, results=[f32])[0].tolist() == [-6, -4]


def test_update_is_a_pure_form_of_a_variable_op():
    operands = floats(1, 2), np.float32(0.5), floats(4, 4)
    wrapped = {"op": "tf.ResourceApplyGradientDescent", "variables": [0]}
    assert on_host("workbench.update", *operands, **wrapped)[0].tolist() == [-1, 0]
    assert operands[0].tolist() == [1, 2]


def test_printing_goes_through_the_context():
    context = Transcript()
    on_host("tf.PrintV2", text("größe".encode()), results=[], context=context, output_stream="stdout")
    assert on_host("tf.Print", floats(9), ints(1, 2, 3, 4), context=context, message="x=")[0].tolist() == [9]
    assert context.lines == [("stdout", "größe\n"), ("stderr", "x=[1 2 3...]\n")]


def test_printing_appends_to_a_file(tmp_path, capsys):
    for line in b"one", b"two":
        on_host("tf.PrintV2", text(line), results=[], output_stream=f"file://{tmp_path}/log")
    assert (tmp_path / "log").read_text() == "one\ntwo\n" and not capsys.readouterr().err
    with pytest.raises(WorkbenchError, match=r"cannot write to file://.*: No such file"):
        on_host("tf.PrintV2", text(b""), results=[], output_stream=f"file://{tmp_path}/missing/log")


def test_assert_shows_its_data():
    assert on_host("tf.Assert", np.True_, text(b"fine"), results=[]) == []
    with pytest.raises(WorkbenchError, match=r"assertion failed: \[too large:\] \[1.5 2\]"):
        on_host("tf.Assert", np.False_, text(b"too large:"), floats(1.5, 2), results=[])


def test_timestamp():
    before = time.time()
    assert before <= on_host("tf.Timestamp", results=[np.float64])[0] <= time.time()


def test_stateful_random_op_moves_on_and_repeats_with_its_seed():
    op = make_op("tf.RandomUniform", [TensorType((1,), Type("i32"))], [f32], {"seed": 7})
    runs = [[evaluate(op, [ints(4)], context)[0].tolist() for _ in range(2)] for context in (Context(), Context())]
    assert op.has(Random)
    assert runs[0] == runs[1]
    assert runs[0][0] != runs[0][1]


@pytest.mark.parametrize(
    ("name", "mean", "deviation"),
    [("tf.RandomUniform", 0.5, 12**-0.5), ("tf.RandomStandardNormal", 0, 1), ("tf.TruncatedNormal", 0, 0.8796)],
)
def test_compiled_random_op_has_its_distribution(name, mean, deviation):
    (samples,) = on_device(name, ints(20000), results=[f32])
    np.testing.assert_allclose([samples.mean(), samples.std()], [mean, deviation], atol=0.05)


def test_compiled_draws_stay_in_range():
    assert set(on_device("tf.RandomUniformInt", ints(500), np.int32(-1), np.int32(2))[0].tolist()) == {-1, 0, 1}
    assert set(on_device("tf.Multinomial", floats([0, -np.inf, 0]), np.int32(500), results=[i32])[0].flat) == {0, 2}
    (shuffled,) = on_device("tf.RandomShuffle", ints(*range(50)))
    assert sorted(shuffled) == list(range(50)) != shuffled.tolist()


THREE = floats(10, 20, 30)
REFUSALS = [
    ("tf.GatherNd", [THREE, ints([0], [-1])], {}, r"indices\[1\] = \[-1\] is outside the shape \[3\]"),
    ("tf.TensorScatterAdd", [THREE, ints([3]), floats(1)], {}, r"indices\[0\] = \[3\] is outside"),
    ("tf.UnsortedSegmentSum", [THREE, ints(0, 2, 1), np.int32(2)], {}, r"segment_ids\[1\] = 2 is not in \[0, 2\)"),
    ("tf.SegmentSum", [THREE, ints(1, 0, 0)], {}, "must rise"),
    ("tf.FloorDiv", [ints(1), ints(0)], {}, "division by zero"),
    ("tf.FloorMod", [ints(1), ints(0)], {}, "division by zero"),
    ("tf.Pow", [ints(2), ints(-1)], {}, "negative integer powers"),
    ("tf.AddV2", [THREE, floats(1, 2)], {}, r"failed on \(tensor<3xf32>, tensor<2xf32>\)"),
    ("tf.AddV2", [THREE], {}, r"has 1 operands, but takes \(x, y\)"),
    ("tf.Reshape", [THREE, ints(2, -1)], {}, "3 elements cannot be divided"),
    ("tf.Slice", [THREE, ints(2), ints(2)], {}, "does not fit"),
    ("tf.StridedSlice", [THREE, ints(3), ints(4), ints(1)], {"shrink_axis_mask": 1}, "index 3 is outside dimension 0"),
    ("tf.Sum", [THREE, ints(1)], {}, r"axis 1 is not in \[-1, 1\)"),
    ("tf.Range", [*ints(3, 0, 1)], {}, "does not lead from 3 to 0"),
    ("tf.Fill", [ints(-2), np.int32(1)], {}, "negative size"),
    ("tf.MatMul", [floats([1, 2]), floats([1, 2])], {}, "2 columns meets one with 1 rows"),
    ("tf.Einsum", [THREE, floats(1)], {"equation": "i,i->"}, "do not agree"),
    ("tf.MatrixInverse", [floats([1, 1], [1, 1])], {}, "Singular"),
    ("tf.MirrorPad", [THREE, ints([1, 1])], {}, "the attribute 'mode' is missing"),
    ("tf.EnsureShape", [THREE], {"shape": ShapeAttribute([None, 2])}, r"not the expected \[\?, 2\]"),
    ("tf.CheckNumerics", [floats(np.nan)], {"message": "loss"}, "loss: the tensor has NaN values"),
    ("tf.StringToNumber", [text(b"1x")], {}, '"1x" is not a number'),
    ("tf.SparseSoftmaxCrossEntropyWithLogits", [floats([1, 2]), ints(2)], {}, r"labels\[0\] = 2"),
    ("tf.AssignAddVariableOp", [Variable(THREE), floats(1)], {}, r"has the shape \[3\]"),
    ("tf.TensorListGetItem", [TensorList((None,), f32, None), *ints(0, -1)], {}, "never set"),
    ("tf.TensorListPushBack", [TensorList((THREE,), f32, None, capacity=1), THREE], {}, "full at 1"),
    ("tf.OptionalGetValue", [OptionalValue(None)], {}, "has no value"),
]


@pytest.mark.parametrize(("name", "operands", "attributes", "message"), REFUSALS, ids=[row[0] for row in REFUSALS])
def test_bad_operands_are_an_error_at_the_op(name, operands, attributes, message):
    with pytest.raises(WorkbenchError, match=f"'{name}' op .*{message}"):
        on_host(name, *operands, results=[f32], **attributes)


@pytest.mark.parametrize("run", [on_host, on_device])
def test_a_dummy_input_is_zeros(run):
    (zeros,) = run("tf.TPUDummyInput", results=[f32], shape=ShapeAttribute((2, 3)))
    np.testing.assert_array_equal(zeros, np.zeros((2, 3), f32), strict=True)


@pytest.mark.parametrize(
    ("given", "pattern", "expected"),
    [
        (b"abc", ".*", b"_"),
        (b"baac", "a*", b"_b_c_"),
        (b"ab", "|a", b"_a_b_"),
        (b"abc\n", "c$", b"abc\n"),
        (b"a\nb\n", "(?m)$", b"a_\nb_\n_"),
        (b"a$b", r"[$]|\$", b"a_b"),
        (b"ab\n", r"b\z|\n\z", b"ab_"),
        (b"a\vb c", r"\s", b"a\vb_c"),
        (b"a\vb c", r"[\S]", b"___ _"),
        (b"a1 \x01", "[[:cntrl:][:graph:]]", b"__ _"),
        (b"a:b", "[:alpha:]", b"__b"),
    ],
)
def test_regular_expressions_are_those_of_re2(given, pattern, expected):
    assert on_host("tf.StaticRegexReplace", text(given), pattern=pattern, rewrite="_")[0].item() == expected


def test_a_character_class_that_has_no_translation_is_refused():
    with pytest.raises(WorkbenchError, match=r"class \[:\^alpha:\] is not supported"):
        on_host("tf.StaticRegexReplace", text(b"a1"), pattern="[[:^alpha:]]", rewrite="_")
