"""The options that TensorFlow's own tool takes for passes of the same names."""

import pytest

from tests.helpers import transformed
from workbench.ir import WorkbenchError

PRODUCT = """func.func @main(%x: tensor<2x2xi16>) -> tensor<2x2xi16> {
  %0 = "tf.BatchMatMulV3"(%x, %x) : (tensor<2x2xi16>, tensor<2x2xi16>) -> tensor<2x2xi16>
  return %0 : tensor<2x2xi16>
}"""
LAUNCH = """func.func @main() {
  "tf_device.launch"() ({ tf_device.return }) {device = "/device:CPU:0"} : () -> ()
  return
}"""


def legalized(options):
    return str(transformed(PRODUCT, f"xla-legalize-tf{{{options}}}"))


def test_the_device_type_chooses_the_platform():
    assert legalized("device-type=XLA_GPU_JIT") == legalized("platform=gpu") != legalized("device-type=XLA_CPU_JIT")
    with pytest.raises(WorkbenchError, match="the types are XLA_CPU_JIT"):
        legalized("device-type=ABACUS")


def test_there_is_one_lowering_to_choose_from():
    assert legalized("use-tf2xla-fallback=true prefer-tf2xla=true legalize-chlo=false") == legalized("platform=cpu")


def test_an_outlined_launch_has_one_name():
    module = transformed(LAUNCH, "tf-device-launch-outlining{globally-unique-func-names=false}")
    assert [function.symbol for function in module.functions] == ["main", "_func"]
