"""Reading and printing."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench import WorkbenchError, parse
from workbench.ir import F32, Dense, Float, TensorType, from_bytes, to_bytes
from workbench.ir.attributes import spell_attribute
from workbench.ir.limits import MAX_NESTING


def attribute(text):
    return parse(f'"test.op"() {{a = {text}}} : () -> ()').body.first["a"]


CANONICAL = [
    "true",
    "-3 : i64",
    "255 : ui8",
    "7 : index",
    "1.500000e+00 : f32",
    "0.899999976 : f32",
    "1.23456703E-4 : f32",
    "0x4B800000 : f32",
    "0x7FC00000 : f32",
    "-0.000000e+00 : f64",
    "1.000980e-01 : bf16",
    r'"a\22b\\c\0A\C3\A9\FF"',
    "[1, 2 : i32, 1.000000e+00, [], unit]",
    '{"a b" = 1 : i64, flag}',
    '@"odd name"::@inner',
    "array<i32: 1, -2>",
    "array<i64>",
    "(f32, tensor<?x2xcomplex<f32>>) -> tuple<i1, tensor<*xui8>>",
    "tensor<2x!tf_type.resource<tensor<f32>, tensor<?xi32>>>",
    "tensor<?xi32, #mhlo.type_extensions<bounds = [8]>>",
    "#tf_type.shape<2x?>",
    "#tf_type.shape<*>",
    "#tf_type.func<@f, {n = 1 : i32}>",
    '#other.thing<"a > b", (i1) -> i1>',
    "!other.kind<[1, 2]>",
    "dense<> : tensor<2x0xf32>",
    "dense<2.000000e+00> : tensor<0x3xf32>",
    'dense<"a"> : tensor<0x!tf_type.string>',
    "dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>",
    "dense<[true, false]> : tensor<2xi1>",
    "dense<(1.000000e+00,-2.000000e+00)> : tensor<3xcomplex<f32>>",
    'dense<["", "\\00"]> : tensor<2x!tf_type.string>',
    "dense<1.000000e+00> : tensor<1000000x1000000xf32>",
    f'dense<"0x{bytes(range(101)).hex().upper()}"> : tensor<101xi8>',
    "dense_resource<__elided__> : tensor<9x9xf32>",
]


@pytest.mark.parametrize("text", CANONICAL)
def test_canonical_attributes_print_back(text):
    assert spell_attribute(attribute(text)) == text


def test_tensorflow_agrees_on_what_is_canonical():
    tf = pytest.importorskip("tensorflow")
    known = [text for text in CANONICAL if "other." not in text and "mhlo" not in text and "elided" not in text]
    ops = "\n".join(f'"tf.X"() {{a = {text}}} : () -> ()' for text in known)
    text = f"func.func @f() {{\n{ops}\nreturn\n}}"
    assert str(parse(text)) == tf.mlir.experimental.run_pass_pipeline(text, "")


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("1", "1 : i64"),
        ("255 : i8", "-1 : i8"),
        ("1 : i1", "true"),
        ("2.5", "2.500000e+00 : f64"),
        (r'"\n\t\""', r'"\0A\09\22"'),
        ("{b = 1 : i32, a}", "{a, b = 1 : i32}"),
        ("dense<[3.0, 3.0]> : tensor<2xf32>", "dense<3.000000e+00> : tensor<2xf32>"),
        ("dense<[0.0, -0.0]> : tensor<2xf32>", "dense<[0.000000e+00, -0.000000e+00]> : tensor<2xf32>"),
        ('dense<"0x0100000002000000"> : tensor<2xi32>', "dense<[1, 2]> : tensor<2xi32>"),
        ('dense<"0x0000803F"> : tensor<500xf32>', "dense<1.000000e+00> : tensor<500xf32>"),
        ('dense<"0x05"> : tensor<3xi1>', "dense<[true, false, true]> : tensor<3xi1>"),
        ("tensor<*x!tf.resource<tensor<f32>>>", "tensor<*x!tf_type.resource<tensor<f32>>>"),
        ("#tf.shape<2x?>", "#tf_type.shape<2x?>"),
    ],
)
def test_other_spellings_become_canonical(written, printed):
    assert spell_attribute(attribute(written)) == printed


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.floats(width=32, allow_nan=False))
def test_every_float_reads_back_exactly(number):
    assert np.float32(attribute(spell_attribute(Float(number)))).tobytes() == np.float32(number).tobytes()


@settings(derandomize=True, deadline=None)
@given(st.binary())
def test_every_byte_string_reads_back(data):
    assert to_bytes(attribute(spell_attribute(from_bytes(data)))) == data


def test_a_splat_takes_no_memory():
    huge = Dense(1.0, TensorType((10**6, 10**6), F32))
    assert huge.array.strides == (0, 0)


def test_a_constant_in_the_trailer_is_read():
    text = """
    "test.op"() {a = dense_resource<blob> : tensor<2xi32>} : () -> ()
    {-# dialect_resources: { builtin: { blob: "0x040000000500000006000000" } } #-}
    """
    assert parse(text).body.first["a"].array.tolist() == [5, 6]


PROGRAM = """\
module attributes {tf.versions = {producer = 27 : i32}} {
  func.func private @declared(tensor<f32> {tf.note}) -> (tensor<f32>, i1)
  func.func @main(%arg0: tensor<2xf32> {tf.name = "x"}, %arg1: tensor<i1>) -> (tensor<2xf32> {tf.out}) attributes {a = 1 : i64} {
    %0 = tf_executor.graph {
      %outputs, %control = tf_executor.island wraps "tf.Const"() <{value = dense<1> : tensor<i32>}> {device = ""} : () -> tensor<i32>
      %falseOutput, %trueOutput, %control_0 = tf_executor.Switch %arg0, %arg1 : tensor<2xf32>
      %output, %value_index, %control_1 = tf_executor.Merge %falseOutput, %trueOutput, %control : tensor<2xf32>
      %1 = tf_executor.ControlTrigger %control_0, %control_1
      %outputs_2:2, %control_3 = tf_executor.island(%1) {
        %2:2 = tf_device.replicate([%arg0, %output] as %arg2: tensor<2xf32>, %outputs as %arg3: tensor<i32>) {n = 2 : i32} {
          %values, %indices = "tf.TopKV2"(%arg2, %arg3) : (tensor<2xf32>, tensor<i32>) -> (tensor<2xf32>, tensor<2xi32>)
          %3 = "tf_device.launch"() <{device = "CPU"}> ({
            %cst = "tf.Const"() <{value = dense<2.000000e+00> : tensor<2xf32>}> : () -> tensor<2xf32>
            tf_device.return %cst : tensor<2xf32>
          }) : () -> tensor<2xf32>
          tf_device.return %3 : tensor<2xf32>
        }
        tf_executor.yield %2#1, %2#0 : tensor<2xf32>, tensor<2xf32>
      }
      tf_executor.fetch %outputs_2#1, %control_3 : tensor<2xf32>, !tf_executor.control
    }
    return %0 : tensor<2xf32>
  }
}
"""


def test_a_program_prints_back():
    assert str(parse(PROGRAM)) == PROGRAM


def test_generic_form_reads_back():
    generic = parse(PROGRAM).text(generic=True, locations=True)
    assert "wraps" not in generic
    assert str(parse(generic)) == PROGRAM


def test_tensorflow_prints_locations_as_we_do():
    tf = pytest.importorskip("tensorflow")
    text = PROGRAM.replace(
        "-> tensor<i32>\n", '-> tensor<i32> loc(fused["Const:", callsite("a"("f.py":1:2) at "g.py":3:4)])\n'
    )
    assert parse(text).text(locations=True) == tf.mlir.experimental.run_pass_pipeline(text, "", True)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("  ", "\t"),
        lambda text: text.replace("\n", " // é\n"),
        lambda text: "// -----// IR Dump After CSE (cse) //----- //\n" + text,
        lambda text: text.replace("\n", " "),
    ],
)
def test_files_as_people_save_them(saved):
    assert str(parse(saved(PROGRAM))) == PROGRAM


def test_old_spellings():
    old = """
    func @f(%s: tensor<!tf.string>) -> tensor<i32> {
      %one = constant dense<1> : tensor<i32>
      %0 = call @f(%s) : (tensor<!tf.string>) -> tensor<i32>
      return %one : tensor<i32>
    }"""
    assert [op.name for op in parse(old).walk()] == ["func.func", "arith.constant", "func.call", "func.return"]


def test_unknown_ops_keep_their_properties_and_blocks():
    text = """\
module {
  "other.loop"() <{trips = 3 : i64}> ({
    %0 = "other.start"() : () -> i32
    cf.br ^bb1(%0 : i32)
  ^bb1(%1: i32):  // pred: ^bb0
    "other.end"(%1) : (i32) -> ()
  }) {note} : () -> ()
}
"""
    assert str(parse(text)) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('"a.b"(%x) : (i1) -> ()', "f.mlir:1:1: error: %x is not defined"),
        ('%x = "a.b"() : () -> i1\n"a.b"(%x) : (i8) -> ()', "2:1: error: %x is used as a i8, but it is a i1"),
        ('%x = "a.b"() : () -> i1\n%x = "a.b"() : () -> i1', "2:1: error: %x is defined twice"),
        ('%x:2 = "a.b"() : () -> i1', "has 1 results, but 2 are named"),
        ('"a.b"(%x) : (i1) -> ()\n%x = "a.b"() : () -> i1', "1:1: error: 'a.b' op uses operand #0 where"),
        ("func.func @f() {\n  return", "2:9: error: expected an op or '}', but the text ends here"),
        ("func.func @f() -> i1 {\n  return\n}", "2:3: error: 'func.return' op has 0 operands"),
        ("func.func @f() {\n  call @g() : () -> ()\n  return\n}", "2:3: error: 'func.call' op refers to @g"),
        ('"a.b"() {a = dense<[1, 2]> : tensor<3xi8>} : () -> ()', r"elements of shape \[2\] cannot fill"),
        ('"a.b"() {a = 300 : i8} : () -> ()', "1:14: error: 300 does not fit in i8"),
        ('"a.b"() {a = "x} : () -> ()', "1:14: error: this string"),
        ('"a.b"() : () -> () loc(#loc3)', "the location #loc3 is not defined"),
        ('"tf.AddV2"() : () -> () loc("elsewhere.py":9:9)', r"f.mlir:1:1: error: 'tf.AddV2' op has 0 operands"),
        (
            '%0 = "tf.Placeholder"() : () -> tensor<i1>\n"tf.Cast"(%0) {Truncate = @f} : (tensor<i1>) -> tensor<i1>',
            "wrong kind of value for attribute 'Truncate'",
        ),
        ('"a.b"() {a = ' + "[" * 5000, f"deeper than the limit of {MAX_NESTING}"),
        ('"a.b"() ({' * 5000, f"deeper than the limit of {MAX_NESTING}"),
    ],
)
def test_errors_name_the_place_and_the_cause(text, message):
    with pytest.raises(WorkbenchError, match=message):
        parse(text, "f.mlir")


@pytest.mark.parametrize(
    ("location", "place"),
    [
        ('callsite("inner.py":1:1 at "outer.py":2:1)', "inner.py:1:1"),
        (
            'fused["Neg:", callsite("n"("outer.py":2:1) at callsite("inner.py":1:1 at "site-packages/ops.py":3:1))]',
            "inner.py:1:1",
        ),
        ('callsite(fused["Neg:", callsite("outer.py":2:1 at "inner.py":1:1)] at "caller.py":4:1)', "inner.py:1:1"),
        ('fused["Neg:", "layer/neg"]', 'loc("layer/neg")'),
    ],
)
def test_an_error_is_at_the_innermost_line_of_the_user(location, place):
    op = parse(f'"a.b"() : () -> () loc({location})').body.first
    assert str(op.error("is odd")) == f"{place}: error: 'a.b' op is odd"


@pytest.mark.parametrize("ending", ["\n", "\r\n", ' loc("x")\n'])
@pytest.mark.parametrize(
    ("last", "message"),
    [
        ('%d, %e = tf_executor.island wraps "tf.Neg"(%d) : (tensor<i8>) -> tensor<i8>', "uses operand #0 where"),
        (
            '%d, %e = tf_executor.island(%a) wraps "tf.Neg"(%a) : (tensor<i8>) -> tensor<i8>',
            "%a is used as a !tf_executor.control",
        ),
        ('%d = tf_executor.island wraps "tf.Neg"(%a) : (tensor<i8>) -> tensor<i8>', "has 2 results, but 1 are named"),
        ('%d, %e = tf_executor.island wraps "tf.Neg"(%a, %a) : (tensor<i8>) -> tensor<i8>', "2 operands, but 1 types"),
        ('%d = "tf.Neg"(%a) : (tensor<i8>) -> tensor<i8>', "cannot be directly inside a graph"),
        (
            '}\n%d, %e = tf_executor.island wraps "tf.Neg"(%x) : (tensor<i8>) -> tensor<i8>\ntf_executor.graph {',
            "must be directly inside",
        ),
    ],
)
def test_a_line_that_looks_familiar_is_still_checked(last, message, ending):
    first = '%a, %b = tf_executor.island wraps "tf.Neg"(%x) : (tensor<i8>) -> tensor<i8>'
    with pytest.raises(WorkbenchError, match=message):
        parse(
            f"func.func @f(%x: tensor<i8>) {{ tf_executor.graph {{\n{first}{ending}{last}\n}}\nreturn }}".replace(
                "tensor<i8>\n", f"tensor<i8>{ending}"
            )
        )
