"""`tf-shape-inference`: beside TensorFlow's own pass, and alone where that one is wrong."""

import sys
from importlib.util import find_spec

import pytest

import workbench as wb
from tests.helpers import transformed
from tests.passes.simplification import test_prove_shapes as programs
from tests.passes.simplification.test_prove_shapes import ANY, BOOL, INT, INTS, X, call, const, loop, main, unary
from workbench.ir import WorkbenchError

PASS = "tf-shape-inference"
LIST, VARIABLE = f"tensor<!tf_type.variant<{ANY}>>", f"tensor<!tf_type.resource<{ANY}>>"
needs_tensorflow = pytest.mark.skipif(
    not find_spec("tensorflow") or sys.platform != "linux", reason="needs TensorFlow on Linux"
)


def results(text, pipeline=PASS):
    return programs.results(text, pipeline, PASS)


def pushing(*items):
    body = const("any", -1) + f'%l0 = "tf.EmptyTensorList"(%any, %any) : ({INT}, {INT}) -> {LIST}'
    for index, (name, type_) in enumerate(items):
        body += f' %l{index + 1} = "tf.TensorListPushBack"(%l{index}, %{name}) : ({LIST}, {type_}) -> {LIST}'
    body += f' %r = "tf.TensorListGetItem"(%l{len(items)}, %any, %any) : ({LIST}, {INT}, {INT}) -> {ANY}'
    return main(body, ", %y: tensor<4x3xf32>")


def choosing(other):
    yields = f'({{ "tf.Yield"(%x) : ({X}) -> () }}, {{ "tf.Yield"(%y) : ({other}) -> () }})'
    return main(f'%r = "tf.IfRegion"(%p) {yields} {{is_stateless = true}} : ({BOOL}) -> {ANY}', f", %y: {other}")


def scaling(factor):
    return main(const("k", factor, "tensor<f32>") + f'%r = "tf.Mul"(%k, %x) : (tensor<f32>, {X}) -> {X}', returns=X)


HANDLE = f'%v = "tf.VarHandleOp"() {{container = "", shared_name = "v"}} : () -> {VARIABLE}'
READ = f'%r = "tf.ReadVariableOp"(%v) : ({VARIABLE}) -> {ANY}'
ASSIGN = f'"tf.AssignVariableOp"(%v, %x) : ({VARIABLE}, {X}) -> ()'
SAME = {
    "one caller": (main(call("r", "x", X)) + unary("f", visibility=""), "2x3xf32"),
    "callers that agree": (main(call("q", "x", X) + call("r", "x", X)) + unary("f"), "2x3xf32"),
    "callers that differ": (
        main(call("q", "y", "tensor<2x7xf32>") + call("r", "x", X), ", %y: tensor<2x7xf32>") + unary("f"),
        "*xf32",
    ),
    "branches that agree": (choosing(X), "2x3xf32"),
    "branches that differ": (choosing("tensor<4x3xf32>"), "*xf32"),
    "a steady loop": (main(loop("r", "x", X, f'%r_next = "tf.Neg"(%r_now) : ({ANY}) -> {ANY}')), "2x3xf32"),
    "a regular list": (pushing(("x", X), ("x", X)), "2x3xf32"),
    "an irregular list": (pushing(("x", X), ("y", "tensor<4x3xf32>")), "*xf32"),
    "an assigned variable": (main(f"{HANDLE} {ASSIGN} {READ}"), "2x3xf32"),
    "a cast before the return": (main(f"%r = tensor.cast %x : {X} to {ANY}"), "2x3xf32"),
    "a user of another dialect": (
        main(f'%r = "tf.Neg"(%x) : ({X}) -> {ANY} %u = call @f(%r) : ({ANY}) -> {ANY}') + unary("f"),
        "2x3xf32",
    ),
    "a constant factor": (scaling(2.0), "2x3xf32"),
    "a factor of one": (scaling(1.0), "2x3xf32"),
    "sizes from ShapeN": (
        main(f'%s = "tf.ShapeN"(%x) : ({X}) -> {INTS} %r = "tf.Reshape"(%x, %s) : ({X}, {INTS}) -> {ANY}'),
        "?x?xf32",
    ),
    "an attribute left out": (main(f'%r = "tf.Pack"(%x, %x) : ({X}, {X}) -> {ANY}'), "*xf32"),
}
GROWS = main(
    const("zero", 0)
    + loop("r", "x", X, f'%r_next = "tf.ConcatV2"(%r_now, %y, %zero) : ({ANY}, {ANY}, {INT}) -> {ANY}'),
    f", %y: {ANY}",
)
MAY_NOT_RUN = main(
    loop("r", "x", X, f'%r_next = "tf.Neg"(%y) : (tensor<5x3xf32>) -> {ANY}').replace("true", "true, shape_invariant"),
    ", %y: tensor<5x3xf32>",
)
WRONG_IN_TENSORFLOW = {
    "a loop that grows": (GROWS, "2x3xf32", "?x3xf32"),
    "a loop that may not run": (MAY_NOT_RUN, "5x3xf32", "?x3xf32"),
    "a read before the assignment": (main(f"{HANDLE} {READ} {ASSIGN}"), "2x3xf32", "*xf32"),
}


