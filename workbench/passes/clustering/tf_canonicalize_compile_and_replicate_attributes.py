from workbench.analysis.devices import parse_device
from workbench.dialects.tf.replication import CLUSTER_NAME, DEVICE_TYPE, DEVICE_TYPES, OLD_CLUSTER_NAME
from workbench.ir import Function, Op
from workbench.passes import FunctionPass, register_pass

_MUST_COMPILE = "_XlaMustCompile"


@register_pass("tf-canonicalize-compile-and-replicate-attributes")
class CanonicalizeCompileAndReplicateAttributes(FunctionPass):
    """Spell the marks of `tf.tpu.replicate` and of `jit_compile=True` in one way.

    `_replication_info` names an op's cluster, and `_xla_compile_device_type` the kind of device to compile it for.

    Before:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = "tf.Neg"(%x) {_tpu_replicate = "step"} : (tensor<f32>) -> tensor<f32>
          %1 = "tf.Exp"(%0) {_XlaMustCompile = true, device = "/device:GPU:0"} : (tensor<f32>) -> tensor<f32>
          return %1 : tensor<f32>
        }

    After:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = "tf.Neg"(%x) {_replication_info = "step", _xla_compile_device_type = "TPU"} : (tensor<f32>) -> tensor<f32>
          %1 = "tf.Exp"(%0) {_xla_compile_device_type = "GPU", device = "/device:GPU:0"} : (tensor<f32>) -> tensor<f32>
          return %1 : tensor<f32>
        }
    """

    def run(self, function: Function) -> None:
        for op in (function, *function.walk()):
            if OLD_CLUSTER_NAME in op:
                marks = {CLUSTER_NAME: op[OLD_CLUSTER_NAME], DEVICE_TYPE: "TPU"}
                op.attributes = op.attributes.without(OLD_CLUSTER_NAME).updated(marks)
            if _MUST_COMPILE in op:
                _convert_must_compile(op)


def _convert_must_compile(op: Op) -> None:
    must_compile = op.require(_MUST_COMPILE, bool)
    if not must_compile and DEVICE_TYPE in op:
        raise op.error(f"is marked for compilation by '{DEVICE_TYPE}', but has '{_MUST_COMPILE} = false'")
    if must_compile and DEVICE_TYPE not in op:
        device = parse_device(op.require("device", str)) if "device" in op else None
        device_type = (device.type or "") if device else ""
        if device_type not in DEVICE_TYPES:
            raise op.error(f"must be compiled, but XLA does not compile for its device '{op['device']}'")
        op[DEVICE_TYPE] = device_type
    op.discard(_MUST_COMPILE)
