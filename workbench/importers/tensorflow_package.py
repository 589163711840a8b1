"""Importing TensorFlow, which is optional, reporting its failures, and reaching the internals that loading needs."""

import gc
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from workbench.child_process import ChildProcess
from workbench.interrupts import import_uninterrupted
from workbench.ir import WorkbenchError
from workbench.time_limits import call_within_limit

MAX_REASON_LINES = 12
_STDERR = 2


def import_tensorflow(purpose: str) -> Any:
    """The `tensorflow` module. `purpose` says what needs it, should it be missing."""
    if loaded := sys.modules.get("tensorflow"):
        return loaded
    if importlib.util.find_spec("tensorflow") is None:
        raise WorkbenchError(f"{purpose} needs TensorFlow; install it with: pip install 'tpu-workbench[tensorflow]'")
    with _silenced(), reporting("TensorFlow cannot be imported"):
        return import_uninterrupted("tensorflow")


@contextmanager
def reporting(what_failed: str) -> Iterator[None]:
    """Turn whatever TensorFlow, or a user's function under it, raises into one error."""
    try:
        yield
    except WorkbenchError:
        raise
    except Exception as problem:
        text = re.sub(r"\x1b\[\d+m", "", str(getattr(problem, "message", problem)))
        lines = [line.rstrip()[:300] for line in text.splitlines() if line.strip()]
        if len(lines) > MAX_REASON_LINES:
            lines[MAX_REASON_LINES // 2 : -MAX_REASON_LINES // 2] = ["..."]
        raise WorkbenchError(f"{what_failed}: {type(problem).__name__}: " + "\n  ".join(lines)) from problem


def op_definition(name: str) -> Any:
    """Return the `OpDef` that TensorFlow in this process has for `name`, or None."""
    from tensorflow.python.framework import op_def_registry

    return op_def_registry.get(name)


@cache
def has_cpu_kernel(name: str) -> bool:
    from tensorflow.python.framework import kernels

    return any(
        kernel.device_type in ("CPU", "DEFAULT") for kernel in kernels.get_registered_kernels_for_op(name).kernel
    )


def execute_op(name: str, inputs: Sequence[Any], attributes: Mapping[str, Any], result_count: int) -> list[Any]:
    """Run one op on eager tensors."""
    from tensorflow.python.eager import context, execute

    flat = tuple(item for pair in attributes.items() for item in pair)
    return list(execute.execute(name.encode(), result_count, inputs, flat, context.context()) or ())


def call_function(function: Any, inputs: Sequence[Any], result_types: Sequence[int]) -> list[Any]:
    """Run a concrete or registered function on eager tensors, and cancel it at the time limit."""
    from tensorflow.python.eager import cancellation, context, execute

    manager, operand_types = cancellation.CancellationManager(), [tensor.dtype for tensor in inputs]
    # Without a `config_proto`, even an empty one, TensorFlow would skip Grappler.
    attributes = ("Tin", operand_types, "Tout", list(result_types), "f", function, "config_proto", "")
    arguments = (b"StatefulPartitionedCall", len(result_types), list(inputs), attributes, context.context(), manager)
    return list(call_within_limit(partial(execute.execute_with_cancellation, *arguments), manager.start_cancel) or ())


def eager_mode() -> AbstractContextManager[object]:
    """Return a context in which ops run at once, even inside a graph or a session."""
    from tensorflow.python.eager import context

    context.ensure_initialized()
    return cast(AbstractContextManager[object], context.eager_mode())


def iterator_handle(dataset: Any) -> Any:
    """Return the resource of a new iterator over `dataset`."""
    handle = iter(dataset)._iterator_resource
    handle.dataset = dataset  # Its Python callbacks last only as long as it does.
    return handle


def dataset_behind(handle: Any) -> Any:
    """Return the variant of the dataset that an iterator reads; None if no Python iterator has this handle."""
    from tensorflow.python.data.ops.iterator_ops import OwnedIterator

    for holder in gc.get_referrers(handle):
        attributes = vars(holder) if isinstance(holder, OwnedIterator) else holder
        is_iterator = type(attributes) is dict and attributes.get("_iterator_resource") is handle
        if is_iterator and attributes.get("_dataset") is not None:
            return attributes["_dataset"]._variant_tensor
    return None


@contextmanager
def generators_held_back() -> Iterator[list[object]]:
    """Make `Dataset.from_generator` end rather than start its generator. The list gets each one that it held back."""
    from unittest import mock

    from tensorflow.python.data.ops.dataset_ops import DatasetV2

    held: list[object] = []
    get_iterator = DatasetV2._GeneratorState.get_iterator

    def only_if_started(state: Any, key: Any) -> Any:
        if state._normalize_id(key) not in state._iterators:
            held.append(state)
            state._iterators[state._normalize_id(key)] = iter(())
        return get_iterator(state, key)

    with mock.patch.object(DatasetV2._GeneratorState, "get_iterator", only_if_started):
        yield held


def function_message() -> Any:
    """Return an empty `FunctionDef`."""
    from tensorflow.core.framework import function_pb2

    return function_pb2.FunctionDef()


def attribute_message(value: Any, kind: str, name: str) -> Any:
    """Return the `AttrValue` for a Python value. `kind` is as in an `OpDef`, such as `list(int)`."""
    from tensorflow.python.framework import op_def_library

    return op_def_library.value_to_attr_value(value, kind, name)


def register_function(message: Any) -> None:
    """Add a `FunctionDef` to TensorFlow in this process, unless it has one of that name."""
    from tensorflow.python.eager import context

    if not is_registered_function(message.signature.name):
        context.context().add_function_def(message)


def is_registered_function(name: str) -> bool:
    """Return whether TensorFlow in this process already has a function of that name."""
    from tensorflow.python.eager import context

    context.ensure_initialized()
    return bool(context.context().has_function(name))


def registered_function(name: str) -> Any:
    """Return a new `FunctionDef` of the function that TensorFlow has by that name, or None."""
    from tensorflow.python.eager import context

    return context.context().get_function_def(name) if is_registered_function(name) else None


@contextmanager
def temporarily_registered(messages: Sequence[Any]) -> Iterator[None]:
    """Give TensorFlow these `FunctionDef`s, whose names are new, for the duration."""
    from tensorflow.python.eager import context

    with ExitStack() as cleanup:
        for message in messages:
            context.context().add_function_def(message)
            cleanup.callback(context.context().remove_function, message.signature.name)
        yield


def function_to_mlir(name: str) -> str:
    """Return the MLIR text, with locations, of a registered function and of those that it refers to."""
    from tensorflow.python import pywrap_mlir

    # TensorFlow would print the whole definition as text, only to read the name from it.
    named = function_message()
    named.signature.name = name
    return str(pywrap_mlir.import_function(SimpleNamespace(function_def=named), "", True))


def call_stacks(name: str) -> dict[str, list[tuple[str, int, int]]]:
    """Return the file, line and column of each Python frame, outermost first, for each node of a function."""
    from tensorflow.python.eager import context

    info = context.context().get_graph_debug_info(name)
    frames = {key: (info.files[own.file_index], own.line, 1) for key, own in info.frames_by_id.items()}
    return {
        node: [frames[key] for key in info.traces_by_id[trace].frame_id]
        for node, trace in info.name_to_trace_id.items()
    }


def tensor_memory(tensor: Any) -> Any:
    """Return the elements of an eager tensor as a NumPy array, which on a CPU is the tensor's own memory."""
    return tensor._numpy()


def saved_model_message() -> Any:
    """Return an empty `SavedModel` message."""
    from tensorflow.core.protobuf import saved_model_pb2

    return saved_model_pb2.SavedModel()


def matches_fingerprint(directory: Path) -> bool:
    """Return whether a SavedModel's graph is the one of which TensorFlow took a checksum as it saved it."""
    from tensorflow.core.protobuf.fingerprint_pb2 import FingerprintDef
    from tensorflow.python.saved_model.pywrap_saved_model import fingerprinting

    try:
        saved = FingerprintDef.FromString(fingerprinting.ReadSavedModelFingerprint(str(directory)))
        present = FingerprintDef.FromString(fingerprinting.CreateFingerprintDef(str(directory)))
    except Exception:  # It has none, or cannot be read.
        return False
    return bool(0 != saved.saved_model_checksum == present.saved_model_checksum)


def load_saved_model_message(message: Any, directory: Path) -> Any:
    """Do as `tf.saved_model.load(directory)` does, with `message` in place of the directory's `saved_model.pb`."""
    from unittest import mock

    from tensorflow.python.saved_model import load, loader_impl

    parse = loader_impl.parse_saved_model
    with mock.patch.object(loader_impl, "parse_saved_model", lambda at: message if at == str(directory) else parse(at)):
        return load.load(str(directory))


def tensorflow_1_initialization(meta_graph: Any, directory: Path) -> tuple[list[str], dict[str, bytes]]:
    """Return the nodes that loading a TensorFlow 1 SavedModel runs, and by tensor name the paths that it feeds."""
    from tensorflow.core.framework import variable_pb2
    from tensorflow.python.saved_model import loader_impl

    def collection(name: str) -> Any:
        return meta_graph.collection_def.get(name) or type(meta_graph).CollectionDefEntry().value

    signature = meta_graph.signature_def.get("__saved_model_init_op")
    roots = [info.name for info in signature.outputs.values()] if signature else []
    for name in ("saved_model_main_op", "legacy_init_op"):
        roots = roots or list(collection(name).node_list.value)
    if not roots:
        local = map(variable_pb2.VariableDef.FromString, collection("local_variables").bytes_list.value)
        roots = [*collection("table_initializer").node_list.value, *(variable.initializer_name for variable in local)]
    files = dict(loader_impl.get_asset_tensors(str(directory), meta_graph))
    if (saver := meta_graph.saver_def).restore_op_name:
        roots.append(saver.restore_op_name)
        files[saver.filename_tensor_name] = os.fsencode(directory / "variables" / "variables")
    return roots, files


@contextmanager
def _silenced() -> Iterator[None]:
    """TensorFlow's C++ writes its start-up notices to the descriptor, before any of its log settings apply."""
    saved, sink = os.dup(_STDERR), os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, _STDERR)
    try:
        yield
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)
        os.close(sink)


def tensorflow_process() -> ChildProcess:
    """Return a child process for TensorFlow to crash in. It takes no GPU's memory."""
    return ChildProcess(lambda: os.environ | {"CUDA_VISIBLE_DEVICES": ""})
