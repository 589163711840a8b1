"""Iterators, summaries, files, and calls of Python."""

from workbench.ops.definition import define
from workbench.ops.interfaces import CallsPython, NamesResource, Reads, Stateful, WritesOutside
from workbench.ops.shape_rules import stated

define("tf.IteratorGetNext", "tf.IteratorGetNextSync", shape=stated)
define("tf.IteratorToStringHandle", "tf.MultiDeviceIteratorToStringHandle", traits=[Reads(), NamesResource()])
define("tf.SerializeIterator", traits=[Reads()])
define("tf.GeneratorDataset", "tf.GeneratorDatasetRegion", traits=[Stateful("generator")])
define("tf.EagerPyFunc", "tf.PyFunc", "tf.PyFuncStateless", traits=[CallsPython()])
define(
    *(f"tf.Write{kind}Summary" for kind in ("", "Audio", "Graph", "Histogram", "Image", "RawProto", "Scalar")),
    *("tf.ImportEvent", "tf.WriteFile", "tf.SaveV2", "tf.DatasetToTFRecord", "tf.SaveDataset"),
    traits=[WritesOutside()],
)
