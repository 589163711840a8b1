"""Iterators, stacks and TensorArrays, and calls of Python."""

from workbench.ops.definition import define
from workbench.ops.interfaces import CallsPython, Reads, Stateful, StaysOnDevice
from workbench.ops.shape_rules import stated

define("tf.IteratorGetNext", "tf.IteratorGetNextSync", shape=stated)
define("tf.IteratorToStringHandle", "tf.MultiDeviceIteratorToStringHandle", "tf.SerializeIterator", traits=[Reads()])
define("tf.GeneratorDataset", "tf.GeneratorDatasetRegion", traits=[Stateful("generator")])
define("tf.EagerPyFunc", "tf.PyFunc", "tf.PyFuncStateless", traits=[CallsPython()])
define(*[f"tf.TensorArray{name}V3" for name in ("Concat", "Gather", "Read", "Size")], traits=[Reads(), StaysOnDevice()])
define(
    *[f"tf.TensorArray{name}V3" for name in ("", "Close", "Grad", "Scatter", "Split", "Write")],
    traits=[StaysOnDevice()],
)
define("tf.StackV2", "tf.StackCloseV2", "tf.StackPopV2", "tf.StackPushV2", traits=[StaysOnDevice()])
