"""Slices with a run-time index beside constant ranges, and their gradients."""

import numpy as np
import pytest

import workbench
from tests.passes.legalization.device import i32, runner
from workbench import parse
from workbench.ir import type_of
from workbench.passes.legalization.pipeline import value_arguments

X = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
T = "t"
SUBSCRIPTS = [
    np.s_[T, :3],
    np.s_[1:, T],
    np.s_[T, 1:3, T],
    np.s_[T, 3:0:-2, 1],
    np.s_[None, T, ..., -4:-1],
    np.s_[..., 1:2, None, T],
]


def bounds(subscript):
    """The lines that Python's indexing makes for `%begin`, `%end` and `%strides`, their types, and the masks."""
    masks = dict.fromkeys(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), 0)
    entries = []
    for position, item in enumerate(subscript):
        if isinstance(item, slice):
            entries.append((item.start or 0, item.stop or 0, item.step or 1))
            names = [name for name, bound in (("begin", item.start), ("end", item.stop)) if bound is None]
        elif item in (None, ...):
            entries.append((0, 0, 1))
            names = ["new_axis" if item is None else "ellipsis"]
        else:
            entries.append(("t", "next", 1) if item == T else (item, item + 1, 1))
            names = ["shrink_axis"]
        masks |= {name: masks[name] | 1 << position for name in names}
    begin, end, strides = zip(*entries, strict=True)
    scalar, vector = "tensor<i32>", f"tensor<{len(entries)}xi32>"
    lines = [f'%c{n + 4} = "tf.Const"() {{value = dense<{n}> : {scalar}}} : () -> {scalar}' for n in range(-4, 4)]
    lines.append(f'%next = "tf.AddV2"(%t, %c5) : ({scalar}, {scalar}) -> {scalar}')
    for name, parts in ("begin", begin), ("end", end):
        operands = ", ".join(f"%{part}" if isinstance(part, str) else f"%c{part + 4}" for part in parts)
        lines.append(f'%{name} = "tf.Pack"({operands}) : ({", ".join([scalar] * len(parts))}) -> {vector}')
    lines.append(f'%strides = "tf.Const"() {{value = dense<{list(strides)}> : {vector}}} : () -> {vector}')
    return "\n".join(lines), ", ".join([vector] * 3), ", ".join(f"{name}_mask = {n}" for name, n in masks.items())


def slicing(subscript):
    lines, types, masks = bounds(subscript)
    return f"""func.func @main(%x: tensor<3x4x5xf32>, %t: tensor<i32>) -> tensor<*xf32> {{
      {lines}
      %y = "tf.StridedSlice"(%x, %begin, %end, %strides) {{{masks}}} : (tensor<3x4x5xf32>, {types}) -> tensor<*xf32>
      return %y : tensor<*xf32>
    }}"""


def at(subscript, t):
    return tuple(t if item == T else item for item in subscript)


@pytest.mark.parametrize("subscript", SUBSCRIPTS, ids=str)
def test_one_program_serves_every_index(subscript):
    assert value_arguments(parse(slicing(subscript))) == []
    run = runner(slicing(subscript), X, i32(0))
    for t in 0, 2, -1:
        assert run([X, i32(t)]) == [[X[at(subscript, t)].tolist()]]


@pytest.mark.parametrize("subscript", [subscript for subscript in SUBSCRIPTS if subscript != SUBSCRIPTS[3]], ids=str)
def test_one_gradient_serves_every_index(subscript):
    (lines, types, masks), dy = bounds(subscript), X[at(subscript, 0)] + 1
    text = f"""func.func @main(%dy: {type_of(dy)}, %t: tensor<i32>) -> tensor<*xf32> {{
      {lines}
      %shape = "tf.Const"() {{value = dense<[3, 4, 5]> : tensor<3xi32>}} : () -> tensor<3xi32>
      %dx = "tf.StridedSliceGrad"(%shape, %begin, %end, %strides, %dy) {{{masks}}} : (tensor<3xi32>, {types}, {type_of(dy)}) -> tensor<*xf32>
      return %dx : tensor<*xf32>
    }}"""
    assert value_arguments(parse(text)) == []
    run = runner(text, dy, i32(0))
    for t in 0, 2, -1:
        expected = np.zeros_like(X)
        expected[at(subscript, t)] = dy
        assert run([dy, i32(t)]) == [[expected.tolist()]]


def test_the_slice_is_placed_on_the_device():
    trace = workbench.trace(parse(slicing(np.s_[T, :3])))
    result = trace.run(X, i32(1), device="cpu")
    assert result.outputs[0].tolist() == X[1, :3].tolist()
    assert "tf.StridedSlice" not in [event.label for event in result.timeline]
