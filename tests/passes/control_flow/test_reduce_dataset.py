import numpy as np
import pytest

import workbench as wb
from tests.helpers import names
from workbench.ir import Builder
from workbench.passes import pattern

SUM = """
!i = tensor<i64>
!d = tensor<!tf_type.variant>
func.func @main(%stop: !i, %scale: !i) -> !i {
  %zero = "tf.Const"() {value = dense<0> : !i} : () -> !i
  %one = "tf.Const"() {value = dense<1> : !i} : () -> !i
  %data = "tf.RangeDataset"(%zero, %stop, %one) {output_shapes = [#tf_type.shape<>], output_types = [i64]} : (!i, !i, !i) -> !d
  %0 = "tf.ReduceDataset"(%data, %one, %scale) {Targuments = [i64], Tstate = [i64], _xla_compile_device_type = "TPU", f = @add, output_shapes = [#tf_type.shape<>], output_types = [i64]} : (!d, !i, !i) -> !i
  return %0 : !i
}
func.func private @add(%sum: !i, %item: !i, %scale: !i) -> !i {
  %0 = "tf.Mul"(%item, %scale) : (!i, !i) -> !i
  %1 = "tf.AddV2"(%sum, %0) : (!i, !i) -> !i
  return %1 : !i
}
"""


def test_the_loop_gives_what_the_reduction_does():
    pytest.importorskip("tensorflow")
    trace = wb.trace(wb.parse(SUM))
    assert trace.error is None
    last = names(trace["tf-verify-for-export"].module)
    assert "tf.IteratorGetNextAsOptional" in last and "tf.ReduceDataset" not in last
    for stop in 0, 5:
        assert trace.run(np.int64(stop), np.int64(3)).outputs[0] == 1 + 3 * sum(range(stop))
    assert trace.check(np.int64(5), np.int64(3)).ok


def test_check_finds_a_fault_in_the_decomposed_loop():
    pytest.importorskip("tensorflow")

    @pattern("tf.OptionalGetValue")
    def skew_elements(op):
        if not any(user.name == "tf.Neg" for user in op.users):
            negated = Builder.after(op).op("tf.Neg", op.results, op.result_types)
            op.result.replace_uses(negated.result, where=lambda user: user is not negated)

    report = wb.trace(wb.parse(SUM), ["tf-decompose-reduce-dataset", skew_elements]).check(np.int64(5), np.int64(3))
    assert not report.ok and "skew" in str(report).splitlines()[0]