def in_tensorflow(texts):
    """Each program after our pass and after TensorFlow's, which skips a module without versions."""
    renamed = [text.replace("@main", f"@main{i}").replace("@f", f"@f{i}") for i, text in enumerate(texts)]
    text = "module attributes {tf.versions = {producer = 2000 : i32}} {" + "\n".join(renamed) + "}"
    traces = [wb.trace(wb.parse(text), PASS, compiler=compiler) for compiler in ("workbench", "tensorflow")]
    assert [trace.error for trace in traces] == [None, None]
    return [trace.last.module for trace in traces]


@pytest.mark.parametrize("case", SAME)
def test_what_is_inferred(case):
    text, expected = SAME[case]
    assert results(text) == [expected]


@needs_tensorflow
def test_tensorflow_prints_the_same():
    ours, theirs = in_tensorflow([text for text, _ in SAME.values()])
    assert str(ours) == str(theirs)


@needs_tensorflow
def test_a_shape_that_may_change_is_not_taken_for_granted():
    texts, wrong, right = zip(*WRONG_IN_TENSORFLOW.values(), strict=True)
    for module, expected in zip(in_tensorflow(texts), (right, wrong), strict=True):
        assert tuple(function.signature.results[0].text[7:-1] for function in module.functions) == expected


@pytest.mark.parametrize("form", [PASS, ["tf-region-control-flow-to-functional", PASS]])
def test_what_followed_from_a_loops_first_shape_is_taken_back(form):
    step = f'%r_next = "tf.ConcatV2"(%r_now, %r_now, %zero) : ({ANY}, {ANY}, {INT}) -> {ANY}'
    module = transformed(main(const("zero", 0) + loop("r", "x", X, step)), form)
    assert [op.result.type.shape for op in module.walk("tf.ConcatV2")] == [(None, 3)]


def test_a_dataset_gives_its_shapes_to_the_function_that_maps_it():
    dataset, stated = (
        "tensor<!tf_type.variant>",
        'output_shapes = [#tf_type.shape<6>], output_types = [f32], metadata = ""',
    )
    body = f"""
    %few = "tf.TakeDataset"(%all, %n) {{{stated}}} : ({dataset}, tensor<i64>) -> {dataset}
    %r = "tf.MapDataset"(%few) {{f = @f, {stated}}} : ({dataset}) -> {dataset}"""
    module = transformed(main(body, f", %all: {dataset}, %n: tensor<i64>", dataset) + unary("f"), PASS)
    assert module.lookup("f").signature.results[0].shape == (6,)


def test_a_restored_tensor_has_the_shape_of_its_variable():
    name, held = "tensor<!tf_type.string>", f"tensor<!tf_type.resource<{X}>>"
    body = f"""
    %r = "tf.Restore"(%file, %file) : ({name}, {name}) -> {ANY}
    "tf.AssignVariableOp"(%v, %r) : ({held}, {ANY}) -> ()"""
    assert results(main(body, f", %file: {name}, %v: {held}")) == ["2x3xf32"]


def test_argument_shapes_can_be_given():
    assert results(unary("main", visibility=""), PASS + "{input-arg-shapes=8,?}") == ["8x?xf32"]
    for shapes, problem in ("8:8", "takes 1 arguments"), ("eight", "is not a shape"):
        with pytest.raises(WorkbenchError, match=problem):
            transformed(unary("main", visibility=""), f"{PASS}{{input-arg-shapes={shapes}}}")


def test_argument_shapes_need_a_main():
    with pytest.raises(WorkbenchError, match="has no function @main"):
        transformed(unary("other", visibility=""), PASS + "{input-arg-shapes=8}")
