"""Calls, branches and loops. They have no kernels: whatever runs or compiles a program goes by their traits."""

from workbench.ops.control_flow import Call, Caller, Case, DeviceCall, If, Loop, PartitionedCall, Wrapper
from workbench.ops.definition import define
from workbench.ops.interfaces import StaysOnDevice

_AFTER_SELECTOR = slice(1, None)

define("func.call", traits=[Call(), Caller("callee")])
define("tf.LegacyCall", traits=[Call(), Caller("f")])
define("tf.PartitionedCall", "tf.StatefulPartitionedCall", traits=[PartitionedCall(), Caller("f")])
define("tf.TPUPartitionedCall", traits=[DeviceCall("f", passed=slice(None, -1))])
define("tf_device.cluster_func", "tf_device.launch_func", traits=[DeviceCall("func")])
define("tf.SymbolicGradient", traits=[StaysOnDevice()])

define("tf.If", "tf.XlaIf", traits=[If(), Caller("then_branch", "else_branch", passed=_AFTER_SELECTOR)])
define("tf.IfRegion", traits=[If()])
define("tf.Case", traits=[Case(), Caller("branches", passed=_AFTER_SELECTOR)])
define("tf.CaseRegion", traits=[Case()])
define("tf.While", "tf.XlaWhile", traits=[Loop(), Caller("cond", "body")])
define("tf.WhileRegion", traits=[Loop()])

define("tf_device.cluster", "tf_device.launch", "tf_executor.graph", "tf_executor.island", traits=[Wrapper()])
