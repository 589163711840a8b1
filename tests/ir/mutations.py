"""Valid modules, and seeded ways to damage them."""

import os
import random
import re
import signal
from contextlib import contextmanager

from tests.ir.test_text import CANONICAL, PROGRAM
from tests.small_programs import STEP
from workbench import WorkbenchError, parse
from workbench.ir import F32, parse_module, parse_type

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1500"))

V1_LOOP = """
func.func @main(%x: tensor<i32>, %go: tensor<i1>) -> tensor<i32> {
  %0 = tf_executor.graph {
    %next:3 = tf_executor.NextIteration.Source : tensor<i32>
    %in:2 = tf_executor.Enter %x frame "loop" parallel_iterations 4 constant : tensor<i32> {note}
    %both:3 = tf_executor.Merge %in#0, %next#0 : tensor<i32>
    %more:2 = tf_executor.LoopCond %go, %in#1 : (tensor<i1>, !tf_executor.control) -> (tensor<i1>, !tf_executor.control)
    %ways:3 = tf_executor.Switch %both#0, %more#0 : tensor<i32>
    %many:4 = tf_executor._SwitchN %ways#1, %x of 3 (%more#1) : tensor<i32>
    tf_executor.NextIteration.Sink[%next#1] %many#0, %many#3 : tensor<i32>
    %out:2 = tf_executor.Exit %ways#0 : tensor<i32>
    tf_executor.fetch %out#0 : tensor<i32>
  }
  return %0 : tensor<i32>
}
"""

REPETITIVE_GRAPH = """
!v = tensor<2xf32>
func.func @main(%x: !v) -> !v {
  %0 = tf_executor.graph {
    %a, %after_a = tf_executor.island wraps "tf.AddV2"(%x, %x) : (!v, !v) -> !v
    %b, %after_b = tf_executor.island(%after_a) wraps "tf.AddV2"(%a, %x) : (!v, !v) -> !v loc("b.py":1:2)
    %both = tf_executor.island(%after_a, %after_b) wraps "tf.NoOp"() : () -> ()
    %again = tf_executor.island(%both) wraps "tf.NoOp"() : () -> ()
    %c:2, %after_c = tf_executor.island wraps "tf.Unpack"(%b) : (!v) -> (tensor<f32>, tensor<f32>)
    %d:2, %after_d = tf_executor.island wraps "tf.Unpack"(%a) : (!v) -> (tensor<f32>, tensor<f32>)
    %e, %after_e = tf_executor.island wraps "tf.Neg"(%d#1) : (tensor<f32>) -> tensor<f32>
    %f, %after_f = tf_executor.island wraps "tf.Neg"(%d#0) : (tensor<f32>) -> tensor<f32>
      loc(#far)
    %g, %after_g = tf_executor.island(%again) wraps "tf.AddV2"(%b, %a) : (!v, !v) -> !v
    tf_executor.fetch %g, %after_f : !v, !tf_executor.control
  }
  return %0 : !v
}
#far = loc("f.py":3:4)
"""

CONTROL_FLOW = """
!s = tensor<f32>
#scale = dense<[[1.5, -2.0], [0.0, 4.0]]> : tensor<2x2xf32>
module @outer attributes {tf.versions = {producer = 27 : i32}} {
  func.func @main(%x: !s, %i: tensor<i32>, %p: tensor<i1>) -> !s {
    %m = arith.constant #scale loc(#here)
    %axes = "tf.Const"() {value = dense<[0, 1]> : tensor<2xi32>} : () -> tensor<2xi32>
    %sum = "tf.Sum"(%m, %axes) {keep_dims = false} : (tensor<2x2xf32>, tensor<2xi32>) -> !s
    %0 = "tf.While"(%x) {cond = @small, body = @twice, is_stateless = true} : (!s) -> !s
    %1 = "tf.Case"(%i, %0) {branches = [@twice, @twice], is_stateless = true} : (tensor<i32>, !s) -> !s
    %2 = "tf.IfRegion"(%p) ({
      %3 = func.call @twice(%1) : (!s) -> !s
      "tf.Yield"(%3) : (!s) -> ()
    }, {
      "tf.Yield"(%sum) : (!s) -> ()
    }) {is_stateless = true} : (tensor<i1>) -> !s
    %4 = "tf.PartitionedCall"(%2) {f = @twice} : (!s) -> !s loc(fused<"m">["a", callsite(#here at "b"("c.py":1:2))])
    return %4 : !s
  }
  func.func private @twice(%x: !s) -> !s {
    %0 = "tf.AddV2"(%x, %x) : (!s, !s) -> !s
    return %0 : !s
  }
  func.func private @small(%x: !s) -> tensor<i1> {
    %0 = "tf.Const"() {value = dense<9.0> : !s} : () -> !s
    %1 = "tf.Less"(%x, %0) : (!s, !s) -> tensor<i1>
    return %1 : tensor<i1>
  }
}
#here = loc("a.py":3:4 to :9)
"""

OTHER_DIALECTS = """
func.func @blocks(%x: f32) -> f32 {
  %one = arith.constant 1 : i32
  %0 = arith.addf %x, %x : f32
  %1 = builtin.unrealized_conversion_cast %0 : f32 to tensor<f32>
  %2 = xla_hlo.add %1, %1 : tensor<f32>
  %3 = "tf_device.parallel_execute"() ({
    %4 = "tf_device.cluster_func"(%x) {func = @blocks, w = dense_resource<w> : tensor<1xi32>} : (f32) -> f32
    tf_device.return %4 : f32
  }) : () -> f32
  cf.br ^next(%0 : f32)
^next(%y: f32):
  "other.choose"()[^next, ^last] : () -> ()
^last:
  return %y : f32
}
{-# dialect_resources: { builtin: { w: "0x0400000005000000" } } #-}
"""

