from workbench.analysis.devices import core_alias, host_alias, module_devices
from workbench.dialects.tf_device import Launch
from workbench.ir import Function, Op
from workbench.passes import FunctionPass, register_pass

_LOCAL_HOST = "/job:localhost/replica:0/task:0/device:CPU:0"


@register_pass("tf-extract-tpu-copy-with-dynamic-shape-op")
class ExtractTPUCopyWithDynamicShape(FunctionPass):
    """Move each `tf.TPUCopyWithDynamicShape` from its launch on the first host to one on the first core.

    A copy stays if another op of its launch uses it.

    Before:
        func.func @main(%x: tensor<8xi32>, %size: tensor<i32>) -> tensor<8xi32> {
          %0 = "tf_device.launch"() ({
            %ids = "tf.Abs"(%x) : (tensor<8xi32>) -> tensor<8xi32>
            %copy = "tf.TPUCopyWithDynamicShape"(%ids, %size) {operandSegmentSizes = array<i32: 1, 1>} : (tensor<8xi32>, tensor<i32>) -> tensor<8xi32>
            tf_device.return %copy : tensor<8xi32>
          }) {device = "TPU_REPLICATED_HOST_0"} : () -> tensor<8xi32>
          return %0 : tensor<8xi32>
        }

    After:
        func.func @main(%x: tensor<8xi32>, %size: tensor<i32>) -> tensor<8xi32> {
          %0 = "tf_device.launch"() ({
            %ids = "tf.Abs"(%x) : (tensor<8xi32>) -> tensor<8xi32>
            tf_device.return %ids : tensor<8xi32>
          }) {device = "TPU_REPLICATED_HOST_0"} : () -> tensor<8xi32>
          %1 = "tf_device.launch"() ({
            %copy = "tf.TPUCopyWithDynamicShape"(%0, %size) {operandSegmentSizes = array<i32: 1, 1>} : (tensor<8xi32>, tensor<i32>) -> tensor<8xi32>
            tf_device.return %copy : tensor<8xi32>
          }) {device = "TPU_REPLICATED_CORE_0"} : () -> tensor<8xi32>
          return %1 : tensor<8xi32>
        }
    """

    def run(self, function: Function) -> None:
        movable = []
        for copy in function.walk("tf.TPUCopyWithDynamicShape"):
            if not isinstance(launch := copy.parent, Launch):
                raise copy.error("is not in a launch; mark it for outside compilation")
            if launch.device not in (host_alias(0), _LOCAL_HOST):
                raise copy.error(f"is in a launch whose device is not a recognized host 0: {launch.device}")
            if len(launch.results) != len(launch.body.terminator.operands):
                raise launch.error("must have a result for each value that it returns")
            if all(user is launch.body.terminator for user in copy.users):
                movable.append((copy, launch))
        for copy, launch in movable:
            core = _first_core(launch)
            _move_after(copy, launch)
            Launch.around(copy, core)


def _first_core(launch: Launch) -> str:
    if launch.device == host_alias(0):
        return core_alias(0)
    for device in module_devices(launch):
        if device.type == "TPU":
            return str(device)
    raise launch.error("copies to a TPU, but 'tf.devices' lists none")


def _move_after(copy: Op, launch: Launch) -> None:
    """The launch returns what `copy` takes from it, in place of what `copy` gave."""
    terminator = launch.body.terminator
    copied = {index: value for index, value in enumerate(terminator.operands) if value.op is copy}
    terminator.operands = [value for value in terminator.operands if value.op is not copy]
    copy.move_after(launch)
    for index, value in copied.items():
        launch.results[index].replace_uses(value)
    launch.erase_results(copied)
    for index, operand in enumerate(copy.operands):
        if operand.is_defined_inside(launch):
            if operand not in terminator.operands:
                terminator.operands = [*terminator.operands, operand]
                launch.add_result(operand.type)
            copy.set_operand(index, launch.results[terminator.operands.index(operand)])
