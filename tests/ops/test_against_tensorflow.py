"""Every kernel beside TensorFlow's, on seeded random calls: evaluated, compiled, and through its shape rule.

Set KERNEL_TEST_SEED to draw other calls.
"""

import importlib
import os
import zlib
from pathlib import Path
from typing import NamedTuple

import jax
import ml_dtypes
import numpy as np
import pytest

from tests.ops.single_ops import compile_together, type_for
from tests.ops.table import HARSH_TYPES, ROWS, Call, Draw, Row, bf16, c64, c128, f16, f32, f64, i32
from workbench.dialects.tf import is_variant
from workbench.ir import Op, TensorType, shapes_agree
from workbench.ops.definition import built_in_definitions
from workbench.ops.evaluate import evaluate
from workbench.ops.handles import Variable
from workbench.ops.infer import infer_types
from workbench.ops.support import why_not_compilable

HERE = Path(__file__).parent
SEED = int(os.environ.get("KERNEL_TEST_SEED", 0))
TOLERANCES = {f16: 4e-3, bf16: 3e-2, f32: 1e-5, c64: 1e-5, f64: 1e-11, c128: 1e-11}

HAS_TENSORFLOWS_XLA = jax.__version_info__ < (0, 11)
"""Whether JAX's XLA rewrites as the one in TensorFlow does. Then the device must give exactly what `jit_compile` does."""

CPU_KERNEL_IS_THE_ORACLE = {
    # XLA's maximum keeps a NaN, but TensorFlow lets it take a shortcut on CPUs that drops some.
    *("Max", "Min", "Maximum", "Minimum", "Relu", "Relu6", "ArgMax", "ArgMin"),
    *("UnsortedSegmentMax", "UnsortedSegmentMin"),
    # The XLA kernels are wrong: for real numbers, over no axes, near zero, and beside a NaN.
    *("ConjugateTranspose", "EuclideanNorm", "Ndtri", "ExtractImagePatches"),
    # XLA leaves open which of several maxima it takes.
    *("MaxPoolGradGrad", "MaxPoolGradGradV2", "MaxPool3DGradGrad"),
    # They take TensorFlow seconds to compile.
    *("Igamma", "Igammac", "IgammaGradA", "RandomGammaGrad", "Betainc", "Svd", "SelfAdjointEigV2", "Qr"),
}
"""The ops whose harsh draws are compared with TensorFlow's CPU kernel on the device too."""

for _path in sorted((HERE / "rows").glob("*.py")):
    importlib.import_module(f"tests.ops.rows.{_path.stem}")


def test_every_kernel_has_a_row_or_a_test_of_its_own():
    own_tests = "".join(
        (HERE / f"test_{name}.py").read_text()
        for name in ("host_ops", "called_modules", "tables", "xla_kernels", "stores")
    )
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
    """Each row with a draw and its call: first the gentle ones, then those in which a harsh draw changed something."""
    for number, row in enumerate(ROWS[f"tf.{name}"]):
        harsh = [(dtype, row.harsh) for dtype in row.dtypes if row.harsh and dtype in HARSH_TYPES]
        for position, (dtype, kinds) in enumerate([(dtype, ()) for dtype in row.dtypes * row.rounds] + harsh):
            draw = Draw([SEED, zlib.crc32(name.encode()), number, position], name, dtype, kinds)
            with np.errstate(all="ignore"):
                call = row.make(draw)
            if draw.was_harsh or not kinds:
                yield row, draw, call


@pytest.mark.parametrize("name", [name.removeprefix("tf.") for name in ROWS])
def test_kernel_agrees_with_tensorflow(name, oracle):
    cases = [case for drawn in draws(name) if (case := check_on_host(oracle, name, *drawn))]
    calls, is_exact = [(case.op, case.operands) for case in cases], any(case.row.differs for case in cases)
    for case, ours in zip(cases, compile_together(calls, quickly=not is_exact), strict=True):
        assert_same(oracle, case.row, case.expected_of(ours), ours, f"compiled, for {case.call}")


class DeviceCase(NamedTuple):
    row: Row
    call: Call
    op: Op
    operands: list
    expected: list
    on_cpu: list | None = None
    """What TensorFlow's CPU kernel gives where `expected` is from its XLA kernel."""

    def expected_of(self, ours):
        """Where TensorFlow's two kernels disagree, its XLA's rewrites decide, and a newer XLA may not make them."""
        if self.on_cpu is None or HAS_TENSORFLOWS_XLA:
            return self.expected
        return [
            np.where(got == cpu, cpu, xla) if got.shape == cpu.shape else xla
            for got, cpu, xla in zip(ours, self.on_cpu, self.expected, strict=True)
        ]


def check_on_host(oracle, name, row, draw, call):
    """Compare the host's results and the inferred shapes. Return what to compare on the device, if anything."""
    given = oracle.flatten(call.inputs)
    operands = [Variable(value.value) if isinstance(value, Variable) else value for value in given]
    results, final_values = oracle.run_in_tensorflow(name, call, row.xla)
    op = oracle.our_op(name, call, results)
    ours = evaluate(op, operands) + [value.value for value in operands if isinstance(value, Variable)]
    expected = [*results, *final_values]
    assert_same(oracle, row, expected, ours, f"on the host, for {call}", exact_denormals=not row.xla)
    if not draw.harsh:
        check_shapes(oracle, name, call, results, draw)

    if not row.compiles or why_not_compilable(op) or any(map(is_variant, op.operand_types + op.result_types)):
        return None
    on_cpu = None
    if (draw.harsh or row.differs) and not row.xla:
        if draw.harsh and (draw.dtype not in (f32, i32) or moves_data(row)):
            return None
        if name not in CPU_KERNEL_IS_THE_ORACLE and (under_xla := oracle.run_under_xla(name, call)):
            on_cpu = expected
            # A result of another shape is one that the op leaves unspecified.
            pairs = zip(expected, [*under_xla[0], *under_xla[1]], strict=True)
            expected = [xla if xla.shape == cpu.shape else cpu for cpu, xla in pairs]
    pure = oracle.our_op(name, call, results, as_update=True) if final_values else op
    values = [value.value if isinstance(value, Variable) else value for value in given]
    return DeviceCase(row, call, pure, values, expected, on_cpu)


def assert_same(oracle, row, theirs, ours, what, exact_denormals=False):
    pairs = [oracle.contents(*pair) for pair in zip(theirs, ours, strict=True)]
    expected, actual = ([array for pair in pairs for array in pair[side]] for side in (0, 1))
    assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected], what
    if row.canonical:
        expected, actual = row.canonical(*expected), row.canonical(*actual)
    for want, got in zip(expected, actual, strict=True):
        if want.dtype in TOLERANCES:
            tolerance, wide = TOLERANCES[want.dtype] * row.slack, c128 if want.dtype.kind == "c" else f64
            np.testing.assert_allclose(got.astype(wide), want.astype(wide), tolerance, tolerance, err_msg=what)
            if exact_denormals and want.dtype in HARSH_TYPES:
                assert not misplaced_denormals(row, want, got).any(), f"denormals differ {what}"
        else:
            np.testing.assert_array_equal(got, want, err_msg=what)


def moves_data(row):
    return row.make.__module__.endswith(".arrays")


def misplaced_denormals(row, want, got):
    """What TensorFlow flushes must be flushed, and an op that moves data must keep the rest."""
    if moves_data(row):
        return is_denormal(got) != is_denormal(want)
    return is_denormal(got) & (want == 0)


def is_denormal(x):
    return (x != 0) & (abs(x) < ml_dtypes.finfo(x.dtype).tiny)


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
