"""Iterators, and calls of Python."""

from workbench.ops.definition import define
from workbench.ops.interfaces import CallsPython, Reads, Stateful
from workbench.ops.shape_rules import stated

define("tf.IteratorGetNext", "tf.IteratorGetNextSync", shape=stated)
define("tf.IteratorToStringHandle", "tf.MultiDeviceIteratorToStringHandle", "tf.SerializeIterator", traits=[Reads()])
define("tf.GeneratorDataset", "tf.GeneratorDatasetRegion", traits=[Stateful("generator")])
define("tf.EagerPyFunc", "tf.PyFunc", "tf.PyFuncStateless", traits=[CallsPython()])
