"""A captured function as a module and arrays, which another process can run."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from workbench.importers.functions import load_function
from workbench.importers.host_kernels.resources import CapturedIterator, CapturedVariant, resource_kind
from workbench.importers.tensorflow_package import import_tensorflow
from workbench.importers.virtual_tpu.functions import SUMMARY_WRITER
from workbench.ir import Module, WorkbenchError
from workbench.ops.control_flow import Call, ControlFlow
from workbench.ops.handles import ForeignValue, StaticTable
from workbench.ops.interfaces import Forwards
from workbench.runtime.inputs import handle_users

SUMMARY_FOLDER = "summaries"
"""Where a saved program writes its summaries, and not among those of the run that it came from."""


def self_contained(module: Module) -> tuple[Module, list[Any]]:
    """Return a program that does what `module` did in its first call, and inputs for it that are all arrays.

    That is `module` itself, unless it takes datasets, iterators, static tables or summary writers. Then it is a
    function that first builds those from arrays. Raises for an input that cannot be built.
    """
    assert module.sample is not None
    inputs = list(module.sample.inputs)
    if all(isinstance(value, np.ndarray) for value in inputs):
        return module, inputs
    tf = import_tensorflow("saving a captured function")
    concrete = module.provenance.origins[0].concrete  # type: ignore[attr-defined]
    recipes = [_recipe(tf, module, index, parameter.dtype) for index, parameter in enumerate(concrete.inputs)]

    def captured(parts: list[Any]) -> Any:
        arguments = [build(own) for (_, build), own in zip(recipes, parts, strict=True)]
        types = [output.dtype for output in concrete.outputs]
        return tf.raw_ops.StatefulPartitionedCall(args=arguments, Tout=types, f=concrete) or []

    whole = load_function(tf.function(captured, autograph=False), [[parts for parts, _ in recipes]], {})
    assert whole.sample is not None
    return whole, list(whole.sample.inputs)


def _recipe(tf: Any, module: Module, index: int, dtype: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Return the tensors or variables that stand for an input, and what makes the input from them in a graph."""
    assert module.sample is not None
    match value := module.sample.inputs[index]:
        case np.ndarray() if dtype == tf.resource:
            return tf.Variable(value), lambda variable: variable.handle
        case np.ndarray():
            return tf.constant(value, dtype), lambda tensor: tensor
        case _ if dtype == tf.resource and _is_only_passed_on(module, index):
            # A distributed iterator passes its source along with each replica's own iterator, and reads only those.
            return [], lambda _: tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name=f"unused_{index}")
        case StaticTable() if value.entries is not None:
            return [tf.constant(part) for part in value.export()], lambda entries: _table(tf, *entries)
        case CapturedIterator() if value.specs:
            specs = tuple(value.specs)
            return [tuple(element) for element in value.elements], lambda elements: _iterator(tf, elements, specs)
        case CapturedVariant() if graph := value.copies.portable_graph():
            return tf.constant(graph), lambda text: tf.raw_ops.DatasetFromGraph(graph_def=text)
        case ForeignValue() if resource_kind(value.tensor) == SUMMARY_WRITER:
            return [], lambda _: _summary_writer(tf, index)
    kind = resource_kind(value.tensor) if isinstance(value, ForeignValue) else ""
    raise WorkbenchError(f"argument {index} is a {kind or dtype.name}, which an .npz file cannot hold")


def _is_only_passed_on(module: Module, index: int) -> bool:
    users = handle_users(module.entry(), index)
    return all(user.dialect != "tf" or user.has(Forwards) or user.has(ControlFlow) or user.has(Call) for user in users)


def _table(tf: Any, keys: Any, values: Any) -> Any:
    handle = tf.raw_ops.AnonymousHashTable(key_dtype=keys.dtype, value_dtype=values.dtype)
    tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=keys, values=values)
    return handle


def _iterator(tf: Any, elements: list[tuple[Any, ...]], specs: tuple[Any, ...]) -> Any:
    described = {"output_types": [spec.dtype for spec in specs], "output_shapes": [spec.shape for spec in specs]}
    # An iterator that had ended is given a dataset of zeros, and takes none of it.
    zeros = tuple(tf.zeros([size or 0 for size in spec.shape or ()], spec.dtype) for spec in specs if not elements)
    singles = [
        tf.raw_ops.TensorDataset(components=list(element), output_shapes=described["output_shapes"])
        for element in elements or [zeros]
    ]
    joined = reduce(
        lambda first, then: tf.raw_ops.ConcatenateDataset(input_dataset=first, another_dataset=then, **described),
        singles,
    )
    handle = tf.raw_ops.AnonymousIteratorV3(**described)
    dataset = tf.raw_ops.TakeDataset(input_dataset=joined, count=len(elements), **described)
    tf.raw_ops.MakeIterator(dataset=dataset, iterator=handle)
    return handle


def _summary_writer(tf: Any, index: int) -> Any:
    handle = tf.raw_ops.SummaryWriter(shared_name=f"writer_{index}")
    tf.raw_ops.CreateSummaryFileWriter(
        writer=handle, logdir=SUMMARY_FOLDER, max_queue=0, flush_millis=0, filename_suffix=f".{index}"
    )
    return handle
