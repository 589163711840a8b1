"""Each rule of `canonicalize` applies where it should, keeps values, and prints what TensorFlow's own pass does."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest

import workbench as wb
from tests.helpers import names, transformed
from tests.passes.simplification.rewrite_cases import LIKE_TENSORFLOW, NOT_RUN, WRONG_IN_TENSORFLOW, function
from workbench.runtime import Runner

CASES = {**LIKE_TENSORFLOW, **NOT_RUN, **WRONG_IN_TENSORFLOW}
NUMBERS = [1.5, -2.25, np.nan, 3.0, 0.0, 7.5, -0.5]


def results(module):
    inputs = []
    for index, type_ in enumerate(module.entry().signature.inputs):
        shape = [3 if size is None else size for size in type_.shape]
        numbers = np.resize(np.roll(NUMBERS, -3 * index), shape)
        if type_.dtype.kind == "c":
            numbers = np.nan_to_num(numbers) * (1 + 2j)
        inputs.append((numbers if type_.dtype.kind in "fc" else np.nan_to_num(numbers)).astype(type_.dtype))
    return Runner(module).run(inputs).outputs


def assert_same_results(before, after):
    for expected, actual in zip(results(before), results(after), strict=True):
        np.testing.assert_allclose(
            actual, expected, rtol=1e-6, atol=2**-23, strict=True
        )  # A log near 0 has the error of 1.


@pytest.mark.parametrize(("steps", "left"), CASES.items())
def test_what_is_left_computes_the_same(steps, left):
    module = transformed(function(steps), "canonicalize")
    assert [name[3:] for name in names(module.entry())[:-1] if name != "tf.Const"] == left.split()
    if steps not in NOT_RUN:
        assert_same_results(wb.parse(function(steps)), module)


@pytest.fixture(scope="module")
def tensorflows():
    """What TensorFlow's pass makes of each case."""
    if not find_spec("tensorflow") or sys.platform != "linux":
        pytest.skip("needs TensorFlow on Linux")
    text = "".join(function(steps, f"case{index}") for index, steps in enumerate(CASES))
    functions = transformed(text, "tensorflow.canonicalize").functions
    return {
        steps: wb.parse(str(made).replace(made.symbol, "main")) for steps, made in zip(CASES, functions, strict=True)
    }


@pytest.mark.parametrize("steps", [*LIKE_TENSORFLOW, *NOT_RUN])
def test_tensorflow_prints_the_same(steps, tensorflows):
    assert str(transformed(function(steps), "canonicalize")) == str(tensorflows[steps])


@pytest.mark.parametrize("steps", WRONG_IN_TENSORFLOW)
def test_where_we_differ_tensorflow_changes_the_result(steps, tensorflows):
    with pytest.raises(AssertionError, match="Not equal"):
        assert_same_results(wb.parse(function(steps)), tensorflows[steps])