ATTRIBUTES = ["\n".join(f'"a.b"() {{a = {text}}} : () -> ()' for text in CANONICAL[start::4]) for start in range(4)]
_IN_CUSTOM_SYNTAX = [CONTROL_FLOW, PROGRAM, V1_LOOP, OTHER_DIALECTS]
MODULES = [STEP, *ATTRIBUTES, *_IN_CUSTOM_SYNTAX, *(parse(text).text(generic=True) for text in _IN_CUSTOM_SYNTAX)]

_ODD_VALUES = ["0", "-1", "3", "1" + "0" * 12, "9" * 30, "1.0e999", "true", "unit", '""', r'"\FF"', "[]", "[[]]", "{}"]
_ODD_TYPES = ["i1", "ui64", "i4", "f8E5M2", "index", "none", "tensor<*xf32>", "tensor<0x?xi64>", "() -> ()"]
_ODD_PIECES = [*'()[]{}<>,:="\\\n\0é%^#!@', "->", "loc(", "//", "({})", "[^bb1]", "<{}>", *_ODD_VALUES, *_ODD_TYPES]
_TOKEN = re.compile(r'"[^"\n]*"|[%@^#!]?[\w.]+|\S')

# A thing swapped for another of its kind often leaves a module that parses, and so reaches verifiers and passes.
_KINDS = [
    (r"%\w+(?:#\d)?(?![\w:#]| =)", []),
    (r'(?<=")\w+\.[\w.]+(?="\()', ["tf.Identity", "tf.Const", "tf.Reshape", "tf.Shape", "tf.NoOp", "tf.Unheard"]),
    (r"@\w+", []),
    (r"(?<![\w%#])\d+", _ODD_VALUES[:5]),
    (r'(?<=\w = )(?:\[[^][]*\]|"[^"]*"|@?\w+(?: : \w+)?)(?=[,}])', [*_ODD_VALUES, *CANONICAL]),
    (r"\b\w+ = [^,{}\n]*, ", [""]),
    (r"tensor<[^<>]*>|![a-z]+\b(?!\.)", _ODD_TYPES),
    (r"\b[fi]\d+\b|(?<=x)[fi]\d+", _ODD_TYPES[:5]),
]
_SWAPS = [(re.compile(kind), sorted({*odd, *re.findall(kind, "\n".join(MODULES))})) for kind, odd in _KINDS]


def _swap_one(rng, text):
    kind, others = rng.choice(_SWAPS)
    if not (found := list(kind.finditer(text))):
        return text
    old = rng.choice(found)
    new = rng.choice(others) if rng.random() < 0.6 else rng.choice(found)[0]
    return text.replace(old[0], new) if rng.random() < 0.3 else text[: old.start()] + new + text[old.end() :]


def _change_tokens(rng, text):
    tokens = list(_TOKEN.finditer(text)) or [re.match("", text)]
    first = rng.randrange(len(tokens))
    start, end = tokens[first].start(), rng.choice(tokens[first : first + 3]).end()
    new = rng.choice(["", text[start:end] * 2, rng.choice(tokens)[0], rng.choice(_ODD_PIECES)])
    return text[:start] + new + text[rng.choice([start, end]) :]


def _change_lines(rng, text):
    lines = text.split("\n")
    line = lines.pop(rng.randrange(len(lines)))
    for _ in range(rng.randrange(3)):
        lines.insert(rng.randint(0, len(lines)), line)
    return "\n".join(lines)


def _edit_an_op(rng, text):
    """Change operands or results together with their types, which edits of the text seldom do."""
    try:
        module = parse_module(text)
        op = rng.choice([module, *module.walk()])
        values = [value for other in module.walk() for value in (*other.operands, *other.results)]
        match rng.randrange(4):
            case 0:
                op.operands = rng.sample(op.operands, max(0, len(op.operands) - 1))
            case 1 if values:
                op.operands = [*op.operands[rng.randrange(2) :], rng.choice(values)]
            case 2 if values:
                rng.choice(values).type = parse_type(rng.choice([*_ODD_TYPES, *(value.type.text for value in values)]))
            case _:
                op.add_result(F32)
        return module.text(generic=True)
    except WorkbenchError:
        return text


def _cut_short(rng, text):
    return text[: rng.randint(0, len(text))]


ANY_DAMAGE = [_swap_one] * 6 + [_change_tokens] * 4 + [_change_lines] * 2 + [_edit_an_op, _cut_short]
SUBTLE_DAMAGE = [_swap_one] * 4 + [_change_lines, _edit_an_op, _edit_an_op]


def mutant(seed, text, mutations):
    rng = random.Random(seed)
    for _ in range(rng.choice([1, 1, 2, 3])):
        text = rng.choice(mutations)(rng, text)
    return text


class Hang(BaseException):
    """Not an `Exception`, so that nothing which reports errors can swallow it."""


@contextmanager
def without_hanging(cpu_seconds=30):
    def interrupt(*_):
        raise Hang(f"still busy after {cpu_seconds} s of CPU time")

    previous = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, cpu_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
