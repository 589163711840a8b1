"""Every kernel beside TensorFlow's, on seeded random calls: evaluated, compiled, and through its shape rule.

Set KERNEL_TEST_SEED to draw other calls.
"""

import importlib
import os
import zlib
from pathlib import Path

import numpy as np
import pytest

from tests.ops.single_ops import compile_together, type_for
from tests.ops.table import ROWS, Draw, bf16, c64, c128, f16, f32, f64
from workbench.dialects.tf import is_variant
from workbench.ir import TensorType, shapes_agree
from workbench.ops.definition import built_in_definitions
from workbench.ops.evaluate import evaluate
from workbench.ops.handles import Variable
from workbench.ops.infer import infer_types
from workbench.ops.support import why_not_compilable

HERE = Path(__file__).parent
SEED = int(os.environ.get("KERNEL_TEST_SEED", 0))
TOLERANCES = {f16: 4e-3, bf16: 3e-2, f32: 1e-5, c64: 1e-5, f64: 1e-11, c128: 1e-11}

for _path in sorted((HERE / "rows").glob("*.py")):
    importlib.import_module(f"tests.ops.rows.{_path.stem}")


def test_every_kernel_has_a_row_or_a_test_of_its_own():
    own_tests = (HERE / "test_host_ops.py").read_text() + (HERE / "test_called_modules.py").read_text()
    assert [
        name
        for name, found in built_in_definitions().items()
        if found.compute and name not in ROWS and f'"{name}"' not in own_tests
    ] == []
    assert ROWS.keys() <= built_in_definitions().keys()


@pytest.fixture(scope="module")
def oracle():
    pytest.importorskip("tensorflow")
    return importlib.import_module("tests.ops.oracle")


def draws(name):
    for number, row in enumerate(ROWS[f"tf.{name}"]):
        for position, dtype in enumerate(row.dtypes * row.rounds):
            yield row, Draw([SEED, zlib.crc32(name.encode()), number, position], name, dtype)


@pytest.mark.parametrize("name", [name.removeprefix("tf.") for name in ROWS])
def test_kernel_agrees_with_tensorflow(name, oracle):
    to_compile = []
    for row, draw in draws(name):
        call = row.make(draw)
        results, final_values = oracle.run_in_tensorflow(name, call, row.xla)
        given, op = oracle.flatten(call.inputs), oracle.our_op(name, call, results)

        operands = [Variable(value.value) if isinstance(value, Variable) else value for value in given]
        ours = evaluate(op, operands) + [value.value for value in operands if isinstance(value, Variable)]
        assert_same(oracle, row, [*results, *final_values], ours, f"on the host, for {call}")
        check_shapes(oracle, name, call, results, draw)

        if row.compiles and not why_not_compilable(op) and not any(map(is_variant, op.operand_types + op.result_types)):
            pure = oracle.our_op(name, call, results, as_update=True) if final_values else op
            values = [value.value if isinstance(value, Variable) else value for value in given]
            to_compile.append(((pure, values), row, [*results, *final_values], f"compiled, for {call}"))

    compiled = compile_together([case[0] for case in to_compile])
    for ours, (_, row, expected, what) in zip(compiled, to_compile, strict=True):
        assert_same(oracle, row, expected, ours, what)


def assert_same(oracle, row, theirs, ours, what):
    pairs = [oracle.contents(*pair) for pair in zip(theirs, ours, strict=True)]
    expected, actual = ([array for pair in pairs for array in pair[side]] for side in (0, 1))
    assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected], what
    if row.canonical:
        expected, actual = row.canonical(*expected), row.canonical(*actual)
    for want, got in zip(expected, actual, strict=True):
        if want.dtype in TOLERANCES:
            tolerance, wide = TOLERANCES[want.dtype] * row.slack, c128 if want.dtype.kind == "c" else f64
            np.testing.assert_allclose(got.astype(wide), want.astype(wide), tolerance, tolerance, err_msg=what)
        else:
            np.testing.assert_array_equal(got, want, err_msg=what)


def check_shapes(oracle, name, call, results, draw):
    """With all known, a device op's shapes are exact. With less, what is inferred is still true."""
    operands, shapes = oracle.flatten(call.inputs), [tuple(result.shape) for result in results]
    constants = {index: value for index, value in enumerate(operands) if isinstance(value, np.ndarray | np.generic)}
    op = oracle.our_op(name, call, results)
    inferred = infer_types(op, constants)
    if results and len(constants) == len(operands) and not why_not_compilable(op):
        assert [type_.shape for type_ in inferred or ()] == shapes, call
    for _ in range(4):
        for type_, shape in zip(inferred or (), shapes, strict=bool(inferred)):
            assert shapes_agree(type_.shape, shape), (call, op.operand_types)
        known = {index: value for index, value in constants.items() if draw.flag()}
        types = [
            type_for(value) if index in known else blurred(type_for(value), draw)
            for index, value in enumerate(operands)
        ]
        op = oracle.our_op(name, call, results, types)
        inferred = infer_types(op, known)


def blurred(type_, draw):
    shape = None if draw.integer(0, 4) == 0 else [draw.choice(size, size, None) for size in type_.shape]
    return TensorType(shape, type_.element)
